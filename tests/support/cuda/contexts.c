/* The double's settings, its cards, their contexts, and the names of errors. */
#include <inttypes.h>
#include <pthread.h>

#include "driver.h"
#include "support/settings.h"

enum {
    MOST_CARDS = 8,
    MOST_PUSHED = 8
};

struct context {
    unsigned references;
    int card;
    bool is_active;
};

typedef struct handle {
    struct handle *next;
    const context *owner;
    void (*finish)(void *object);
    max_align_t object[];
} handle;

#define DEFAULT(name, initial) .name = (initial),
double_settings settings = {DOUBLE_SETTINGS(DEFAULT)};
static const double_settings defaults = {DOUBLE_SETTINGS(DEFAULT)};
#undef DEFAULT
double_counts counts;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static context primary[MOST_CARDS];
static _Thread_local context *pushed[MOST_PUSHED];
static _Thread_local unsigned context_depth;
static handle *handles;
bool is_ruined;

void cuda_double_reset(void) {
    settings = defaults;
    counts = (double_counts){.objects = counts.objects,
                             .pushed_contexts = counts.pushed_contexts,
                             .device_bytes = counts.device_bytes,
                             .registered_bytes = counts.registered_bytes,
                             .host_backed_bytes = counts.host_backed_bytes};
}

__attribute__((constructor)) static void read_environment(void) {
#define KEY(name, initial) #name,
    read_settings("SPILLWAY_CUDA_DOUBLE", (char *[]){DOUBLE_SETTINGS(KEY) NULL}, &settings);
}

__attribute__((destructor)) static void write_counts(void) {
    const char *path = getenv("SPILLWAY_CUDA_DOUBLE_COUNTS");
    FILE *file = path && counts.calls ? fopen(path, "a") : NULL;
    if (!file)
        return;
#define PRINT(name) (void)fprintf(file, "\"" #name "\": %" PRIu64 ", ", counts.name);
    (void)fputc('{', file);
    DOUBLE_COUNTS(PRINT)
    (void)fprintf(file, "\"is_ruined\": %d}\n", is_ruined);
    if (fclose(file))
        abort();
}

context *current_context(void) {
    return context_depth ? pushed[context_depth - 1] : NULL;
}

int context_card(const context *self) {
    return self->card;
}

void call_begin_anywhere(void) {
    pthread_mutex_lock(&lock);
}

int call_begin_freeing(void) {
    call_begin_anywhere();
    if (!context_depth)
        return INVALID_CONTEXT;
    return current_context()->is_active ? 0 : CONTEXT_IS_DESTROYED;
}

int call_begin(void) {
    int code = call_begin_freeing();
    if (code || is_ruined)
        return code ? code : ILLEGAL_ADDRESS;
    return ++counts.calls == settings.bad_call ? UNKNOWN : 0;
}

int call_end(int code) {
    code = is_ruined ? ILLEGAL_ADDRESS : code;
    pthread_mutex_unlock(&lock);
    return code;
}

void *zeroed(size_t bytes) {
    void *made = calloc(1, bytes ? bytes : 1);
    if (!made)
        abort();
    return made;
}

void *object_create(size_t bytes) {
    counts.objects++;
    return zeroed(bytes);
}

void object_destroy(void *object) {
    counts.objects--;
    free(object);
}

void *handle_create(size_t bytes, const context *owner, void (*finish)(void *object)) {
    handle *made = object_create(sizeof *made + bytes);
    *made = (handle){handles, owner, finish};
    handles = made;
    return made->object;
}

static handle **find_handle(const void *object) {
    handle **link = &handles;
    while (*link && (*link)->object != object)
        link = &(*link)->next;
    return link;
}

int handle_check(const void *object) {
    return *find_handle(object) ? 0 : INVALID_HANDLE;
}

int handle_destroy(void *object) {
    handle **link = find_handle(object), *found = *link;
    if (!found)
        return INVALID_HANDLE;
    *link = found->next;
    if (found->finish)
        found->finish(object);
    object_destroy(found);
    return 0;
}

/* Mappings and libraries belong to no context, so they stay. */
static void empty_context(context *self) {
    streams_finish();
    for (handle *each = handles, *next; each; each = next) {
        next = each->next;
        if (each->owner == self)
            handle_destroy(each->object);
    }
    regions_drop_owned(self);
    self->is_active = false;
}

int cuInit(unsigned flags) {
    return flags ? INVALID_VALUE : (int)settings.start_error;
}

int cuDriverGetVersion(int *version) {
    *version = (int)settings.driver;
    return 0;
}

/* NVRTC asks any libcuda.so.1 that it finds for a private table, and can do without. */
int cuGetExportTable(const void **table, const void *id) {
    *table = NULL;
    return NOT_SUPPORTED;
}

int cuGetErrorName(int code, const char **name) {
#define NAME(error, number) code == (number) ? "CUDA_ERROR_" #error:
    *name = CUDA_ERRORS(NAME) NULL;
#undef NAME
    return *name ? 0 : INVALID_VALUE;
}

int cuGetErrorString(int code, const char **meaning) {
    *meaning = "from the " DOUBLE_NAME;
    return 0;
}

int check_card(int card) {
    return card >= 0 && card < MOST_CARDS && card < (int)settings.cards ? 0 : INVALID_DEVICE;
}

int cuDeviceGetCount(int *count) {
    *count = (int)settings.cards;
    return 0;
}

int cuDeviceGet(int *card, int ordinal) {
    *card = ordinal;
    return check_card(ordinal);
}

int cuDeviceGetName(char *name, int capacity, int card) {
    (void)snprintf(name, (size_t)capacity, DOUBLE_NAME);
    return check_card(card);
}

int cuDeviceTotalMem_v2(size_t *bytes, int card) {
    *bytes = settings.memory;
    return check_card(card);
}

int cuDeviceGetAttribute(int *value, int attribute, int card) {
    int architecture = (int)(card ? settings.later_architecture : settings.architecture);
    const int values[] = {
        [1] = 1024, /* threads in a block */
        [2] = 1024,
        1024,
        64, /* a block's size */
        [5] = INT32_MAX,
        65535,
        65535,          /* a grid's size */
        [8] = 48 << 10, /* shared memory */
        [9] = 64 << 10, /* constant memory */
        [16] = 4,       /* multiprocessors */
        [19] = 1,       /* it can map host memory */
        [34] = card,    /* its number on the PCI bus */
        [41] = 1,       /* unified addressing */
        [75] = architecture / 10,
        [76] = architecture % 10,
        [95] = 1, /* cooperative launches */
        [102] = settings.maps_memory != 0,
        [103] = 1, /* it exports memory as file descriptors */
        [113] = 1, /* it can register memory as read-only */
        [115] = 1, /* memory pools */
        [141] = settings.maps_memory && settings.host_backing,
    };
    if (attribute < 1 || attribute >= (int)(sizeof values / sizeof *values))
        return INVALID_VALUE;
    *value = values[attribute];
    return check_card(card);
}

int cuDevicePrimaryCtxRetain(context **retained, int card) {
    if (check_card(card))
        return INVALID_DEVICE;
    pthread_mutex_lock(&lock);
    *retained = &primary[card];
    primary[card] = (context){primary[card].references + 1, card, true};
    counts.objects++;
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int card) {
    pthread_mutex_lock(&lock);
    int code = !check_card(card) && primary[card].references ? 0 : INVALID_CONTEXT;
    if (!code) {
        primary[card].references--;
        is_ruined &= --counts.objects > 0;
    }
    pthread_mutex_unlock(&lock);
    return code;
}

int cuDevicePrimaryCtxGetState(int card, unsigned *flags, int *is_active) {
    pthread_mutex_lock(&lock);
    *flags = 0;
    *is_active = !check_card(card) && primary[card].references && primary[card].is_active;
    pthread_mutex_unlock(&lock);
    return check_card(card);
}

/* The context works again once it is retained again. The last release, unlike the real driver's,
 * frees nothing, so that the counts show what its user forgot. */
int cuDevicePrimaryCtxReset_v2(int card) {
    if (check_card(card))
        return INVALID_DEVICE;
    call_begin_anywhere();
    empty_context(&primary[card]);
    is_ruined = false;
    return call_end(0);
}

/* The runtime asks for these two by their first names. */
int cuDevicePrimaryCtxRelease(int card) {
    return cuDevicePrimaryCtxRelease_v2(card);
}

int cuDevicePrimaryCtxReset(int card) {
    return cuDevicePrimaryCtxReset_v2(card);
}

int cuCtxPushCurrent_v2(context *self) {
    pthread_mutex_lock(&lock);
    bool is_live = self && self->references && context_depth < MOST_PUSHED;
    if (is_live)
        pushed[context_depth++] = self;
    counts.pushed_contexts += is_live;
    pthread_mutex_unlock(&lock);
    return is_live ? 0 : INVALID_CONTEXT;
}

int cuCtxPopCurrent_v2(context **popped) {
    if (context_depth == 0)
        return INVALID_CONTEXT;
    pthread_mutex_lock(&lock);
    context_depth--;
    counts.pushed_contexts--;
    pthread_mutex_unlock(&lock);
    if (popped)
        *popped = pushed[context_depth];
    return 0;
}

int cuCtxGetCurrent(context **current) {
    *current = current_context();
    return 0;
}

int cuCtxSetCurrent(context *self) {
    int code = context_depth ? cuCtxPopCurrent_v2(NULL) : 0;
    return self ? cuCtxPushCurrent_v2(self) : code;
}

int cuCtxGetDevice(int *card) {
    if (context_depth == 0)
        return INVALID_CONTEXT;
    *card = pushed[context_depth - 1]->card;
    return 0;
}

/* The new context is current. It shares all its memory and streams with the other contexts. */
int cuCtxCreate_v2(context **created, unsigned flags, int card) {
    if (flags || check_card(card))
        return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    *created = object_create(sizeof **created);
    **created = (context){1, card, true};
    pthread_mutex_unlock(&lock);
    return cuCtxPushCurrent_v2(*created);
}

int cuCtxDestroy_v2(context *self) {
    if (!self)
        return INVALID_VALUE;
    if (current_context() == self)
        cuCtxPopCurrent_v2(NULL);
    pthread_mutex_lock(&lock);
    empty_context(self);
    object_destroy(self);
    pthread_mutex_unlock(&lock);
    return 0;
}

/* Extension functions, which go straight to the driver and so must not be given stand-ins.
 *
 * Their signatures are many and change between releases, but every parameter is an integer or a
 * pointer. So one wrapper serves all: it passes on more words than any of them takes, which the
 * calling conventions of Linux allow, and replaces those that are stand-ins. */
#include "base/sizes.h"
#include "interpose/spill/commands.h"
#include "interpose/spill/install.h"
#include "interpose/spill/kernels.h"
#include "interpose/spill/objects.h"

enum {
    WORDS = 18,
    SLOTS = 256
};

#define PARAMETERS                                                                                 \
    void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j,      \
        void *k, void *l, void *m, void *n, void *o, void *p, void *q, void *r

typedef void *(CL_API_CALL *any_function)(PARAMETERS);

static struct slot {
    any_function function;
    bool creates_object, takes_kernel;
    size_t scanned_words;
} slots[SLOTS];

static const cl_icd_dispatch *layer_table;

/* Words beyond the real parameters are leftovers, and may be handles by chance. That anchors a
 * buffer needlessly, so functions that are known to take none are not scanned. */
static cl_int replace_stand_ins(const struct slot *slot, void *words[WORDS]) {
    use uses[WORDS] = {0};
    for (size_t i = 0; i < slot->scanned_words; i++) {
        uses[i].handle = words[i];
        cl_int code = slot->takes_kernel ? kernel_anchor_arguments(words[i]) : CL_SUCCESS;
        if (code != CL_SUCCESS)
            return code;
    }
    command call = {.uses = uses,
                    .count = slot->scanned_words,
                    .wants_device = true,
                    .succeeded = command_anchor_for_extension};
    while (command_attempt(&call))
        for (size_t i = 0; i < call.count; i++)
            words[i] = uses[i].object;
    return call.code;
}

static void *forward(const struct slot *slot, void *w[WORDS]) {
    cl_int code = replace_stand_ins(slot, w);
    if (code != CL_SUCCESS)
        return (void *)(intptr_t)code; // NOLINT(performance-no-int-to-ptr)
    void *result = slot->function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10],
                                  w[11], w[12], w[13], w[14], w[15], w[16], w[17]);
    return slot->creates_object ? adopt(result, PIN_EXTENSION) : result;
}

#define WRAPPER(number)                                                                            \
    static void *CL_API_CALL wrapper_##number(PARAMETERS) {                                        \
        return forward(&slots[number],                                                             \
                       (void *[]){a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r});          \
    }
#define WRAPPER_NAME(number) wrapper_##number,

/* Slots are numbered in octal. */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n)                                                                           \
    EIGHT(X, n##0)                                                                                 \
    EIGHT(X, n##1)                                                                                 \
    EIGHT(X, n##2) EIGHT(X, n##3) EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define EVERY_SLOT(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03)

EVERY_SLOT(WRAPPER)
static const any_function wrappers[SLOTS] = {EVERY_SLOT(WRAPPER_NAME)};

static bool starts_with_any(const char *name, const char *const *prefixes) {
    for (; *prefixes; prefixes++)
        if (strncmp(name, *prefixes, strlen(*prefixes)) == 0)
            return true;
    return false;
}

static struct slot slot_for(const char *name, any_function function) {
    static const char *const creators[] = {"clCreateBuffer", "clCreateImage", "clImportMemory",
                                           NULL};
    static const char *const without_buffers[] = {"clCreate",
                                                  "clRetain",
                                                  "clRelease",
                                                  "clFinalize",
                                                  "clGetKernel",
                                                  "clGetDevice",
                                                  "clGetICD",
                                                  "clIcd",
                                                  "clGetCommandBuffer",
                                                  "clGetGLContext",
                                                  "clEnqueueCommandBuffer",
                                                  "clImportMemory",
                                                  "clEnqueueAcquire",
                                                  "clEnqueueRelease",
                                                  NULL};
    return (struct slot){.function = function,
                         .creates_object = starts_with_any(name, creators),
                         .takes_kernel = strstr(name, "Kernel") != NULL,
                         .scanned_words = starts_with_any(name, without_buffers) ? 0 : WORDS};
}

static any_function wrapper_for(struct slot wanted) {
    lock();
    size_t at = 0;
    while (at < SLOTS && slots[at].function && slots[at].function != wanted.function)
        at++;
    if (at < SLOTS && !slots[at].function)
        slots[at] = wanted;
    unlock();
    return at < SLOTS ? wrappers[at] : NULL;
}

/* The layer's own version of a function that loaders export, or of an older name for one. */
static bool find_in_layer(const char *wanted, void **address) {
    static const struct {
        const char *name;
        size_t offset;
    } entries[] = {
        {"clEnqueueMigrateMemObjectEXT", offsetof(cl_icd_dispatch, clEnqueueMigrateMemObjects)},
#define ENTRY(version, type, name, parameters, arguments) {#name, offsetof(cl_icd_dispatch, name)},
#define VOID_ENTRY(version, name, parameters, arguments) {#name, offsetof(cl_icd_dispatch, name)},
#include "interpose/opencl/entries.def"
    };
    size_t at = 0;
    while (at < COUNT_OF(entries) && strcmp(wanted, entries[at].name) != 0)
        at++;
    void *below = NULL;
    if (at < COUNT_OF(entries))
        memcpy(&below, (const char *)&driver + entries[at].offset, sizeof below);
    if (below)
        memcpy(address, (const char *)layer_table + entries[at].offset, sizeof *address);
    return below != NULL;
}

static void *wrap(const char *name, void *address) {
    if (!address || find_in_layer(name, &address))
        return address;
    any_function function;
    memcpy(&function, &address, sizeof address);
    struct slot wanted = slot_for(name, function);
    if (wanted.creates_object || wanted.scanned_words)
        function = wrapper_for(wanted);
    memcpy(&address, &function, sizeof address);
    return address;
}

static void *CL_API_CALL find(const char *name) {
    return wrap(name, driver.clGetExtensionFunctionAddress(name));
}

static void *CL_API_CALL find_for_platform(cl_platform_id platform, const char *name) {
    return wrap(name, driver.clGetExtensionFunctionAddressForPlatform(platform, name));
}

void extensions_install(cl_icd_dispatch *table) {
    layer_table = table;
    table->clGetExtensionFunctionAddress = find;
    table->clGetExtensionFunctionAddressForPlatform = find_for_platform;
}

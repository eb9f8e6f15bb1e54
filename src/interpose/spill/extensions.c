/* Extension functions, which go straight to the driver and so must not be given proxies.
 *
 * Their signatures are many and change between releases, but every parameter is an integer or a
 * pointer. So one wrapper serves all: it passes on more words than any of them takes, which the
 * calling conventions of Linux allow, and replaces the words that are proxies. */
#include "base/text.h"
#include "interpose/spill/spill.h"

enum {
    WORDS = 18,
    MOST_WRAPPED = 256
};

#define PARAMETERS                                                                                 \
    void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j,      \
        void *k, void *l, void *m, void *n, void *o, void *p, void *q, void *r

typedef void *(CL_API_CALL *any_function)(PARAMETERS);

typedef struct extension_function {
    any_function function;
    bool creates_object, takes_kernel;
    uint32_t scanned_words;
} extension_function;

/* The wrapper with each number calls the function at that index. */
static extension_function wrapped[MOST_WRAPPED];
static const cl_icd_dispatch *own_table;

/* The interposer cannot see what an extension does with a buffer, or when, so the buffer stays
 * immovable for good. */
static void make_immovable(submission *call) {
    for (size_t i = 0; i < call->count; i++) {
        object *root = call->uses[i].memory ? call->uses[i].memory->memory.root : NULL;
        if (root && !root->has_ended && !allocation_of(root)->immovable) {
            allocation_of(root)->immovable = IMMOVABLE_EXTENSION;
            ledger_set_location(root, allocation_of(root)->location);
            ledger_note_immovable(root);
        }
    }
}

/* If the word is a kernel, this gives the driver the kernel's current buffers and makes them
 * immovable. */
static cl_int make_arguments_immovable(void *word) {
    memory_use uses[FEW_USES];
    submission call = {.uses = uses,
                       .operation = OPERATION_LAUNCH,
                       .launch = &(launch_request){.kernel = word},
                       .succeeded = make_immovable};
    while (submission_attempt(&call))
        call.code = CL_SUCCESS;
    return call.code;
}

/* Words beyond the real parameters are leftovers, and may be handles by chance. That would make a
 * buffer immovable needlessly, so functions that are known to take no buffer are not scanned. */
static cl_int replace_proxies(const extension_function *called, void *words[WORDS]) {
    memory_use uses[WORDS];
    for (size_t i = 0; i < called->scanned_words; i++) {
        uses[i] = (memory_use){words[i], .place = &words[i]};
        cl_int code = called->takes_kernel ? make_arguments_immovable(words[i]) : CL_SUCCESS;
        if (code != CL_SUCCESS)
            return code;
    }
    submission call = {.uses = uses,
                       .count = called->scanned_words,
                       .wants_device = true,
                       .succeeded = make_immovable};
    while (submission_attempt(&call))
        call.code = CL_SUCCESS;
    return call.code;
}

static void *forward(const extension_function *called, void *w[WORDS]) {
    cl_int code = replace_proxies(called, w);
    if (code != CL_SUCCESS)
        return (void *)(intptr_t)code; // NOLINT(performance-no-int-to-ptr)
    void *result = called->function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9],
                                    w[10], w[11], w[12], w[13], w[14], w[15], w[16], w[17]);
    cl_context context;
    if (called->creates_object && result &&
        query_memory(result, CL_MEM_CONTEXT, sizeof(cl_context), &context))
        (void)track(MEMORY, result, context, MADE_BY_EXTENSION);
    return result;
}

#define WRAPPER(number)                                                                            \
    static void *CL_API_CALL wrapper_##number(PARAMETERS) {                                        \
        return forward(&wrapped[number],                                                           \
                       (void *[]){a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r});          \
    }
#define WRAPPER_NAME(number) wrapper_##number,

/* The wrappers are numbered in octal. */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n)                                                                           \
    EIGHT(X, n##0)                                                                                 \
    EIGHT(X, n##1)                                                                                 \
    EIGHT(X, n##2) EIGHT(X, n##3) EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define EVERY_NUMBER(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03)

EVERY_NUMBER(WRAPPER)
static const any_function wrappers[MOST_WRAPPED] = {EVERY_NUMBER(WRAPPER_NAME)};

static bool starts_with_any(const char *name, const char *prefixes) {
    for (substring word = {0}; next_word(prefixes, ' ', &word);)
        if (strncmp(name, word.start, word.length) == 0)
            return true;
    return false;
}

static void *wrap(const char *name, void *address) {
    static const char creators[] = "clCreateBuffer clCreateImage clImportMemory";
    static const char without_buffers[] =
        "clCreate clRetain clRelease clFinalize clGetKernel clGetDevice clGetICD clIcd "
        "clGetCommandBuffer clGetGLContext clEnqueueCommandBuffer clImportMemory clEnqueueAcquire "
        "clEnqueueRelease";
    void *own = address ? entry_named(own_table, name) : NULL;
    if (!address || own)
        return own;
    if (starts_with(name, "clEnqueue")) {
        lock();
        objects_escape(EVENT);
        unlock();
    }
    extension_function wanted = {.creates_object = starts_with_any(name, creators),
                                 .takes_kernel = strstr(name, "Kernel") != NULL,
                                 .scanned_words =
                                     starts_with_any(name, without_buffers) ? 0 : WORDS};
    if (!wanted.creates_object && !wanted.scanned_words)
        return address;
    memcpy(&wanted.function, &address, sizeof address);
    lock();
    size_t at = 0;
    while (at < MOST_WRAPPED && wrapped[at].function && wrapped[at].function != wanted.function)
        at++;
    if (at < MOST_WRAPPED && !wrapped[at].function)
        wrapped[at] = wanted;
    unlock();
    if (at == MOST_WRAPPED)
        return NULL;
    memcpy(&address, &wrappers[at], sizeof address);
    return address;
}

static void *CL_API_CALL find(const char *name) {
    return wrap(name, driver.clGetExtensionFunctionAddress(name));
}

static void *CL_API_CALL find_for_platform(cl_platform_id platform, const char *name) {
    return wrap(name, driver.clGetExtensionFunctionAddressForPlatform(platform, name));
}

void spill_extensions(cl_icd_dispatch *table) {
    own_table = table;
    table->clGetExtensionFunctionAddress = find;
    table->clGetExtensionFunctionAddressForPlatform = find_for_platform;
}

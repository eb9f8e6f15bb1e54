/* The loader shim takes the place of libOpenCL.so.1, because some loaders, such as the CUDA
 * toolkit's, ignore layers. It opens the loader that the program would have had and puts the
 * interposer on top of it. */
#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/libraries.h"
#include "interpose/opencl/opencl.h"
#include "interpose/protocol.h"

/* What the dynamic linker exits with when it cannot find a library or a symbol. */
enum {
    LINK_FAILURE = 127
};

/* OpenCL 3.1 adds only this function. Many distributions' headers and dispatch tables lack it. */
cl_int CL_API_CALL clGetKernelSuggestedLocalWorkSize(cl_command_queue queue, cl_kernel kernel,
                                                     cl_uint dimensions, const size_t *offset,
                                                     const size_t *global, size_t *local);

static cl_icd_dispatch real;
static __typeof__(clGetKernelSuggestedLocalWorkSize) *real_suggestion;
static _Atomic(const cl_icd_dispatch *) chosen;
static _Thread_local bool starting;

static _Noreturn void give_up(const char *what) {
    (void)fprintf(stderr, "spillway: error: %s; install or update the OpenCL loader\n", what);
    _exit(LINK_FAILURE);
}

static void *open_other(const char *path) {
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (library && dlsym(library, "spillway_stand_in")) {
        dlclose(library);
        return NULL;
    }
    return library;
}

/* This symbol tells the loader shim from a real loader. Other installations look for this name. */
const char spillway_stand_in = 1;

/* The number of folders up to the shim's own, or 0 if the search path lacks that folder. */
static unsigned folders_through_own(const Dl_serpath *folders, unsigned count) {
    Dl_info own;
    if (!dladdr(&real, &own))
        return 0;
    for (unsigned i = 0; i < count; i++) {
        const char *folder = folders[i].dls_name;
        if (starts_with(own.dli_fname, folder) &&
            same_string(own.dli_fname + strlen(folder), "/libOpenCL.so.1"))
            return i + 1;
    }
    return 0;
}

/* The search goes on behind the shim's folder. A loader before it, as in the RPATH of conda's
 * Python, was not on the path of the library that asked, or the shim would not have been reached.
 * The system's folders are skipped, because the dynamic linker prefers its cache to them. The
 * command has looked the loader up in that cache, and passes the result in SETTING_LOADER. */
static void *open_on_program_path(void) {
    void *program = dlopen(NULL, RTLD_LAZY), *library = NULL;
    Dl_serinfo size;
    if (!program || dlinfo(program, RTLD_DI_SERINFOSIZE, &size) != 0)
        return NULL;
    Dl_serinfo *search = malloc(size.dls_size + sizeof size);
    if (!search)
        return NULL;
    *search = size;
    unsigned count = dlinfo(program, RTLD_DI_SERINFO, search) == 0 ? search->dls_cnt : 0;
    const Dl_serpath *folders = search->dls_serpath;
    for (unsigned i = folders_through_own(folders, count); !library && i < count; i++) {
        char path[PATH_MAX];
        int length = snprintf(path, sizeof path, "%s/libOpenCL.so.1", folders[i].dls_name);
        if (length > 0 && length < PATH_MAX && !starts_with(path, "/lib") &&
            !starts_with(path, "/usr/lib"))
            library = open_other(path);
    }
    free(search);
    return library;
}

static void *open_layer(int flags) {
    const char *path = secure_getenv(SETTING_LAYER);
    return path ? dlopen(path, RTLD_NOW | RTLD_LOCAL | flags) : NULL;
}

static const cl_icd_dispatch *with_layer(void) {
    pfn_clInitLayer initialise;
    (void)library_function(open_layer(0), "clInitLayer", &initialise);
    const cl_icd_dispatch *table = NULL;
    cl_uint count = sizeof real / sizeof(void *);
    return initialise && initialise(count, &real, &count, &table) == CL_SUCCESS ? table : &real;
}

/* ocl-icd cuts the list at its first colon, in place, and children would lose the other layers. */
static void start_loader(void) {
    const char *layers = getenv("OPENCL_LAYERS");
    char *whole = layers ? strdup(layers) : NULL;
    cl_uint platforms;
    (void)real.clGetPlatformIDs(0, NULL, &platforms);
    if (whole && strcmp(whole, layers) != 0)
        (void)setenv("OPENCL_LAYERS", whole, 1);
    free(whole);
}

/* If the real loader has set the interposer up among other layers, the calls must go to that
 * loader: only the loader knows the layers above the interposer, and when those below have shut
 * down. If the interposer is the only layer, it is called directly, and so still serves destructors
 * that run after the loader's. */
static const cl_icd_dispatch *choose_way_in(void) {
    const char *layers = getenv("OPENCL_LAYERS");
    bool loader_may_chain = layers && strchr(layers, ':') && !open_layer(RTLD_NOLOAD);
    start_loader();
    return loader_may_chain && open_layer(RTLD_NOLOAD) ? &real : with_layer();
}

static void start(void) {
    void *loader = open_on_program_path();
    if (!loader)
        loader = open_other(secure_getenv(SETTING_LOADER));
#define ENTRY(version, type, name, ...) (void)library_function(loader, #name, &real.name);
#include "interpose/opencl/entries.def"
    (void)library_function(loader, "clGetKernelSuggestedLocalWorkSize", &real_suggestion);
    if (!real.clGetPlatformIDs)
        give_up("libOpenCL.so.1 cannot be loaded");
    starting = true;
    atomic_store(&chosen, choose_way_in());
    starting = false;
}

static const cl_icd_dispatch *entries(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const cl_icd_dispatch *table = atomic_load(&chosen);
    if (table)
        return table;
    /* A driver or a loader that calls its own exported functions ends up here. */
    if (starting)
        return &real;
    pthread_once(&once, start);
    return atomic_load(&chosen);
}

/* Programs look this function up to learn whether it exists, so its absence must not end them. */
cl_int CL_API_CALL clGetKernelSuggestedLocalWorkSize(cl_command_queue queue, cl_kernel kernel,
                                                     cl_uint dimensions, const size_t *offset,
                                                     const size_t *global, size_t *local) {
    (void)entries();
    return real_suggestion ? real_suggestion(queue, kernel, dimensions, offset, global, local)
                           : CL_INVALID_OPERATION;
}

#define TABLE_WITH(name)                                                                           \
    const cl_icd_dispatch *table = entries();                                                      \
    if (!real.name)                                                                                \
    give_up("the program calls " #name ", which libOpenCL.so.1 lacks")

// NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
#define ENTRY(version, type, name, parameters, arguments)                                          \
    type CL_API_CALL name parameters {                                                             \
        TABLE_WITH(name);                                                                          \
        return table->name arguments;                                                              \
    }
#define VOID_ENTRY(version, name, parameters, arguments)                                           \
    void CL_API_CALL name parameters {                                                             \
        TABLE_WITH(name);                                                                          \
        table->name arguments;                                                                     \
    }
#include "interpose/opencl/entries.def"
// NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)

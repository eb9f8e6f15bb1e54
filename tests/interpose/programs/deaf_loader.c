/* A loader that ignores OPENCL_LAYERS, as the CUDA toolkit's does. */
#include <dlfcn.h>
#include <stdlib.h>

#include "interpose/opencl/opencl.h"

static cl_icd_dispatch real;

static void find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
}

__attribute__((constructor)) static void start(void) {
    void *loader = dlopen(REAL_LOADER, RTLD_NOW | RTLD_LOCAL);
    if (!loader || unsetenv("OPENCL_LAYERS") != 0)
        abort();
#define ENTRY(version, type, name, parameters, arguments) find(loader, #name, &real.name);
#include "interpose/opencl/entries.def"
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ENTRY(version, type, name, parameters, arguments)                                          \
    type CL_API_CALL name parameters {                                                             \
        return real.name arguments;                                                                \
    }
#define VOID_ENTRY(version, name, parameters, arguments)                                           \
    void CL_API_CALL name parameters {                                                             \
        real.name arguments;                                                                       \
    }
#include "interpose/opencl/entries.def"
// NOLINTEND(bugprone-macro-parentheses)

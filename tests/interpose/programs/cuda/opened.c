/* The driver as a library that the program opens. CLIENT_FINDS says how its calls are found: by
 * "symbol", as CuPy and Numba do; by "name", as the runtime does, which is the default; or by
 * "thread", as a runtime with per-thread default streams does. */
#include <dlfcn.h>

#include "client.h"

enum {
    VERSION = 12040
};

static void find(void *library, const char *name, const char *symbol, void *to) {
    const char *given = getenv("CLIENT_FINDS"), *way = given ? given : "name";
    void *found = NULL;
    if (strcmp(way, "symbol") == 0 || !cu.cuGetProcAddress)
        found = dlsym(library, symbol);
    else
        CHECK(cu.cuGetProcAddress(name, &found, VERSION,
                                  strcmp(way, "thread") == 0 ? ENTRY_PER_THREAD : 0, NULL));
    if (!found)
        die("the driver lacks %s", symbol);
    memcpy(to, &found, sizeof found);
}

void find_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        die("%s", dlerror());
#define FIND(name, version, ...) find(library, #name, #name #version, &cu.name);
    /* The list has this call again, so it is then asked for itself, as the runtime does. */
    FIND(cuGetProcAddress, _v2, )
    PLAIN_CALLS(FIND)
    STREAM_CALLS(FIND)
}

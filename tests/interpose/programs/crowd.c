/* Threads that all meet the same call sites for the first time at once. */
#include <dlfcn.h>
#include <unistd.h>

#include "client.h"

static bool is_slow;

/* The layer calls this without its lock, so a delay here lets every thread miss its cache. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int dladdr1(const void *address, Dl_info *info, void **extra,
                                                   int flags) {
    union {
        void *address;
        __typeof__(dladdr1) *function;
    } real = {dlsym(RTLD_NEXT, "dladdr1")};
    if (is_slow)
        usleep(20000);
    return real.function(address, info, extra, flags);
}

/* THREADS */
void run_crowd(const size_t *numbers) {
    is_slow = true;
    run_shuffle((size_t[]){0, 0, numbers[0]});
}

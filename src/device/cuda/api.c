/* Loading the CUDA driver, and naming its errors. */
#include <pthread.h>

#include "base/libraries.h"
#include "base/sizes.h"
#include "base/system.h"
#include "device/cuda/cuda.h"

enum {
    CUDA_OUT_OF_MEMORY = 2
};

cuda_functions cu;
static failure load_failure;

static void load_once(void) {
#define SYMBOL(name, suffix, ...) {#name suffix, offsetof(cuda_functions, name)},
    static const library_symbol symbols[] = {CUDA_FUNCTIONS(SYMBOL)};
#undef SYMBOL
    static const char *const names[] = {"libcuda.so.1", NULL};
    spw_status status =
        library_load("SPILLWAY_CUDA_LIBRARY", names, symbols, COUNT_OF(symbols), &cu);
    failure_keep(&load_failure, status ? status : cuda_check(cu.cuInit(0), "cuInit"));
}

spw_status cuda_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return failure_repeat(&load_failure);
}

spw_status cuda_check(int code, const char *call) {
    if (code == 0)
        return SPW_OK;
    const char *name = NULL, *meaning = NULL;
    if (cu.cuGetErrorName(code, &name) || cu.cuGetErrorString(code, &meaning)) {
        name = "an error";
        meaning = "unknown to the driver";
    }
    return fail(code == CUDA_OUT_OF_MEMORY ? SPW_ERROR_DEVICE_MEMORY : SPW_ERROR_DEVICE,
                "%s gave %s (%d: %s)", call, name, code, meaning);
}

spw_status cuda_enter(const device *self) {
    return cuda_check(cu.cuCtxPushCurrent(((const cuda_device *)self)->context),
                      "cuCtxPushCurrent");
}

void cuda_leave(void) {
    cuda_context left;
    cu.cuCtxPopCurrent(&left);
}

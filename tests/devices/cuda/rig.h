/* What the tests that link the driver's double share. */
#ifndef SPILLWAY_CUDA_RIG_H
#define SPILLWAY_CUDA_RIG_H

#include "unit.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "base/system.h"
#include "device/cuda/cuda.h"
#include "double.h"

#define settings cuda_double_settings
#define counts cuda_double_counts

/* As CuPy and PyTorch do, the tests use the primary context of the first card. */
static inline void enter_context(void) {
    cuda_context context;
    assert_int_equal(cu.cuDevicePrimaryCtxRetain(&context, 0), 0);
    assert_int_equal(cu.cuCtxPushCurrent(context), 0);
}

static inline void leave_context(void) {
    assert_int_equal(cu.cuCtxPopCurrent(NULL), 0);
    assert_int_equal(cu.cuDevicePrimaryCtxRelease(0), 0);
}

static inline int require_nothing_held(void **state) {
    (void)state;
    cuda_double_reset();
    assert_int_equal(counts.objects, 0);
    assert_int_equal(counts.pushed_contexts, 0);
    return 0;
}

#define leak_checked_test(name) cmocka_unit_test_teardown(name, require_nothing_held)

/* The cache's folder cannot exist, so that every test compiles. */
static inline int load_doubles(void **state) {
    (void)state;
    return setenv("SPILLWAY_CUDA_LIBRARY", DRIVER_DOUBLE, 1) ||
           setenv("SPILLWAY_NVRTC_LIBRARY", NVRTC_DOUBLE, 1) ||
           setenv("SPILLWAY_OPENCL_LIBRARY", "/dev/null/absent.so", 1) ||
           setenv("SPILLWAY_CACHE_DIR", "/dev/null/cache", 1) || cuda_load();
}

#endif

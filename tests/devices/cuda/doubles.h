/* What the tests that link the driver's double share. */
#ifndef SPILLWAY_CUDA_DOUBLES_H
#define SPILLWAY_CUDA_DOUBLES_H

#include "unit/unit.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "base/system.h"
#include "device/cuda/cuda.h"
#include "support/cuda/double.h"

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

static inline void require_nothing_held(void) {
    cuda_double_reset();
    assert_int_equal(counts.objects, 0);
    assert_int_equal(counts.pushed_contexts, 0);
}

static inline void load_doubles(void) {
    assert_false(setenv("SPILLWAY_CUDA_LIBRARY", DRIVER_DOUBLE, 1) ||
                 setenv("SPILLWAY_NVRTC_LIBRARY", NVRTC_DOUBLE, 1) ||
                 setenv("SPILLWAY_OPENCL_LIBRARY", "/dev/null/absent.so", 1));
    assert_ok(cuda_load());
}

#endif

/* The kernels as host functions. A launch calls one for each thread in turn. */
#ifndef SPILLWAY_TESTS_CUDA_MODEL_H
#define SPILLWAY_TESTS_CUDA_MODEL_H

#include <math.h>

#include "client.h"

static _Thread_local struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;

/* Moves on to the launch's next thread. After the last, it is false and ready for a new launch. */
static inline bool next_thread(const launch_config *shape) {
    if (blockDim.x == 0) {
        gridDim.x = shape->grid[0];
        blockDim.x = shape->block[0];
        blockDim.y = shape->block[1];
        return true;
    }
    unsigned *const digits[] = {&threadIdx.x, &threadIdx.y, &blockIdx.x, &blockIdx.y};
    const unsigned limits[] = {blockDim.x, blockDim.y, shape->grid[0], shape->grid[1]};
    for (int i = 0; i < 4; i++) {
        if (++*digits[i] < limits[i])
            return true;
        *digits[i] = 0;
    }
    blockDim.x = 0;
    return false;
}

#define KERNEL static inline void
#define atomicAdd(place, value) (*(place) += (value))
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-suspicious-include)
#define __constant__ static _Thread_local
#define __device__ static _Thread_local
#include "kernels.cu"
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-suspicious-include)

#endif

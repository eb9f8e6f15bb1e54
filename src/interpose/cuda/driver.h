/* The real CUDA driver, as the stand-in sees it. The functions that the engine calls too are in the
 * back end's table `cu`, and the others in `driver`. Any of them is NULL if the driver lacks it. */
#ifndef SPW_INTERPOSE_CUDA_DRIVER_H
#define SPW_INTERPOSE_CUDA_DRIVER_H

#include "device/cuda/cuda.h"

enum {
    /* Not one of CUDA's codes: the stand-in has not served the call, so the driver must. */
    TO_DRIVER = -1,
    CUDA_INVALID_VALUE = 1,
    CUDA_NO_MEMORY = 2,
    CUDA_NOT_INITIALIZED = 3,
    CUDA_UNSUPPORTED_PTX_VERSION = 222,
    CUDA_INVALID_HANDLE = 400,
    CUDA_LAUNCH_FAILED = 719,
    CUDA_NOT_SUPPORTED = 801
};

/* What a null stream means, in a function and in its twin for per-thread streams. */
#define LEGACY_STREAM ((cuda_stream)as_pointer(1))
#define PER_THREAD_STREAM ((cuda_stream)as_pointer(2))

enum {
    MEMORY_OF_HOST = 1,
    MEMORY_OF_DEVICE = 2,
    MEMORY_OF_ARRAY = 3
};

enum {
    PLACE_ON_HOST_NODE = 3,
    HANDLE_AS_DESCRIPTOR = 1,
    EVENT_FOR_ORDER_ONLY = 2
};

enum {
    FUNCTION_MOST_THREADS = 0,
    FUNCTION_PTX_ARCHITECTURE = 5,
    FUNCTION_MOST_DYNAMIC_SHARED = 8
};

/* CUDA_MEMCPY3D and CUDA_MEMCPY3D_PEER. */
typedef struct cuda_box_side {
    size_t x, y, z, level;
    int memory_type;
    const void *host;
    cuda_pointer device;
    void *array, *context;
    size_t pitch, height;
} cuda_box_side;

typedef struct cuda_box_copy {
    cuda_box_side from, to;
    size_t width, height, depth;
} cuda_box_copy;

/* CUlaunchAttribute and CUlaunchConfig. */
typedef struct cuda_launch_attribute {
    int id, padding;
    unsigned value[16];
} cuda_launch_attribute;

typedef struct cuda_launch_shape {
    unsigned grid[3], block[3], shared_bytes;
    cuda_stream stream;
    const cuda_launch_attribute *attributes;
    unsigned attribute_count;
} cuda_launch_shape;

static inline uint64_t block_threads(const cuda_launch_shape *shape) {
    return multiply_or_max((uint64_t)shape->block[0] * shape->block[1], shape->block[2]);
}

/* The start of CUmemPoolProps. */
typedef struct cuda_pool_kind {
    int type, handle_types;
    cuda_location location;
} cuda_pool_kind;

/* CUipcMemHandle, with what the stand-in puts into one of its own. */
typedef struct cuda_ipc_handle {
    uint64_t magic, exporter, address, serial, unused[4];
} cuda_ipc_handle;

#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuCtxFromGreenCtx, "", cuda_context *, void *)                                               \
    X(cuCtxGetFlags, "", unsigned *)                                                               \
    X(cuCtxSetFlags, "", unsigned)                                                                 \
    X(cuCtxGetCurrent, "", cuda_context *)                                                         \
    X(cuCtxSynchronize, "", void)                                                                  \
    X(cuDeviceGetDefaultMemPool, "", void **, int)                                                 \
    X(cuDeviceGetMemPool, "", void **, int)                                                        \
    X(cuEventQuery, "", cuda_event)                                                                \
    X(cuFuncGetName, "", const char **, cuda_function)                                             \
    X(cuFuncGetParamInfo, "", cuda_function, size_t, size_t *, size_t *)                           \
    X(cuKernelGetFunction, "", cuda_function *, void *)                                            \
    X(cuLibraryGetGlobal, "", cuda_pointer *, size_t *, void *, const char *)                      \
    X(cuMemAllocAsync, "", cuda_pointer *, size_t, cuda_stream)                                    \
    X(cuMemAllocFromPoolAsync, "", cuda_pointer *, size_t, void *, cuda_stream)                    \
    X(cuMemAllocHost, "_v2", void **, size_t)                                                      \
    X(cuMemAllocPitch, "_v2", cuda_pointer *, size_t *, size_t, size_t, unsigned)                  \
    X(cuMemcpyAsync, "", cuda_pointer, cuda_pointer, size_t, cuda_stream)                          \
    X(cuMemExportToShareableHandle, "", void *, cuda_memory, int, unsigned long long)              \
    X(cuMemFreeAsync, "", cuda_pointer, cuda_stream)                                               \
    X(cuMemFreeHost, "", void *)                                                                   \
    X(cuMemImportFromShareableHandle, "", cuda_memory *, void *, int)                              \
    X(cuModuleLoadDataEx, "", void **, const void *, unsigned, int *, void **)                     \
    X(cuMemPoolGetAttribute, "", void *, int, void *)                                              \
    X(cuPointerGetAttributes, "", unsigned, int *, void **, cuda_pointer)                          \
    X(cuStreamGetCtx, "", cuda_stream, cuda_context *)                                             \
    X(cuStreamIsCapturing, "", cuda_stream, int *)

extern struct driver_functions {
#define DECLARE(name, suffix, ...) int (*(name))(__VA_ARGS__);
    DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
} driver;

#endif

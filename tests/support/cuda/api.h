/* The part of the CUDA driver's interface that the double has, for the double and for test
 * programs. It has the binary layout of cuda.h under plainer names, and device addresses are
 * pointers. */
#ifndef SPILLWAY_CUDA_API_H
#define SPILLWAY_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

#define CUDA_ERRORS(X)                                                                             \
    X(INVALID_VALUE, 1)                                                                            \
    X(OUT_OF_MEMORY, 2)                                                                            \
    X(NO_DEVICE, 100)                                                                              \
    X(INVALID_DEVICE, 101)                                                                         \
    X(INVALID_IMAGE, 200)                                                                          \
    X(INVALID_CONTEXT, 201)                                                                        \
    X(NO_BINARY_FOR_GPU, 209)                                                                      \
    X(INVALID_PTX, 218)                                                                            \
    X(UNSUPPORTED_PTX_VERSION, 222)                                                                \
    X(FILE_NOT_FOUND, 301)                                                                         \
    X(INVALID_HANDLE, 400)                                                                         \
    X(ILLEGAL_STATE, 401)                                                                          \
    X(NOT_FOUND, 500)                                                                              \
    X(NOT_READY, 600)                                                                              \
    X(ILLEGAL_ADDRESS, 700)                                                                        \
    X(CONTEXT_IS_DESTROYED, 709)                                                                   \
    X(HOST_MEMORY_ALREADY_REGISTERED, 712)                                                         \
    X(HOST_MEMORY_NOT_REGISTERED, 713)                                                             \
    X(NOT_SUPPORTED, 801)                                                                          \
    X(STREAM_CAPTURE_UNSUPPORTED, 900)                                                             \
    X(STREAM_CAPTURE_INVALIDATED, 901)                                                             \
    X(STREAM_CAPTURE_ISOLATION, 905)                                                               \
    X(STREAM_CAPTURE_IMPLICIT, 906)                                                                \
    X(CAPTURED_EVENT, 907)                                                                         \
    X(UNKNOWN, 999)

enum {
#define CODE(name, code) name = (code),
    CUDA_ERRORS(CODE)
#undef CODE
};

typedef struct context context;
typedef struct stream stream;
typedef struct event event;
typedef struct graph graph;
typedef struct pool pool;
typedef struct backing backing;   /* CUmemGenericAllocationHandle */
typedef struct module module;     /* or a library */
typedef struct function function; /* or a library's kernel */
typedef void host_function(void *user);

enum {
    STREAM_LEGACY = 1, /* these two are handles */
    STREAM_PER_THREAD = 2,
    STREAM_NON_BLOCKING = 1,
    EVENT_WITHOUT_TIMING = 2,
    ENTRY_PER_THREAD = 2 /* a flag of cuGetProcAddress */
};

enum {
    CAPTURE_GLOBAL,
    CAPTURE_THREAD_LOCAL,
    CAPTURE_RELAXED
};
enum {
    MEMORY_HOST = 1,
    MEMORY_DEVICE = 2,
    MEMORY_UNIFIED = 4
};
enum {
    LOCATION_DEVICE = 1,
    LOCATION_HOST = 2,
    LOCATION_HOST_NUMA = 3
};
enum {
    MAY_READ = 1,
    MAY_READ_AND_WRITE = 3
};
enum {
    EXTRA_END,
    EXTRA_BUFFER,
    EXTRA_BUFFER_SIZE
};

enum {
    POINTER_CONTEXT = 1,
    POINTER_MEMORY_TYPE = 2,
    POINTER_ON_DEVICE = 3,
    POINTER_ON_HOST = 4,
    POINTER_SYNC_MEMOPS = 6,
    POINTER_BUFFER_ID = 7,
    POINTER_IS_MANAGED = 8,
    POINTER_CARD = 9,
    POINTER_RANGE_START = 11,
    POINTER_RANGE_SIZE = 12,
    POINTER_IS_MAPPED = 13,
    POINTER_POOL = 17
};

typedef struct location {
    int type, id;
} location;

/* CUmemAllocationProp. */
typedef struct backing_properties {
    int type, handle_types;
    location location;
    void *for_windows;
    unsigned char flags[8];
} backing_properties;

typedef struct ipc_handle {
    uint64_t words[8];
} ipc_handle;

/* CUmemPoolProps. */
typedef struct pool_properties {
    int type, handle_types;
    location location;
    unsigned char rest[72];
} pool_properties;

/* CUmemAccessDesc. */
typedef struct access_rights {
    location location;
    int flags;
} access_rights;

/* CUDA_MEMCPY2D. */
typedef struct side_2d {
    size_t x, y;
    int memory_type;
    void *host, *device, *array;
    size_t pitch;
} side_2d;

typedef struct copy_2d {
    side_2d from, to;
    size_t width, height;
} copy_2d;

/* CUDA_MEMCPY3D. */
typedef struct side_3d {
    size_t x, y, z, level;
    int memory_type;
    void *host, *device, *array, *reserved;
    size_t pitch, height;
} side_3d;

typedef struct copy_3d {
    side_3d from, to;
    size_t width, height, depth;
} copy_3d;

/* CUlaunchConfig. */
typedef struct launch_config { // NOLINT(clang-analyzer-optin.performance.Padding)
    unsigned grid[3], block[3], shared_bytes;
    stream *stream;
    void *attributes;
    unsigned attribute_count;
} launch_config;

/* Name, the suffix that pins its binary interface, and parameters. All return an error code. */
#define PLAIN_CALLS(X)                                                                             \
    X(cuInit, , unsigned)                                                                          \
    X(cuDriverGetVersion, , int *)                                                                 \
    X(cuGetProcAddress, _v2, const char *, void **, int, uint64_t, int *)                          \
    X(cuGetExportTable, , const void **, const void *)                                             \
    X(cuGetErrorName, , int, const char **)                                                        \
    X(cuGetErrorString, , int, const char **)                                                      \
    X(cuDeviceGetCount, , int *)                                                                   \
    X(cuDeviceGet, , int *, int)                                                                   \
    X(cuDeviceGetName, , char *, int, int)                                                         \
    X(cuDeviceTotalMem, _v2, size_t *, int)                                                        \
    X(cuDeviceGetAttribute, , int *, int, int)                                                     \
    X(cuDevicePrimaryCtxRetain, , context **, int)                                                 \
    X(cuDevicePrimaryCtxRelease, _v2, int)                                                         \
    X(cuDevicePrimaryCtxReset, _v2, int)                                                           \
    X(cuDevicePrimaryCtxGetState, , int, unsigned *, int *)                                        \
    X(cuCtxCreate, _v2, context **, unsigned, int)                                                 \
    X(cuCtxDestroy, _v2, context *)                                                                \
    X(cuCtxPushCurrent, _v2, context *)                                                            \
    X(cuCtxPopCurrent, _v2, context **)                                                            \
    X(cuCtxGetCurrent, , context **)                                                               \
    X(cuCtxSetCurrent, , context *)                                                                \
    X(cuCtxGetDevice, , int *)                                                                     \
    X(cuCtxSynchronize, , void)                                                                    \
    X(cuMemGetInfo, _v2, size_t *, size_t *)                                                       \
    X(cuMemAlloc, _v2, void **, size_t)                                                            \
    X(cuMemAllocPitch, _v2, void **, size_t *, size_t, size_t, unsigned)                           \
    X(cuMemAllocManaged, , void **, size_t, unsigned)                                              \
    X(cuMemFree, _v2, void *)                                                                      \
    X(cuMemAllocHost, _v2, void **, size_t)                                                        \
    X(cuMemHostAlloc, , void **, size_t, unsigned)                                                 \
    X(cuMemFreeHost, , void *)                                                                     \
    X(cuMemHostRegister, _v2, void *, size_t, unsigned)                                            \
    X(cuMemHostUnregister, , void *)                                                               \
    X(cuMemHostGetDevicePointer, _v2, void **, void *, unsigned)                                   \
    X(cuDeviceGetDefaultMemPool, , pool **, int)                                                   \
    X(cuDeviceGetMemPool, , pool **, int)                                                          \
    X(cuMemPoolCreate, , pool **, const pool_properties *)                                         \
    X(cuMemPoolDestroy, , pool *)                                                                  \
    X(cuMemPoolTrimTo, , pool *, size_t)                                                           \
    X(cuMemGetAddressRange, _v2, void **, size_t *, void *)                                        \
    X(cuPointerGetAttribute, , void *, int, void *)                                                \
    X(cuPointerGetAttributes, , unsigned, const int *, void **, void *)                            \
    X(cuIpcGetMemHandle, , ipc_handle *, void *)                                                   \
    X(cuIpcOpenMemHandle, _v2, void **, ipc_handle, unsigned)                                      \
    X(cuIpcCloseMemHandle, , void *)                                                               \
    X(cuMemGetAllocationGranularity, , size_t *, const backing_properties *, int)                  \
    X(cuMemAddressReserve, , void **, size_t, size_t, void *, uint64_t)                            \
    X(cuMemAddressFree, , void *, size_t)                                                          \
    X(cuMemCreate, , backing **, size_t, const backing_properties *, uint64_t)                     \
    X(cuMemRelease, , backing *)                                                                   \
    X(cuMemExportToShareableHandle, , void *, backing *, int, uint64_t)                            \
    X(cuMemImportFromShareableHandle, , backing **, void *, int)                                   \
    X(cuMemMap, , void *, size_t, size_t, backing *, uint64_t)                                     \
    X(cuMemUnmap, , void *, size_t)                                                                \
    X(cuMemSetAccess, , void *, size_t, const access_rights *, size_t)                             \
    X(cuStreamCreate, , stream **, unsigned)                                                       \
    X(cuStreamCreateWithPriority, , stream **, unsigned, int)                                      \
    X(cuStreamDestroy, _v2, stream *)                                                              \
    X(cuEventCreate, , event **, unsigned)                                                         \
    X(cuEventDestroy, _v2, event *)                                                                \
    X(cuEventSynchronize, , event *)                                                               \
    X(cuEventQuery, , event *)                                                                     \
    X(cuEventElapsedTime, , float *, event *, event *)                                             \
    X(cuThreadExchangeStreamCaptureMode, , int *)                                                  \
    X(cuGraphInstantiateWithFlags, , graph **, graph *, uint64_t)                                  \
    X(cuGraphDestroy, , graph *)                                                                   \
    X(cuGraphExecDestroy, , graph *)                                                               \
    X(cuModuleLoad, , module **, const char *)                                                     \
    X(cuModuleLoadData, , module **, const void *)                                                 \
    X(cuModuleLoadDataEx, , module **, const void *, unsigned, int *, void **)                     \
    X(cuModuleLoadFatBinary, , module **, const void *)                                            \
    X(cuModuleUnload, , module *)                                                                  \
    X(cuModuleGetFunction, , function **, module *, const char *)                                  \
    X(cuModuleGetGlobal, _v2, void **, size_t *, module *, const char *)                           \
    X(cuLibraryLoadData, , module **, const void *, int *, void **, unsigned, int *, void **,      \
      unsigned)                                                                                    \
    X(cuLibraryUnload, , module *)                                                                 \
    X(cuLibraryGetKernel, , function **, module *, const char *)                                   \
    X(cuLibraryGetModule, , module **, module *)                                                   \
    X(cuLibraryGetGlobal, , void **, size_t *, module *, const char *)                             \
    X(cuKernelGetFunction, , function **, function *)                                              \
    X(cuKernelGetName, , const char **, function *)                                                \
    X(cuKernelGetParamInfo, , function *, size_t, size_t *, size_t *)                              \
    X(cuFuncGetName, , const char **, function *)                                                  \
    X(cuFuncGetModule, , module **, function *)                                                    \
    X(cuFuncGetParamInfo, , function *, size_t, size_t *, size_t *)                                \
    X(cuFuncGetAttribute, , int *, int, function *)                                                \
    X(cuFuncSetAttribute, , function *, int, int)                                                  \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, , int *, function *, int, size_t)

/* These have a twin with a second suffix, whose default stream is the calling thread's own. */
#define STREAM_CALLS(X)                                                                            \
    X(cuMemAllocAsync, , _ptsz, void **, size_t, stream *)                                         \
    X(cuMemAllocFromPoolAsync, , _ptsz, void **, size_t, pool *, stream *)                         \
    X(cuMemFreeAsync, , _ptsz, void *, stream *)                                                   \
    X(cuMemcpy, , _ptds, void *, const void *, size_t)                                             \
    X(cuMemcpyHtoD, _v2, _ptds, void *, const void *, size_t)                                      \
    X(cuMemcpyDtoH, _v2, _ptds, void *, const void *, size_t)                                      \
    X(cuMemcpyDtoD, _v2, _ptds, void *, const void *, size_t)                                      \
    X(cuMemcpy2D, _v2, _ptds, const copy_2d *)                                                     \
    X(cuMemcpy2DUnaligned, _v2, _ptds, const copy_2d *)                                            \
    X(cuMemcpy3D, _v2, _ptds, const copy_3d *)                                                     \
    X(cuMemcpyAsync, , _ptsz, void *, const void *, size_t, stream *)                              \
    X(cuMemcpyHtoDAsync, _v2, _ptsz, void *, const void *, size_t, stream *)                       \
    X(cuMemcpyDtoHAsync, _v2, _ptsz, void *, const void *, size_t, stream *)                       \
    X(cuMemcpyDtoDAsync, _v2, _ptsz, void *, const void *, size_t, stream *)                       \
    X(cuMemcpy2DAsync, _v2, _ptsz, const copy_2d *, stream *)                                      \
    X(cuMemcpy3DAsync, _v2, _ptsz, const copy_3d *, stream *)                                      \
    X(cuMemsetD8, _v2, _ptds, void *, uint8_t, size_t)                                             \
    X(cuMemsetD16, _v2, _ptds, void *, uint16_t, size_t)                                           \
    X(cuMemsetD32, _v2, _ptds, void *, uint32_t, size_t)                                           \
    X(cuMemsetD2D8, _v2, _ptds, void *, size_t, uint8_t, size_t, size_t)                           \
    X(cuMemsetD2D16, _v2, _ptds, void *, size_t, uint16_t, size_t, size_t)                         \
    X(cuMemsetD2D32, _v2, _ptds, void *, size_t, uint32_t, size_t, size_t)                         \
    X(cuMemsetD8Async, , _ptsz, void *, uint8_t, size_t, stream *)                                 \
    X(cuMemsetD16Async, , _ptsz, void *, uint16_t, size_t, stream *)                               \
    X(cuMemsetD32Async, , _ptsz, void *, uint32_t, size_t, stream *)                               \
    X(cuMemsetD2D8Async, , _ptsz, void *, size_t, uint8_t, size_t, size_t, stream *)               \
    X(cuMemsetD2D16Async, , _ptsz, void *, size_t, uint16_t, size_t, size_t, stream *)             \
    X(cuMemsetD2D32Async, , _ptsz, void *, size_t, uint32_t, size_t, size_t, stream *)             \
    X(cuStreamSynchronize, , _ptsz, stream *)                                                      \
    X(cuStreamQuery, , _ptsz, stream *)                                                            \
    X(cuStreamGetCtx, , _ptsz, stream *, context **)                                               \
    X(cuStreamGetFlags, , _ptsz, stream *, unsigned *)                                             \
    X(cuStreamWaitEvent, , _ptsz, stream *, event *, unsigned)                                     \
    X(cuStreamWaitValue32, _v2, _ptsz, stream *, void *, uint32_t, unsigned)                       \
    X(cuStreamWriteValue32, _v2, _ptsz, stream *, void *, uint32_t, unsigned)                      \
    X(cuEventRecord, , _ptsz, event *, stream *)                                                   \
    X(cuEventRecordWithFlags, , _ptsz, event *, stream *, unsigned)                                \
    X(cuStreamBeginCapture, _v2, _ptsz, stream *, int)                                             \
    X(cuStreamEndCapture, , _ptsz, stream *, graph **)                                             \
    X(cuStreamIsCapturing, , _ptsz, stream *, int *)                                               \
    X(cuGraphLaunch, , _ptsz, graph *, stream *)                                                   \
    X(cuLaunchHostFunc, , _ptsz, stream *, host_function *, void *)                                \
    X(cuLaunchKernel, , _ptsz, function *, unsigned, unsigned, unsigned, unsigned, unsigned,       \
      unsigned, unsigned, stream *, void **, void **)                                              \
    X(cuLaunchCooperativeKernel, , _ptsz, function *, unsigned, unsigned, unsigned, unsigned,      \
      unsigned, unsigned, unsigned, stream *, void **)                                             \
    X(cuLaunchKernelEx, , _ptsz, const launch_config *, function *, void **, void **)

#define DECLARE(name, version, ...) int name##version(__VA_ARGS__);
#define DECLARE_TWINS(name, version, twin, ...)                                                    \
    int name##version(__VA_ARGS__);                                                                \
    int name##version##twin(__VA_ARGS__);
PLAIN_CALLS(DECLARE)
STREAM_CALLS(DECLARE_TWINS)
#undef DECLARE
#undef DECLARE_TWINS

#endif

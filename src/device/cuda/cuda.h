/* What the CUDA back end's files share. The driver's interface is declared here, so that building
 * needs no toolkit. */
#ifndef SPW_DEVICE_CUDA_CUDA_H
#define SPW_DEVICE_CUDA_CUDA_H

#include "device/cuda/nvrtc.h"

typedef struct cuda_context *cuda_context;
typedef struct cuda_stream *cuda_stream;
typedef struct cuda_event *cuda_event;
typedef struct cuda_module *cuda_module;
typedef struct cuda_function *cuda_function;
typedef unsigned long long cuda_pointer;

/* CUDA_MEMCPY2D. */
typedef struct cuda_copy_side {
    size_t x, y;
    int memory_type;
    const void *host;
    cuda_pointer device;
    void *array;
    size_t pitch;
} cuda_copy_side;

typedef struct cuda_rows_copy {
    cuda_copy_side from, to;
    size_t width, height;
} cuda_rows_copy;

enum {
    MEMORY_PINNED = 1,
    PLACE_ON_DEVICE = 1,
    ACCESS_READ_AND_WRITE = 3
};

/* CUmemLocation, CUmemAllocationProp and CUmemAccessDesc. */
typedef struct cuda_location {
    int type, id;
} cuda_location;

typedef struct cuda_memory_kind {
    int type, handle_types;
    cuda_location location;
    void *windows_attributes;
    unsigned char flags[8];
} cuda_memory_kind;

typedef struct cuda_access {
    cuda_location location;
    int flags;
} cuda_access;

/* CUmemGenericAllocationHandle. */
typedef unsigned long long cuda_memory;

/* Name, the suffix that pins its binary interface, and parameters. All return an error code. */
#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuInit, "", unsigned)                                                                        \
    X(cuDriverGetVersion, "", int *)                                                               \
    X(cuGetErrorName, "", int, const char **)                                                      \
    X(cuGetErrorString, "", int, const char **)                                                    \
    X(cuDeviceGetCount, "", int *)                                                                 \
    X(cuDeviceGet, "", int *, int)                                                                 \
    X(cuDeviceGetName, "", char *, int, int)                                                       \
    X(cuDeviceGetAttribute, "", int *, int, int)                                                   \
    X(cuDeviceTotalMem, "_v2", size_t *, int)                                                      \
    X(cuDevicePrimaryCtxRetain, "", cuda_context *, int)                                           \
    X(cuDevicePrimaryCtxRelease, "_v2", int)                                                       \
    X(cuDevicePrimaryCtxGetState, "", int, unsigned *, int *)                                      \
    X(cuCtxGetDevice, "", int *)                                                                   \
    X(cuCtxPushCurrent, "_v2", cuda_context)                                                       \
    X(cuCtxPopCurrent, "_v2", cuda_context *)                                                      \
    X(cuMemGetInfo, "_v2", size_t *, size_t *)                                                     \
    X(cuMemAlloc, "_v2", cuda_pointer *, size_t)                                                   \
    X(cuMemFree, "_v2", cuda_pointer)                                                              \
    X(cuMemHostRegister, "_v2", void *, size_t, unsigned)                                          \
    X(cuMemHostUnregister, "", void *)                                                             \
    X(cuMemHostGetDevicePointer, "_v2", cuda_pointer *, void *, unsigned)                          \
    X(cuMemcpyHtoDAsync, "_v2", cuda_pointer, const void *, size_t, cuda_stream)                   \
    X(cuMemcpyDtoHAsync, "_v2", void *, cuda_pointer, size_t, cuda_stream)                         \
    X(cuMemcpyDtoH, "_v2", void *, cuda_pointer, size_t)                                           \
    X(cuMemcpyDtoDAsync, "_v2", cuda_pointer, cuda_pointer, size_t, cuda_stream)                   \
    X(cuMemcpy2DAsync, "_v2", const cuda_rows_copy *, cuda_stream)                                 \
    X(cuMemsetD8Async, "", cuda_pointer, unsigned char, size_t, cuda_stream)                       \
    X(cuMemsetD32Async, "", cuda_pointer, unsigned, size_t, cuda_stream)                           \
    X(cuStreamCreate, "", cuda_stream *, unsigned)                                                 \
    X(cuStreamDestroy, "_v2", cuda_stream)                                                         \
    X(cuStreamSynchronize, "", cuda_stream)                                                        \
    X(cuStreamWaitEvent, "", cuda_stream, cuda_event, unsigned)                                    \
    X(cuEventCreate, "", cuda_event *, unsigned)                                                   \
    X(cuEventDestroy, "_v2", cuda_event)                                                           \
    X(cuEventRecord, "", cuda_event, cuda_stream)                                                  \
    X(cuEventSynchronize, "", cuda_event)                                                          \
    X(cuEventElapsedTime, "", float *, cuda_event, cuda_event)                                     \
    X(cuModuleLoadData, "", cuda_module *, const void *)                                           \
    X(cuModuleUnload, "", cuda_module)                                                             \
    X(cuModuleGetFunction, "", cuda_function *, cuda_module, const char *)                         \
    X(cuModuleGetGlobal, "_v2", cuda_pointer *, size_t *, cuda_module, const char *)               \
    X(cuFuncGetAttribute, "", int *, int, cuda_function)                                           \
    X(cuFuncSetAttribute, "", cuda_function, int, int)                                             \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, "", int *, cuda_function, int, size_t)          \
    X(cuLaunchKernel, "", cuda_function, unsigned, unsigned, unsigned, unsigned, unsigned,         \
      unsigned, unsigned, cuda_stream, void **, void **)

/* The virtual memory calls, which drivers before CUDA 10.2 lack. */
#define CUDA_OPTIONAL_FUNCTIONS(X)                                                                 \
    X(cuMemGetAllocationGranularity, "", size_t *, const cuda_memory_kind *, int)                  \
    X(cuMemAddressReserve, "", cuda_pointer *, size_t, size_t, cuda_pointer, unsigned long long)   \
    X(cuMemAddressFree, "", cuda_pointer, size_t)                                                  \
    X(cuMemCreate, "", cuda_memory *, size_t, const cuda_memory_kind *, unsigned long long)        \
    X(cuMemRelease, "", cuda_memory)                                                               \
    X(cuMemMap, "", cuda_pointer, size_t, size_t, cuda_memory, unsigned long long)                 \
    X(cuMemUnmap, "", cuda_pointer, size_t)                                                        \
    X(cuMemSetAccess, "", cuda_pointer, size_t, const cuda_access *, size_t)

typedef struct cuda_functions {
#define DECLARE(name, suffix, ...) int (*(name))(__VA_ARGS__);
    CUDA_FUNCTIONS(DECLARE)
    CUDA_OPTIONAL_FUNCTIONS(DECLARE)
#undef DECLARE
} cuda_functions;

/* Valid once cuda_load has succeeded. */
extern cuda_functions cu;
MUST_CHECK spw_status cuda_load(void);
/* Takes the functions from `find` instead, unless they have been loaded. */
void cuda_supply(void *(*find)(const char *name));

/* SPW_OK for 0; else a failure that names the call and the code. The macro makes the call too. */
MUST_CHECK spw_status cuda_check(int code, const char *call);
#define CUDA_CALL(name, ...) cuda_check(cu.name(__VA_ARGS__), #name)

typedef struct cuda_timing {
    cuda_event start, end;
    spw_trace_event label;
} cuda_timing;

typedef struct cuda_device {
    device base;
    int id;
    nvrtc nvrtc;
    cuda_context context;
    bool holds_primary; /* whether the device has retained its card's primary context */
    cuda_stream streams[QUEUE_COUNT];
    /* For the trace. Event times are floats, so the epoch moves on whenever the queues drain. */
    cuda_event epoch;
    double epoch_seconds;
    cuda_timing *timings;
    size_t timing_count, timing_capacity;
} cuda_device;

struct device_buffer {
    cuda_pointer pointer;
    char *host; /* set if the buffer lies in host memory */
    uint64_t bytes;
    /* A sparse buffer is a reserved range of `bytes` addresses, in which these spans are mapped. */
    bool is_sparse;
    size_t mapped_count;
    span mapped[];
};

typedef struct cuda_variable {
    cuda_pointer pointer;
    size_t bytes, offset; /* among the program's values */
} cuda_variable;

typedef struct cuda_program {
    cuda_module module;
    cuda_function function;
    cuda_pointer tile_constant; /* 0 if the kernel takes its tile as an argument */
    unsigned tile_words[4];     /* what the constant holds once the queue has caught up */
    uint64_t shared_allowed;
    cuda_variable variables[MAX_ARGUMENTS];
    size_t variable_count;
    text initial_values;
    text values; /* what the variables hold once the queue has caught up */
} cuda_program;

/* Calls that need the device's context stand between these two, because the calling thread may have
 * a context of its own. Leave only after entering has succeeded. */
MUST_CHECK spw_status cuda_enter(const device *self);
void cuda_leave(void);

/* 0 if the driver does not know the attribute. */
uint64_t cuda_attribute(int id, int attribute);
int cuda_architecture(int id);

/* Needs the context entered, and returns the driver's code. */
int cuda_allow_shared(cuda_program *program, uint64_t bytes);

/* sparse.c. The granule is 0 if the driver or the card has no virtual memory calls. Freeing needs
 * the context entered, and leaves the struct to the caller. */
uint64_t cuda_sparse_granule(int id);
void cuda_free_sparse(const device_buffer *buffer);

/* The hooks that backend.c does not define itself. */
spw_status cuda_list(device_list *list);
spw_status cuda_allocate_sparse(device *self, const span *backed, size_t count,
                                device_buffer **buffer);

spw_status cuda_compile(device *self, const compile_request *request, text *binary);
spw_status cuda_read_data(device *self, const compile_request *request, text *data);
spw_status cuda_compile_ptx(device *self, const compile_request *request, text *symbols, text *ptx);
spw_status cuda_load_program(device *self, const text *binary, const compile_request *request,
                             program_facts *facts, device_program **program);
void cuda_unload_program(device *self, device_program *program);
spw_status cuda_occupancy(device *self, device_program *program, uint64_t group_items,
                          uint64_t shared_bytes, occupancy *result);

#endif

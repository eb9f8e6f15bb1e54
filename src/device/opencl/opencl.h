/* What the OpenCL back end's files share. */
#ifndef SPW_DEVICE_OPENCL_OPENCL_H
#define SPW_DEVICE_OPENCL_OPENCL_H

/* Only 1.2 is needed; the later headers supply SVM and the names of newer queries. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>

#include "device/backend.h"

// clang-format off
#define OPENCL_FUNCTIONS(X) \
    X(clGetPlatformIDs) X(clGetPlatformInfo) X(clGetDeviceIDs) X(clGetDeviceInfo) \
    X(clGetExtensionFunctionAddressForPlatform) X(clCreateContext) X(clReleaseContext) \
    X(clRetainContext) \
    X(clCreateCommandQueue) X(clReleaseCommandQueue) X(clCreateBuffer) X(clReleaseMemObject) \
    X(clCreateProgramWithSource) X(clCreateProgramWithBinary) X(clBuildProgram) \
    X(clGetProgramInfo) X(clGetProgramBuildInfo) X(clReleaseProgram) \
    X(clCreateKernel) X(clGetKernelWorkGroupInfo) X(clSetKernelArg) X(clReleaseKernel) \
    X(clEnqueueWriteBuffer) X(clEnqueueReadBuffer) X(clEnqueueCopyBuffer) \
    X(clEnqueueCopyBufferRect) X(clEnqueueFillBuffer) X(clEnqueueNDRangeKernel) \
    X(clFlush) X(clFinish) X(clWaitForEvents) X(clGetEventInfo) X(clGetEventProfilingInfo) \
    X(clRetainEvent) X(clReleaseEvent) X(clEnqueueMapBuffer) X(clEnqueueUnmapMemObject)
/* These are loaded apart, since a loader for OpenCL 1.2 lacks them. */
#define OPENCL_SVM_FUNCTIONS(F) \
    F(clSVMAlloc) F(clSVMFree) F(clEnqueueSVMMap) F(clEnqueueSVMUnmap) F(clSetKernelArgSVMPointer)
// clang-format on

typedef struct opencl_functions {
#define DECLARE(name) __typeof__(name) *(name);
    OPENCL_FUNCTIONS(DECLARE)
    OPENCL_SVM_FUNCTIONS(DECLARE)
#undef DECLARE
} opencl_functions;

/* Valid once a device is listed, and its SVM functions once opencl_load_svm has succeeded. */
extern opencl_functions cl;
MUST_CHECK spw_status opencl_load_svm(void);

/* SPW_OK for CL_SUCCESS; else a failure that names the call and the code. */
MUST_CHECK spw_status opencl_check(cl_int code, const char *call);

/* A command that has not been seen to end well. A failure may show in its event alone. */
typedef struct opencl_pending {
    cl_event event;
    spw_trace_event label;
} opencl_pending;

typedef struct opencl_queue {
    cl_command_queue queue;
    opencl_pending *pending;
    size_t count, capacity;
    bool ends_without_event; /* so its last command is not among the pending ones */
} opencl_queue;

/* NVIDIA's clCreateBufferNV. */
typedef cl_mem (*create_buffer_nv)(cl_context, cl_mem_flags, cl_bitfield, size_t, void *, cl_int *);

/* The values of device_facts.driver_kind. */
enum {
    DRIVER_OTHER,
    DRIVER_NVIDIA,
    DRIVER_AMD
};

typedef struct opencl_device {
    device base;
    cl_device_id id;
    cl_context context;
    opencl_queue queues[QUEUE_COUNT];
    cl_command_queue commit_queue; /* for allocations, so that a refused one harms no other work */
    create_buffer_nv create_in_host;
    cl_ulong first_timestamp;
    unsigned instance_id; /* 0 unless the driver is PoCL: see backend.c */
} opencl_device;

typedef struct opencl_program {
    cl_program program;
    cl_kernel kernel;
    char *entry;
    bool has_shared_argument; /* whether the kernel object was last given shared virtual memory */
} opencl_program;

/* Appends the PTX, with line information that follows the #line directives of its source. */
MUST_CHECK spw_status opencl_restore_lines(const char *source, const char *ptx, text *restored);

/* The hooks that backend.c does not define itself. */
spw_status opencl_list(device_list *list);
spw_status opencl_list_foreign(const foreign_context *foreign, device_list *list, size_t *index);

spw_status opencl_compile(device *self, const compile_request *request, text *binary);
spw_status opencl_read_data(device *self, const compile_request *request, text *data);
spw_status opencl_compile_ptx(device *self, const compile_request *request, text *symbols,
                              text *ptx);
spw_status opencl_load_program(device *self, const text *binary, const compile_request *request,
                               program_facts *facts, device_program **program);
void opencl_unload_program(device *self, device_program *program);

#endif

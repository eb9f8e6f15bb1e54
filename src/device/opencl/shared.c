/* Shared virtual memory. Its calls are loaded apart, since a loader for OpenCL 1.2 lacks them. */
#include <pthread.h>

#include "base/sizes.h"
#include "base/system.h"
#include "device/opencl/opencl.h"

#define SVM_FUNCTIONS(X)                                                                           \
    X(clSVMAlloc) X(clSVMFree) X(clEnqueueSVMMap) X(clEnqueueSVMUnmap) X(clSetKernelArgSVMPointer)

typedef struct svm_functions {
#define DECLARE(name) __typeof__(name) *(name);
    SVM_FUNCTIONS(DECLARE)
#undef DECLARE
} svm_functions;

static svm_functions svm;
static failure load_failure;

static void load_once(void) {
#define SYMBOL(name) {#name, offsetof(svm_functions, name)},
    static const library_symbol symbols[] = {SVM_FUNCTIONS(SYMBOL)};
#undef SYMBOL
    failure_keep(&load_failure, opencl_load_symbols(symbols, COUNT_OF(symbols), &svm));
}

spw_status opencl_share(device *base, uint64_t bytes, bool fine, void **memory) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (failure_repeat(&load_failure))
        return SPW_ERROR_NO_DEVICE;
    cl_svm_mem_flags flags = CL_MEM_READ_WRITE | (fine ? CL_MEM_SVM_FINE_GRAIN_BUFFER : 0);
    *memory = svm.clSVMAlloc(((opencl_device *)base)->context, flags, bytes, 0);
    return *memory ? SPW_OK
                   : fail(SPW_ERROR_DEVICE_MEMORY, "clSVMAlloc refused %s", sized(bytes).text);
}

void opencl_unshare(device *base, void *memory) {
    svm.clSVMFree(((opencl_device *)base)->context, memory);
}

static cl_command_queue queue_of(device *base) {
    return ((opencl_device *)base)->queues[QUEUE_COMPUTE].queue;
}

spw_status opencl_map(device *base, void *memory, uint64_t bytes, bool writes) {
    cl_map_flags flags = CL_MAP_READ | (writes ? CL_MAP_WRITE : 0);
    return opencl_check(
        svm.clEnqueueSVMMap(queue_of(base), CL_TRUE, flags, memory, bytes, 0, NULL, NULL),
        "clEnqueueSVMMap");
}

/* Waiting for the event itself, since a failure may show nowhere else. */
spw_status opencl_unmap(device *base, void *memory) {
    cl_event event;
    cl_int code = svm.clEnqueueSVMUnmap(queue_of(base), memory, 0, NULL, &event);
    if (code == CL_SUCCESS) {
        code = cl.clWaitForEvents(1, &event);
        cl.clReleaseEvent(event);
    }
    return opencl_check(code, "clEnqueueSVMUnmap");
}

cl_int opencl_set_shared_argument(cl_kernel kernel, cl_uint index, const void *memory) {
    return svm.clSetKernelArgSVMPointer(kernel, index, memory);
}

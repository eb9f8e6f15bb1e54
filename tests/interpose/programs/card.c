/* A layer that gives any device the habits of an NVIDIA card with CARD_BYTES of memory: a buffer
 * takes its memory, or fails, at its first use, whatever its flags, and only clCreateBufferNV gives
 * host memory. With CARD_DAMAGES set, every write that does not block arrives damaged.
 * CARD_ADDRESS holds its PCI domain, bus and device, which CARD_QUERIES ("khr", "nvidia", "amd")
 * says how to ask for. With CARD_TELLS_POLLS set, it prints a line whenever it is asked about a
 * command that is not over. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "interpose/opencl/opencl.h"

enum {
    MOST_BUFFERS = 256,
    MOST_KERNELS = 64,
    MOST_ARGUMENTS = 4,
    NVIDIA_VENDOR = 0x10DE,
    QUERY_PCI_KHR = 0x410F,
    QUERY_TOPOLOGY_AMD = 0x4037,
    QUERY_BUS_SLOT_DOMAIN_NVIDIA = 0x4008 /* the first of three */
};

/* Khronos's newer loaders know only this entry point, which older headers lack. */
cl_int CL_API_CALL clInitLayerWithProperties(cl_uint count, const cl_icd_dispatch *below,
                                             cl_uint *count_out, const cl_icd_dispatch **table_out,
                                             const cl_properties *properties);

cl_icd_dispatch driver;
static cl_icd_dispatch table;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static uint64_t free_bytes;

static struct buffer {
    cl_mem handle;
    size_t bytes;
    bool committed;
} buffers[MOST_BUFFERS];

static struct kernel {
    cl_kernel handle;
    cl_mem arguments[MOST_ARGUMENTS];
} kernels[MOST_KERNELS];

static struct buffer *find_buffer(cl_mem handle) {
    for (size_t i = 0; i < MOST_BUFFERS; i++)
        if (buffers[i].handle == handle)
            return &buffers[i];
    return NULL;
}

static struct kernel *find_kernel(cl_kernel handle) {
    for (size_t i = 0; i < MOST_KERNELS; i++)
        if (kernels[i].handle == handle)
            return &kernels[i];
    return NULL;
}

static cl_mem *arguments_of(cl_kernel handle) {
    pthread_mutex_lock(&mutex);
    struct kernel *entry = find_kernel(handle);
    if (!entry && !(entry = find_kernel(NULL)))
        abort();
    entry->handle = handle;
    pthread_mutex_unlock(&mutex);
    return entry->arguments;
}

static cl_int CL_API_CALL release_kernel(cl_kernel handle) {
    pthread_mutex_lock(&mutex);
    struct kernel *entry = find_kernel(handle);
    if (entry)
        *entry = (struct kernel){0};
    pthread_mutex_unlock(&mutex);
    return driver.clReleaseKernel(handle);
}

static cl_int use(cl_mem handle) {
    cl_mem parent = NULL;
    if (!handle)
        return CL_SUCCESS;
    driver.clGetMemObjectInfo(handle, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof(cl_mem), &parent, NULL);
    pthread_mutex_lock(&mutex);
    struct buffer *found = find_buffer(parent ? parent : handle);
    bool fits = !found || found->committed || found->bytes <= free_bytes;
    if (found && fits && !found->committed) {
        free_bytes -= found->bytes;
        found->committed = true;
    }
    pthread_mutex_unlock(&mutex);
    return fits ? CL_SUCCESS : CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

static cl_mem CL_API_CALL create(cl_context context, cl_mem_flags flags, size_t bytes, void *host,
                                 cl_int *code) {
    cl_mem handle = driver.clCreateBuffer(context, flags, bytes, host, code);
    pthread_mutex_lock(&mutex);
    struct buffer *entry = find_buffer(NULL);
    if (!entry)
        abort();
    *entry = (struct buffer){.handle = handle, .bytes = bytes};
    pthread_mutex_unlock(&mutex);
    return handle;
}

/* The layer above holds one reference to each buffer, and none of the tests retains one bare. */
static cl_int CL_API_CALL release(cl_mem handle) {
    pthread_mutex_lock(&mutex);
    struct buffer *found = find_buffer(handle);
    if (found) {
        free_bytes += found->committed ? found->bytes : 0;
        found->handle = NULL;
    }
    pthread_mutex_unlock(&mutex);
    return driver.clReleaseMemObject(handle);
}

static cl_int CL_API_CALL set_argument(cl_kernel kernel, cl_uint index, size_t bytes,
                                       const void *value) {
    if (bytes == sizeof(cl_mem) && index < MOST_ARGUMENTS)
        memcpy(&arguments_of(kernel)[index], value, bytes);
    return driver.clSetKernelArg(kernel, index, bytes, value);
}

static cl_int CL_API_CALL launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                                 const size_t *offset, const size_t *global, const size_t *local,
                                 cl_uint count, const cl_event *waits, cl_event *event) {
    cl_int code = CL_SUCCESS;
    for (size_t i = 0; code == CL_SUCCESS && i < MOST_ARGUMENTS; i++)
        code = use(arguments_of(kernel)[i]);
    return code ? code
                : driver.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local,
                                                count, waits, event);
}

static cl_int CL_API_CALL download(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                   size_t offset, size_t bytes, void *host, cl_uint count,
                                   const cl_event *waits, cl_event *event) {
    cl_int code = use(buffer);
    return code ? code
                : driver.clEnqueueReadBuffer(queue, buffer, blocking, offset, bytes, host, count,
                                             waits, event);
}

static cl_int CL_API_CALL upload(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                 size_t offset, size_t bytes, const void *host, cl_uint count,
                                 const cl_event *waits, cl_event *event) {
    cl_int code = use(buffer);
    if (!blocking && getenv("CARD_DAMAGES"))
        bytes--, offset++;
    return code ? code
                : driver.clEnqueueWriteBuffer(queue, buffer, blocking, offset, bytes, host, count,
                                              waits, event);
}

static cl_int CL_API_CALL copy(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset,
                               size_t to_offset, size_t bytes, cl_uint count, const cl_event *waits,
                               cl_event *event) {
    if (use(from) || use(to))
        return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return driver.clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, bytes, count, waits,
                                      event);
}

static cl_mem CL_API_CALL create_on_host(cl_context context, cl_mem_flags flags,
                                         cl_bitfield location, size_t bytes, void *host,
                                         cl_int *code) {
    if (location != 1 || (flags & CL_MEM_USE_HOST_PTR))
        return created(NULL, CL_INVALID_VALUE, code);
    return driver.clCreateBuffer(context, flags, bytes, host, code);
}

static void *CL_API_CALL find(cl_platform_id platform, const char *name) {
    union {
        __typeof__(create_on_host) *function;
        void *address;
    } own = {create_on_host};
    return strcmp(name, "clCreateBufferNV") == 0
               ? own.address
               : driver.clGetExtensionFunctionAddressForPlatform(platform, name);
}

/* Zero bytes if the card does not answer this query. */
static size_t describe_address(cl_device_info name, cl_uint reply[6]) {
    char *at = getenv("CARD_ADDRESS");
    const char *queries = getenv("CARD_QUERIES");
    if (!at || !queries)
        return 0;
    cl_uint parts[4] = {0};
    for (size_t i = 0; i < 3; i++)
        parts[i] = (cl_uint)strtoul(at, &at, 16);
    if (strcmp(queries, "khr") == 0 && name == QUERY_PCI_KHR) {
        memcpy(reply, parts, sizeof parts);
        return sizeof parts;
    }
    if (strcmp(queries, "amd") == 0 && name == QUERY_TOPOLOGY_AMD) {
        reply[0] = 1;
        reply[5] = parts[1] << 8 | parts[2] << 16;
        return 6 * sizeof *reply;
    }
    if (strcmp(queries, "nvidia") != 0 || name - QUERY_BUS_SLOT_DOMAIN_NVIDIA > 2)
        return 0;
    reply[0] = (cl_uint[]){parts[1], parts[2] << 3, parts[0]}[name - QUERY_BUS_SLOT_DOMAIN_NVIDIA];
    return sizeof *reply;
}

static cl_int CL_API_CALL describe(cl_device_id device, cl_device_info name, size_t capacity,
                                   void *value, size_t *size) {
    if (name == CL_DEVICE_VENDOR_ID)
        return answer(&(cl_uint){NVIDIA_VENDOR}, sizeof(cl_uint), capacity, value, size);
    cl_uint reply[6] = {0};
    size_t bytes = describe_address(name, reply);
    return bytes ? answer(reply, bytes, capacity, value, size)
                 : driver.clGetDeviceInfo(device, name, capacity, value, size);
}

static cl_int CL_API_CALL describe_event(cl_event event, cl_event_info name, size_t capacity,
                                         void *value, size_t *size) {
    cl_int code = driver.clGetEventInfo(event, name, capacity, value, size);
    if (code == CL_SUCCESS && name == CL_EVENT_COMMAND_EXECUTION_STATUS && value &&
        *(cl_int *)value > CL_COMPLETE && getenv("CARD_TELLS_POLLS"))
        (void)puts("polled");
    return code;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cl_int CL_API_CALL clGetLayerInfo(cl_layer_info name, size_t capacity, void *value, size_t *size) {
    if (name != CL_LAYER_API_VERSION)
        return CL_INVALID_VALUE;
    return answer(&(cl_uint){CL_LAYER_API_VERSION_100}, sizeof(cl_uint), capacity, value, size);
}

cl_int CL_API_CALL clInitLayer(cl_uint count, const cl_icd_dispatch *below, cl_uint *count_out,
                               const cl_icd_dispatch **table_out) {
    const char *bytes = getenv("CARD_BYTES");
    if (!bytes || count < sizeof table / sizeof(void *))
        abort();
    free_bytes = strtoull(bytes, NULL, 10);
    table = driver = *below;
    table.clCreateBuffer = create;
    table.clReleaseMemObject = release;
    table.clReleaseKernel = release_kernel;
    table.clSetKernelArg = set_argument;
    table.clEnqueueNDRangeKernel = launch;
    table.clEnqueueReadBuffer = download;
    table.clEnqueueWriteBuffer = upload;
    table.clEnqueueCopyBuffer = copy;
    table.clGetExtensionFunctionAddressForPlatform = find;
    table.clGetDeviceInfo = describe;
    table.clGetEventInfo = describe_event;
    *count_out = sizeof table / sizeof(void *);
    *table_out = &table;
    return CL_SUCCESS;
}

cl_int CL_API_CALL clInitLayerWithProperties(cl_uint count, const cl_icd_dispatch *below,
                                             cl_uint *count_out, const cl_icd_dispatch **table_out,
                                             const cl_properties *properties) {
    (void)properties;
    return clInitLayer(count, below, count_out, table_out);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

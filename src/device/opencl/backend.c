/* The OpenCL back end's table of hooks, its contexts and its memory. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/opencl/opencl.h"

enum {
    LOCATION_HOST_NV = 1,
    FREE_MEMORY_AMD = 0x4039,
    INSTANCE_IDS = 1024
};

/* ---- Contexts */

/* PoCL 3 counts the users of a kernel's machine code under a hash of its source and options, for
 * the whole process. It miscounts, and aborts, if two queues run that code at once on ranges of
 * different widths. So each open PoCL device has an instance id, which goes into its compiler
 * options. Ids start at 1, and are reused so that compiled programs are too. */
static atomic_bool instance_is_open[INSTANCE_IDS];

static unsigned take_instance_id(void) {
    unsigned index = 0;
    while (index < INSTANCE_IDS && atomic_exchange(&instance_is_open[index], true))
        index++;
    return index + 1;
}

static void close_device(device *base) {
    opencl_device *self = (opencl_device *)base;
    for (int q = 0; q < QUEUE_COUNT; q++) {
        opencl_queue *queue = &self->queues[q];
        for (size_t i = 0; i < queue->count; i++)
            cl.clReleaseEvent(queue->pending[i].event);
        free(queue->pending);
        if (queue->queue)
            cl.clReleaseCommandQueue(queue->queue);
    }
    if (self->commit_queue)
        cl.clReleaseCommandQueue(self->commit_queue);
    if (self->context)
        cl.clReleaseContext(self->context);
    if (self->instance_id && self->instance_id <= INSTANCE_IDS)
        atomic_store(&instance_is_open[self->instance_id - 1], false);
    free(self);
}

static spw_status create_queue(opencl_device *self, cl_command_queue *queue) {
    cl_int code;
    *queue = cl.clCreateCommandQueue(
        self->context, self->id, self->base.tracer.deliver ? CL_QUEUE_PROFILING_ENABLE : 0, &code);
    return opencl_check(code, "clCreateCommandQueue");
}

/* Creates the context, unless `adopted` is given, and then the queues. */
static spw_status start_context(opencl_device *self, cl_context adopted) {
    cl_platform_id platform;
    spw_status status = opencl_check(
        cl.clGetDeviceInfo(self->id, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL),
        "clGetDeviceInfo");
    if (status)
        return status;
    void *extension = cl.clGetExtensionFunctionAddressForPlatform(platform, "clCreateBufferNV");
    memcpy(&self->create_in_host, &extension, sizeof extension);
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)platform, 0};
    cl_int code;
    if (adopted) {
        code = cl.clRetainContext(adopted);
        self->context = code == CL_SUCCESS ? adopted : NULL;
    } else {
        self->context = cl.clCreateContext(properties, 1, &self->id, NULL, NULL, &code);
    }
    status = opencl_check(code, adopted ? "clRetainContext" : "clCreateContext");
    for (int q = 0; !status && q < QUEUE_COUNT; q++)
        status = create_queue(self, &self->queues[q].queue);
    return status;
}

static spw_status open_in(const device_facts *facts, cl_context adopted, device_tracer tracer,
                          device **opened) {
    const spw_device_info *info = &facts->info;
    if (starts_with(info->version, "OpenCL 1.0") || starts_with(info->version, "OpenCL 1.1"))
        return fail(SPW_ERROR_NO_DEVICE, "%s (%s) supports only %s; Spillway needs OpenCL 1.2",
                    info->id, info->name, info->version);
    opencl_device *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->base = (device){.facts = *facts, .hooks = &opencl_backend, .tracer = tracer};
    self->id = facts->handle.pointer;
    self->instance_id = device_is_pocl(info) ? take_instance_id() : 0;
    (void)snprintf(self->base.compiler, sizeof self->base.compiler, "%u|%s|%s|%s|%s",
                   self->instance_id, info->platform, info->name, info->version, info->driver);
    spw_status status = start_context(self, adopted);
    if (status) {
        close_device(&self->base);
        return fail(status, "cannot open %s (%s): %s; is its memory full?", info->id, info->name,
                    current_message());
    }
    *opened = &self->base;
    return SPW_OK;
}

static spw_status open_device(const device_facts *facts, device_tracer tracer, device **opened) {
    return open_in(facts, NULL, tracer, opened);
}

static spw_status adopt(const device_list *listed, const foreign_context *foreign,
                        device_tracer tracer, device **opened) {
    for (size_t i = 0; foreign->context && i < listed->count; i++)
        if (listed->items[i].handle.pointer == foreign->device)
            return open_in(&listed->items[i], foreign->context, tracer, opened);
    return fail(SPW_ERROR_NO_DEVICE,
                "only a context on a whole device that OpenCL lists can be adopted");
}

/* ---- Buffers and pins */

static uint64_t free_bytes(device *self) {
    size_t free_kib[4] = {0};
    if (self->facts.driver_kind == DRIVER_AMD &&
        !cl.clGetDeviceInfo(self->facts.handle.pointer, FREE_MEMORY_AMD, sizeof free_kib, free_kib,
                            NULL) &&
        free_kib[0])
        return min_u64(multiply_or_max(free_kib[0], KIB), self->facts.info.global_bytes);
    return self->facts.info.global_bytes;
}

/* A failed command may leave its queue unusable. */
static void drop_commit_queue(opencl_device *self) {
    cl.clReleaseCommandQueue(self->commit_queue);
    self->commit_queue = NULL;
}

/* Drivers hand out a buffer at once and look for its memory at the first use, so use it now. */
static cl_int commit(opencl_device *self, cl_mem memory, uint64_t bytes) {
    if (!self->commit_queue && create_queue(self, &self->commit_queue))
        return CL_OUT_OF_RESOURCES;
    /* A CPU's pages are committed one by one anyway, and filling them would only cost time. */
    uint64_t filled =
        self->base.facts.info.type == SPW_DEVICE_CPU ? 1 : max_u64(round_down(bytes, 4), 1);
    cl_event event;
    cl_int code = opencl_zero(self->commit_queue, memory, 0, filled, NULL, &event);
    if (code == CL_SUCCESS) {
        cl_int waited = cl.clWaitForEvents(1, &event), outcome = CL_COMPLETE;
        code = cl.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof outcome, &outcome,
                                 NULL);
        code = outcome < 0 ? outcome : waited ? waited : code;
        cl.clReleaseEvent(event);
    }
    if (code != CL_SUCCESS)
        drop_commit_queue(self);
    return code;
}

static spw_status allocate(device *base, uint64_t bytes, bool in_host, device_buffer **buffer) {
    opencl_device *self = (opencl_device *)base;
    cl_int code;
    /* NVIDIA backs CL_MEM_ALLOC_HOST_PTR with as much device memory; its own call takes none. */
    cl_mem memory =
        in_host && self->create_in_host
            ? self->create_in_host(self->context, CL_MEM_READ_WRITE, LOCATION_HOST_NV, bytes, NULL,
                                   &code)
            : cl.clCreateBuffer(self->context,
                                CL_MEM_READ_WRITE | (in_host ? CL_MEM_ALLOC_HOST_PTR : 0), bytes,
                                NULL, &code);
    if (code == CL_SUCCESS) {
        code = commit(self, memory, bytes);
        if (code != CL_SUCCESS)
            cl.clReleaseMemObject(memory);
    }
    spw_status status = opencl_check(code, "allocating a buffer");
    if (code == CL_OUT_OF_RESOURCES || code == CL_OUT_OF_HOST_MEMORY ||
        code == CL_INVALID_BUFFER_SIZE)
        return SPW_ERROR_DEVICE_MEMORY;
    if (!status)
        *buffer = (device_buffer *)memory;
    return status;
}

static void release(device *base, device_buffer *buffer) {
    (void)base;
    cl.clReleaseMemObject((cl_mem)buffer);
}

/* The holder is a buffer over the pinned memory, which no copy or kernel ever uses. */
struct device_pin {
    cl_mem holder;
    void *mapping; /* NULL unless the driver needs one */
};

static void unpin(device *base, device_pin *pinned) {
    cl_command_queue queue = ((opencl_device *)base)->queues[QUEUE_UPLOAD].queue;
    /* The memory may be freed next, so the driver must be done with it. */
    if (pinned->mapping &&
        !cl.clEnqueueUnmapMemObject(queue, pinned->holder, pinned->mapping, 0, NULL, NULL))
        cl.clFinish(queue);
    if (pinned->holder)
        cl.clReleaseMemObject(pinned->holder);
    free(pinned);
}

/* The mapping goes through the queue for allocations, so that it does not wait for transfers. */
static cl_int map_holder(opencl_device *self, device_pin *pinned, uint64_t bytes) {
    if (!self->commit_queue && create_queue(self, &self->commit_queue))
        return CL_OUT_OF_RESOURCES;
    cl_int code;
    pinned->mapping =
        cl.clEnqueueMapBuffer(self->commit_queue, pinned->holder, CL_TRUE,
                              CL_MAP_READ | CL_MAP_WRITE, 0, bytes, 0, NULL, NULL, &code);
    if (code != CL_SUCCESS)
        drop_commit_queue(self);
    return code;
}

/* A driver locks the pages of a buffer over host memory, and recognises plain pointers into them:
 * AMD's once the buffer is mapped, and NVIDIA's at once, where mapping would take device memory.
 * Other drivers are not asked, since they may copy such a buffer to the device, as Intel's does. */
static spw_status pin(device *base, void *memory, uint64_t bytes, device_pin **pinned) {
    opencl_device *self = (opencl_device *)base;
    if (base->facts.cannot_pin)
        return fail(SPW_ERROR_HOST_MEMORY, "this driver is not known to pin host memory in place");
    device_pin *made = calloc(1, sizeof *made);
    if (!made)
        return fail_no_memory();
    cl_int code;
    made->holder = cl.clCreateBuffer(self->context, CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, bytes,
                                     memory, &code);
    if (code == CL_SUCCESS && base->facts.driver_kind == DRIVER_AMD)
        code = map_holder(self, made, bytes);
    spw_status status = opencl_check(code, "pinning host memory") ? SPW_ERROR_HOST_MEMORY : SPW_OK;
    if (status)
        unpin(base, made);
    else
        *pinned = made;
    return status;
}

/* ---- Host memory that kernels use in place */

static cl_command_queue compute_queue(device *base) {
    return ((opencl_device *)base)->queues[QUEUE_COMPUTE].queue;
}

static spw_status borrow(device *base, void *memory, uint64_t bytes, bool writes,
                         device_buffer **buffer) {
    cl_int code;
    cl_mem_flags flags = CL_MEM_USE_HOST_PTR | (writes ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY);
    cl_mem made = cl.clCreateBuffer(((opencl_device *)base)->context, flags, bytes, memory, &code);
    if (opencl_check(code, "making a buffer of host memory"))
        return SPW_ERROR_HOST_MEMORY;
    *buffer = (device_buffer *)made;
    return SPW_OK;
}

/* A driver may work on a copy of borrowed memory, which mapping brings back. */
static spw_status publish(device *base, device_address start, uint64_t bytes) {
    cl_command_queue queue = compute_queue(base);
    cl_mem memory = (cl_mem)start.buffer;
    cl_int code;
    cl_event unmapped;
    void *mapped = cl.clEnqueueMapBuffer(queue, memory, CL_TRUE, CL_MAP_READ, start.offset, bytes,
                                         0, NULL, NULL, &code);
    if (code == CL_SUCCESS)
        code = cl.clEnqueueUnmapMemObject(queue, memory, mapped, 0, NULL, &unmapped);
    if (code == CL_SUCCESS) {
        cl_int flushed = cl.clFlush(queue), waited = cl.clWaitForEvents(1, &unmapped);
        code = flushed ? flushed : waited;
        cl.clReleaseEvent(unmapped);
    }
    return late_failure(opencl_check(code, "mapping a buffer of host memory"));
}

static spw_status share(device *base, uint64_t bytes, bool fine, void **memory) {
    if (opencl_load_svm())
        return SPW_ERROR_NO_DEVICE;
    cl_svm_mem_flags flags = CL_MEM_READ_WRITE | (fine ? CL_MEM_SVM_FINE_GRAIN_BUFFER : 0);
    *memory = cl.clSVMAlloc(((opencl_device *)base)->context, flags, bytes, 0);
    return *memory ? SPW_OK
                   : fail(SPW_ERROR_DEVICE_MEMORY, "clSVMAlloc refused %s", sized(bytes).text);
}

static void unshare_memory(device *base, void *memory) {
    cl.clSVMFree(((opencl_device *)base)->context, memory);
}

static spw_status map(device *base, void *memory, uint64_t bytes, bool writes) {
    cl_map_flags flags = CL_MAP_READ | (writes ? CL_MAP_WRITE : 0);
    return opencl_check(
        cl.clEnqueueSVMMap(compute_queue(base), CL_TRUE, flags, memory, bytes, 0, NULL, NULL),
        "clEnqueueSVMMap");
}

/* The wait is for the event itself, since a failure may show nowhere else. */
static spw_status unmap(device *base, void *memory) {
    cl_event event;
    cl_int code = cl.clEnqueueSVMUnmap(compute_queue(base), memory, 0, NULL, &event);
    if (code == CL_SUCCESS) {
        code = cl.clWaitForEvents(1, &event);
        cl.clReleaseEvent(event);
    }
    return opencl_check(code, "clEnqueueSVMUnmap");
}

const backend opencl_backend = {
    .name = "opencl",
    .language = LANGUAGE_OPENCL,
    .list = opencl_list,
    .open = open_device,
    .adopt = adopt,
    .close = close_device,
    .free_bytes = free_bytes,
    .allocate = allocate,
    .release = release,
    .pin = pin,
    .unpin = unpin,
    .borrow = borrow,
    .publish = publish,
    .compile = opencl_compile,
    .read_data = opencl_read_data,
    .load = opencl_load_program,
    .unload = opencl_unload_program,
    .fence_create = opencl_fence_create,
    .fence_destroy = opencl_fence_destroy,
    .submit = opencl_submit,
    .wait = opencl_wait,
    .share = share,
    .unshare = unshare_memory,
    .map = map,
    .unmap = unmap,
};

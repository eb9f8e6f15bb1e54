/* The OpenCL back end's table, its contexts and its memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "device/opencl/opencl.h"

enum {
    LOCATION_HOST_NV = 1
};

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
    opencl_leave_seat(self->seat);
    free(self);
}

static spw_status create_queue(opencl_device *self, cl_command_queue *queue) {
    cl_int code;
    *queue = cl.clCreateCommandQueue(
        self->context, self->id, self->base.tracer.deliver ? CL_QUEUE_PROFILING_ENABLE : 0, &code);
    return opencl_check(code, "clCreateCommandQueue");
}

static spw_status create_context(opencl_device *self) {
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
    self->context = cl.clCreateContext(properties, 1, &self->id, NULL, NULL, &code);
    status = opencl_check(code, "clCreateContext");
    for (int q = 0; !status && q < QUEUE_COUNT; q++)
        status = create_queue(self, &self->queues[q].queue);
    return status;
}

static spw_status open_device(const device_facts *facts, device_tracer tracer, device **opened) {
    const spw_device_info *info = &facts->info;
    if (!strncmp(info->version, "OpenCL 1.0", 10) || !strncmp(info->version, "OpenCL 1.1", 10))
        return fail(SPW_ERROR_NO_DEVICE, "%s (%s) supports only %s; Spillway needs OpenCL 1.2",
                    info->id, info->name, info->version);
    opencl_device *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->base = (device){.facts = *facts, .hooks = &opencl_backend, .tracer = tracer};
    self->id = facts->handle.pointer;
    self->pinning = opencl_find_pinning(self->id);
    self->seat = device_is_pocl(info) ? opencl_take_seat() : 0;
    (void)snprintf(self->base.compiler, sizeof self->base.compiler, "%u|%s|%s|%s|%s", self->seat,
                   info->platform, info->name, info->version, info->driver);
    spw_status status = create_context(self);
    if (status) {
        close_device(&self->base);
        return fail(status, "cannot open %s (%s): %s; is its memory full?", info->id, info->name,
                    current_message());
    }
    *opened = &self->base;
    return SPW_OK;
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

/* On the queue for allocations, so that mapping does not wait for the transfers. */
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
    if (code == CL_SUCCESS && self->pinning == PINNING_BY_MAPPING)
        code = map_holder(self, made, bytes);
    spw_status status = opencl_check(code, "pinning host memory") ? SPW_ERROR_HOST_MEMORY : SPW_OK;
    if (status)
        unpin(base, made);
    else
        *pinned = made;
    return status;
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
    cl_command_queue queue = ((opencl_device *)base)->queues[QUEUE_COMPUTE].queue;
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
    return opencl_check(code, "mapping a buffer of host memory") ? SPW_ERROR_DEVICE : SPW_OK;
}

const backend opencl_backend = {
    .name = "opencl",
    .language = LANGUAGE_OPENCL,
    .list = opencl_list,
    .open = open_device,
    .close = close_device,
    .free_bytes = opencl_free_bytes,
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
    .share = opencl_share,
    .unshare = opencl_unshare,
    .map = opencl_map,
    .unmap = opencl_unmap,
};

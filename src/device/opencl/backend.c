/* The OpenCL back end's table of hooks, with its contexts, memory and commands. */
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

static spw_status open_device(const device_facts *facts, void *adopted, device_tracer tracer,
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

/* Uploads a few zeros, and doubles them with copies until the range is full. The queue keeps the
 * copies in order. */
static cl_int zero_by_copying(cl_command_queue queue, cl_mem memory, uint64_t offset,
                              uint64_t bytes, const cl_event *after, cl_event *event) {
    static const char zeros[4096];
    uint64_t done = min_u64(bytes, sizeof zeros);
    cl_int code = cl.clEnqueueWriteBuffer(queue, memory, CL_FALSE, offset, done, zeros,
                                          after != NULL, after, done == bytes ? event : NULL);
    while (!code && done < bytes) {
        uint64_t more = min_u64(done, bytes - done);
        code = cl.clEnqueueCopyBuffer(queue, memory, memory, offset, offset + done, more, 0, NULL,
                                      done + more == bytes ? event : NULL);
        done += more;
    }
    return code;
}

/* `after` is optional. Past 2^31 bytes, NVIDIA's fill faults at some offsets and never returns for
 * some sizes. */
static cl_int enqueue_zero(cl_command_queue queue, cl_mem memory, uint64_t offset, uint64_t bytes,
                           const cl_event *after, cl_event *event) {
    static const cl_uint zero = 0;
    bool in_words = (offset | bytes) % sizeof zero == 0;
    if (offset + bytes > INT32_MAX)
        return zero_by_copying(queue, memory, offset, bytes, after, event);
    return cl.clEnqueueFillBuffer(queue, memory, &zero, in_words ? sizeof zero : 1, offset, bytes,
                                  after != NULL, after, event);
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
    cl_int code = enqueue_zero(self->commit_queue, memory, 0, filled, NULL, &event);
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

/* ---- Commands */

/* A fence is its command's own event, because markers and barriers cost a tenth of the two-way
 * transfer rate. */
typedef struct opencl_fence {
    cl_event event;
} opencl_fence;

/* The arguments with which every clEnqueue call is put in its place. */
typedef struct ordering {
    cl_command_queue queue;
    cl_uint wait_count;
    const cl_event *waits;
    cl_event *event;
} ordering;

/* NULL if there is no fence, or the fence has no command yet. */
static cl_event event_of(const device_fence *fence) {
    return fence ? ((const opencl_fence *)fence)->event : NULL;
}

static spw_status fence_create(device *self, device_fence **fence) {
    (void)self;
    opencl_fence *made = calloc(1, sizeof *made);
    *fence = (device_fence *)made;
    return made ? SPW_OK : fail_no_memory();
}

static void fence_destroy(device *self, device_fence *fence) {
    (void)self;
    if (event_of(fence))
        cl.clReleaseEvent(event_of(fence));
    free(fence);
}

/* NVIDIA refuses to launch a kernel object that gets a buffer where it once had shared memory. */
static cl_int renew_after_sharing(const device_tile *tile) {
    opencl_program *program = (opencl_program *)tile->program;
    cl_int code = CL_SUCCESS;
    bool shares = false;
    for (size_t i = 0; i < tile->argument_count; i++)
        shares |= tile->arguments[i].kind == SPW_PARAMETER_ARRAY && tile->arguments[i].value;
    if (program->has_shared_argument && !shares) {
        cl_kernel fresh = cl.clCreateKernel(program->program, program->entry, &code);
        if (code != CL_SUCCESS)
            return code;
        cl.clReleaseKernel(program->kernel);
        program->kernel = fresh;
    }
    program->has_shared_argument = shares;
    return code;
}

static cl_int enqueue_tile(const device_tile *tile, ordering order) {
    cl_int code = renew_after_sharing(tile);
    cl_kernel kernel = ((opencl_program *)tile->program)->kernel;
    cl_uint extra = (cl_uint)tile->argument_count;
    for (cl_uint i = 0; !code && i < tile->argument_count; i++) {
        const device_argument *argument = &tile->arguments[i];
        if (argument->kind != SPW_PARAMETER_ARRAY) {
            code = cl.clSetKernelArg(kernel, i, argument->bytes, argument->value);
            continue;
        }
        code = argument->value ? cl.clSetKernelArgSVMPointer(kernel, i, argument->value)
                               : cl.clSetKernelArg(kernel, i, sizeof(cl_mem), &argument->buffer);
        if (!code)
            code = cl.clSetKernelArg(kernel, extra++, sizeof(cl_long), &argument->shift);
    }
    const grid *grid = tile->grid;
    tile_place place = {.first_item = tile->first_group * grid->local[grid->cut],
                        .first_group = (uint32_t)tile->first_group,
                        .launch_groups = (uint32_t)grid->groups[grid->cut],
                        .second_first_group = (uint32_t)grid->panel.first_group,
                        .second_launch_groups = (uint32_t)grid->groups[grid->panel.dimension]};
    size_t global[3], local[3];
    for (unsigned d = 0; d < 3; d++) {
        local[d] = grid->local[d];
        global[d] = local[d] * grid_running_groups(grid, d, tile->group_count);
        place.global_size[d] =
            grid->guarded >> d & 1 ? grid->global[d] : grid->groups[d] * local[d];
        place.global_offset[d] = grid->offset[d];
    }
    if (!code)
        code = cl.clSetKernelArg(kernel, extra, sizeof place, &place);
    return code ? code
                : cl.clEnqueueNDRangeKernel(order.queue, kernel, grid->dimensions, NULL, global,
                                            local, order.wait_count, order.waits, order.event);
}

/* Some drivers take rows that interleave for an overlap. The rows then go one by one, and the queue
 * keeps them in order. */
static cl_int enqueue_copy(const command *command, ordering order) {
    cl_mem source = (cl_mem)command->from.buffer, target = (cl_mem)command->to.buffer;
    const size_t from[3] = {command->from.offset}, to[3] = {command->to.offset};
    const size_t rows = max_u64(command->rows, 1), size[3] = {command->bytes, rows, 1};
    if (rows > 1) {
        cl_int code = cl.clEnqueueCopyBufferRect(order.queue, source, target, from, to, size,
                                                 command->from_pitch, 0, command->to_pitch, 0,
                                                 order.wait_count, order.waits, order.event);
        if (code != CL_MEM_COPY_OVERLAP && code != CL_INVALID_VALUE)
            return code;
    }
    cl_int code = CL_SUCCESS;
    for (size_t row = 0; !code && row < rows; row++)
        code = cl.clEnqueueCopyBuffer(
            order.queue, source, target, from[0] + row * command->from_pitch,
            to[0] + row * command->to_pitch, command->bytes, order.wait_count, order.waits,
            row + 1 == rows ? order.event : NULL);
    return code;
}

static cl_int enqueue(const command *command, ordering order) {
    cl_mem from = (cl_mem)command->from.buffer, to = (cl_mem)command->to.buffer;
    switch (command->kind) {
    case COMMAND_UPLOAD:
        return cl.clEnqueueWriteBuffer(order.queue, to, CL_FALSE, command->to.offset,
                                       command->bytes, command->host, order.wait_count, order.waits,
                                       order.event);
    case COMMAND_DOWNLOAD:
        return cl.clEnqueueReadBuffer(order.queue, from, CL_FALSE, command->from.offset,
                                      command->bytes, command->host, order.wait_count, order.waits,
                                      order.event);
    case COMMAND_COPY:
        return enqueue_copy(command, order);
    case COMMAND_ZERO:
        return enqueue_zero(order.queue, to, command->to.offset, command->bytes, order.waits,
                            order.event);
    case COMMAND_LAUNCH:
        break;
    }
    return enqueue_tile(command->tile, order);
}

static spw_status submit(device *self, const command *command) {
    static const char *const calls[] = {
        [COMMAND_UPLOAD] = "clEnqueueWriteBuffer",   [COMMAND_DOWNLOAD] = "clEnqueueReadBuffer",
        [COMMAND_COPY] = "clEnqueueCopyBuffer",      [COMMAND_ZERO] = "clEnqueueFillBuffer",
        [COMMAND_LAUNCH] = "clEnqueueNDRangeKernel",
    };
    opencl_queue *queue = &((opencl_device *)self)->queues[command->queue];
    if (!grow_in_place(&queue->pending, queue->count, &queue->capacity, sizeof *queue->pending))
        return fail_no_memory();
    cl_event event = NULL, after = event_of(command->after);
    /* An event keeps NVIDIA's cards idle for 2.5 microseconds. There, a kernel's fault fails every
     * later command too, so it is not lost without one. */
    bool skips_event = command->is_brief && !command->done && !self->tracer.deliver &&
                       self->facts.driver_kind == DRIVER_NVIDIA;
    ordering order = {queue->queue, after != NULL, after ? &after : NULL,
                      skips_event ? NULL : &event};
    spw_status status = opencl_check(enqueue(command, order), calls[command->kind]);
    if (status)
        return status;
    if (!skips_event) {
        spw_trace_event label = command_event(command);
        /* This event also answers for the launches before it, so a failure blames none of them. */
        label.launch = queue->ends_without_event ? 0 : label.launch;
        queue->pending[queue->count++] = (opencl_pending){event, label};
    }
    queue->ends_without_event = skips_event;
    if (command->done) {
        status = late_failure(opencl_check(cl.clRetainEvent(event), "clRetainEvent"));
        if (status)
            return status;
        if (event_of(command->done))
            cl.clReleaseEvent(event_of(command->done));
        ((opencl_fence *)command->done)->event = event;
    }
    /* Another queue may wait only for flushed commands, and the device should start at once. */
    return late_failure(opencl_check(cl.clFlush(queue->queue), "clFlush"));
}

static void trace(opencl_device *self, opencl_pending *ended) {
    cl_ulong start, end;
    if (cl.clGetEventProfilingInfo(ended->event, CL_PROFILING_COMMAND_START, sizeof start, &start,
                                   NULL) ||
        cl.clGetEventProfilingInfo(ended->event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL))
        return;
    if (!self->first_timestamp)
        self->first_timestamp = start;
    ended->label.start = 1e-9 * (double)(int64_t)(start - self->first_timestamp);
    ended->label.end = 1e-9 * (double)(int64_t)(end - self->first_timestamp);
    self->base.tracer.deliver(self->base.tracer.user, &ended->label);
}

/* Forgets the commands that have ended well, and stops at one that has not. */
static spw_status reap(opencl_device *self, opencl_queue *queue) {
    spw_status status = SPW_OK;
    size_t reaped = 0;
    for (; reaped < queue->count; reaped++) {
        opencl_pending *oldest = &queue->pending[reaped];
        cl_int outcome = CL_COMPLETE;
        status = late_failure(
            opencl_check(cl.clGetEventInfo(oldest->event, CL_EVENT_COMMAND_EXECUTION_STATUS,
                                           sizeof outcome, &outcome, NULL),
                         "a queued command"));
        if (!status && outcome < 0) {
            status = late_failure(opencl_check(outcome, "a queued command"));
            self->base.failed_launch = oldest->label.launch;
        }
        if (status || outcome != CL_COMPLETE)
            break;
        if (self->base.tracer.deliver)
            trace(self, oldest);
        cl.clReleaseEvent(oldest->event);
    }
    queue->count -= reaped;
    if (reaped)
        memmove(queue->pending, queue->pending + reaped, queue->count * sizeof *queue->pending);
    return status;
}

/* Waits for the queue's last command, since Rusticl 22's clFinish does not wait for commands that
 * were flushed before. If that command failed, earlier ones may still be running, so clFinish
 * follows. */
static cl_int finish(const opencl_queue *queue) {
    cl_int code =
        queue->count ? cl.clWaitForEvents(1, &queue->pending[queue->count - 1].event) : CL_SUCCESS;
    if (code != CL_SUCCESS)
        (void)cl.clFinish(queue->queue);
    else if (queue->ends_without_event)
        code = cl.clFinish(queue->queue);
    return code;
}

static spw_status wait_for(device *base, device_fence *fence) {
    opencl_device *self = (opencl_device *)base;
    cl_event event = event_of(fence);
    cl_int code = event ? cl.clWaitForEvents(1, &event) : CL_SUCCESS;
    for (int q = 0; !fence && q < QUEUE_COUNT; q++) {
        cl_int finished = finish(&self->queues[q]);
        code = code ? code : finished;
    }
    /* The commands' own statuses say more than the wait's, and the compute queue's are checked
     * first. */
    spw_status status = SPW_OK;
    for (int q = 0; !status && q < QUEUE_COUNT; q++)
        status = reap(self, &self->queues[q]);
    return status ? status : late_failure(opencl_check(code, "clWaitForEvents"));
}

const backend opencl_backend = {
    .name = "opencl",
    .language = LANGUAGE_OPENCL,
    .list = opencl_list,
    .open = open_device,
    .list_foreign = opencl_list_foreign,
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
    .compile_ptx = opencl_compile_ptx,
    .load = opencl_load_program,
    .unload = opencl_unload_program,
    .fence_create = fence_create,
    .fence_destroy = fence_destroy,
    .submit = submit,
    .wait = wait_for,
    .share = share,
    .unshare = unshare_memory,
    .map = map,
    .unmap = unmap,
};

/* Queuing OpenCL commands, and making sure that each ended well. */
#include <stdlib.h>
#include <string.h>

#include "device/opencl/opencl.h"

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

spw_status opencl_fence_create(device *self, device_fence **fence) {
    (void)self;
    *fence = calloc(1, sizeof(opencl_fence));
    return *fence ? SPW_OK : fail_no_memory();
}

void opencl_fence_destroy(device *self, device_fence *fence) {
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

static cl_kernel kernel_of(const device_tile *tile) {
    return ((opencl_program *)tile->program)->kernel;
}

static tile_place place_of(const device_tile *tile) {
    const grid *grid = tile->grid;
    tile_place place = {.first_item = tile->first_group * grid->local[grid->cut],
                        .first_group = (uint32_t)tile->first_group,
                        .launch_groups = (uint32_t)grid->groups[grid->cut]};
    for (unsigned d = 0; d < 3; d++)
        place.global_size[d] =
            grid->guarded >> d & 1 ? grid->global[d] : grid->groups[d] * grid->local[d];
    return place;
}

static cl_int set_arguments(const device_tile *tile) {
    cl_int code = renew_after_sharing(tile);
    cl_kernel kernel = kernel_of(tile);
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
    const tile_place place = place_of(tile);
    return code ? code : cl.clSetKernelArg(kernel, extra, sizeof place, &place);
}

static cl_int enqueue_tile(const device_tile *tile, ordering order) {
    const grid *grid = tile->grid;
    size_t global[3], local[3];
    for (size_t d = 0; d < 3; d++) {
        local[d] = grid->local[d];
        global[d] = local[d] * (d == grid->cut ? tile->group_count : grid->groups[d]);
    }
    cl_int code = set_arguments(tile);
    return code ? code
                : cl.clEnqueueNDRangeKernel(order.queue, kernel_of(tile), grid->dimensions, NULL,
                                            global, local, order.wait_count, order.waits,
                                            order.event);
}

/* Some drivers take rows that interleave for an overlap. The queue keeps single rows in order. */
static cl_int enqueue_row_by_row(const command *command, ordering order) {
    cl_int code = CL_SUCCESS;
    for (uint64_t row = 0; !code && row < command->rows; row++)
        code = cl.clEnqueueCopyBuffer(
            order.queue, (cl_mem)command->from.buffer, (cl_mem)command->to.buffer,
            command->from.offset + row * command->from_pitch,
            command->to.offset + row * command->to_pitch, command->bytes, order.wait_count,
            order.waits, row + 1 == command->rows ? order.event : NULL);
    return code;
}

static cl_int enqueue_rows(const command *command, ordering order) {
    const size_t from[3] = {command->from.offset}, to[3] = {command->to.offset};
    const size_t size[3] = {command->bytes, command->rows, 1};
    cl_int code = cl.clEnqueueCopyBufferRect(
        order.queue, (cl_mem)command->from.buffer, (cl_mem)command->to.buffer, from, to, size,
        command->from_pitch, 0, command->to_pitch, 0, order.wait_count, order.waits, order.event);
    return code == CL_MEM_COPY_OVERLAP || code == CL_INVALID_VALUE
               ? enqueue_row_by_row(command, order)
               : code;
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

/* Past 2^31 bytes, NVIDIA's fill faults at some offsets and never returns for some sizes. */
cl_int opencl_zero(cl_command_queue queue, cl_mem memory, uint64_t offset, uint64_t bytes,
                   const cl_event *after, cl_event *event) {
    static const cl_uint zero = 0;
    bool in_words = (offset | bytes) % sizeof zero == 0;
    if (offset + bytes > INT32_MAX)
        return zero_by_copying(queue, memory, offset, bytes, after, event);
    return cl.clEnqueueFillBuffer(queue, memory, &zero, in_words ? sizeof zero : 1, offset, bytes,
                                  after != NULL, after, event);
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
        if (command->rows > 1)
            return enqueue_rows(command, order);
        return cl.clEnqueueCopyBuffer(order.queue, from, to, command->from.offset,
                                      command->to.offset, command->bytes, order.wait_count,
                                      order.waits, order.event);
    case COMMAND_ZERO:
        return opencl_zero(order.queue, to, command->to.offset, command->bytes, order.waits,
                           order.event);
    case COMMAND_LAUNCH:
        break;
    }
    return enqueue_tile(command->tile, order);
}

spw_status opencl_submit(device *self, const command *command) {
    static const char *const calls[] = {
        [COMMAND_UPLOAD] = "clEnqueueWriteBuffer",   [COMMAND_DOWNLOAD] = "clEnqueueReadBuffer",
        [COMMAND_COPY] = "clEnqueueCopyBuffer",      [COMMAND_ZERO] = "clEnqueueFillBuffer",
        [COMMAND_LAUNCH] = "clEnqueueNDRangeKernel",
    };
    opencl_queue *queue = &((opencl_device *)self)->queues[command->queue];
    opencl_pending *pending =
        room_for_one(queue->pending, queue->count, &queue->capacity, sizeof *pending);
    if (!pending)
        return fail_no_memory();
    queue->pending = pending;
    cl_event event = NULL, after = event_of(command->after);
    ordering order = {queue->queue, after != NULL, after ? &after : NULL, &event};
    spw_status status = opencl_check(enqueue(command, order), calls[command->kind]);
    if (status)
        return status;
    pending[queue->count++] = (opencl_pending){event, command_event(command)};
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
    return code;
}

spw_status opencl_wait(device *base, device_fence *fence) {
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

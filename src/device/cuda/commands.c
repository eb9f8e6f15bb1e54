/* Queuing and timing CUDA commands. */
#include <stdlib.h>
#include <string.h>

#include "device/cuda/cuda.h"

enum {
    EVENT_WITHOUT_TIMING = 2,
    MEMORY_TYPE_DEVICE = 2,
    INVALID_VALUE = 1
};

spw_status cuda_fence_create(device *self, device_fence **fence) {
    spw_status status = cuda_enter(self);
    if (status)
        return status;
    cuda_event event;
    status = cuda_check(cu.cuEventCreate(&event, EVENT_WITHOUT_TIMING), "cuEventCreate");
    cuda_leave();
    if (!status)
        *fence = (device_fence *)event;
    return status;
}

void cuda_fence_destroy(device *self, device_fence *fence) {
    if (cuda_enter(self))
        return;
    cu.cuEventDestroy((cuda_event)fence);
    cuda_leave();
}

/* The words are written by memsets, since a copy would queue behind the uploads on the copy engine.
 */
static int set_tile_constant(cuda_program *program, const unsigned words[2], cuda_stream stream) {
    for (unsigned i = 0; program->tile_constant && i < 2; i++) {
        if (program->tile_words[i] == words[i])
            continue;
        int code =
            cu.cuMemsetD32Async(program->tile_constant + i * sizeof *words, words[i], 1, stream);
        if (code)
            return code;
        program->tile_words[i] = words[i];
    }
    return 0;
}

/* Sets the module's __constant__ variables to this launch's values. A copy from pageable memory has
 * read its bytes by the time that the call returns, and the stream orders the copy between the
 * launches. */
static int set_variables(cuda_program *program, const device_argument *arguments,
                         cuda_stream stream) {
    for (size_t i = 0; i < program->variable_count; i++) {
        const cuda_variable *each = &program->variables[i];
        char *present = program->values.bytes + each->offset;
        if (memcmp(present, arguments[i].value, each->bytes) == 0)
            continue;
        int code = cu.cuMemcpyHtoDAsync(each->pointer, arguments[i].value, each->bytes, stream);
        if (code)
            return code;
        memcpy(present, arguments[i].value, each->bytes);
    }
    return 0;
}

static int enqueue_tile(const device_tile *tile, cuda_stream stream) {
    cuda_program *program = (cuda_program *)tile->program;
    const grid *grid = tile->grid;
    unsigned words[2] = {(unsigned)tile->first_group, (unsigned)grid->groups[grid->cut]};
    cuda_pointer pointers[MAX_ARGUMENTS];
    void *arguments[MAX_ARGUMENTS + 1];
    size_t count = tile->argument_count - program->variable_count;
    for (size_t i = 0; i < count; i++) {
        const device_argument *argument = &tile->arguments[i];
        arguments[i] = (void *)argument->value;
        if (argument->kind == SPW_PARAMETER_ARRAY) {
            pointers[i] = argument->buffer->pointer + (cuda_pointer)argument->shift;
            arguments[i] = &pointers[i];
        }
    }
    arguments[count] = words;
    unsigned groups[3];
    for (unsigned d = 0; d < 3; d++)
        groups[d] = (unsigned)(d == grid->cut ? tile->group_count : grid->groups[d]);
    int code = set_tile_constant(program, words, stream);
    if (!code)
        code = set_variables(program, tile->arguments + count, stream);
    if (!code)
        code = cuda_allow_shared(program, tile->shared_bytes);
    return code ? code
                : cu.cuLaunchKernel(program->function, groups[0], groups[1], groups[2],
                                    (unsigned)grid->local[0], (unsigned)grid->local[1],
                                    (unsigned)grid->local[2], (unsigned)tile->shared_bytes, stream,
                                    arguments, NULL);
}

static cuda_pointer pointer_to(device_address address) {
    return address.buffer->pointer + address.offset;
}

/* The driver may refuse a pitch that it did not choose itself. */
static int enqueue_rows(const command *command, cuda_stream stream) {
    cuda_pointer from = pointer_to(command->from), to = pointer_to(command->to);
    const cuda_rows_copy copy = {
        {.memory_type = MEMORY_TYPE_DEVICE, .device = from, .pitch = command->from_pitch},
        {.memory_type = MEMORY_TYPE_DEVICE, .device = to, .pitch = command->to_pitch},
        command->bytes,
        command->rows};
    int code = cu.cuMemcpy2DAsync(&copy, stream);
    if (code != INVALID_VALUE)
        return code;
    code = 0;
    for (uint64_t row = 0; !code && row < command->rows; row++)
        code = cu.cuMemcpyDtoDAsync(to + row * command->to_pitch, from + row * command->from_pitch,
                                    command->bytes, stream);
    return code;
}

/* Another context, or the caller, may have pinned a part of the memory, and the driver refuses a
 * copy that runs out of a pin. The remedy is a copy from pageable memory, which has read its bytes
 * when the call returns. */
static spw_status enqueue_upload(const command *command, cuda_stream stream) {
    cuda_pointer to = pointer_to(command->to);
    int code = cu.cuMemcpyHtoDAsync(to, command->host, command->bytes, stream);
    if (code == INVALID_VALUE) {
        void *ordinary = malloc(command->bytes);
        if (!ordinary)
            return fail_no_memory();
        memcpy(ordinary, command->host, command->bytes);
        code = cu.cuMemcpyHtoDAsync(to, ordinary, command->bytes, stream);
        free(ordinary);
    }
    return cuda_check(code, "cuMemcpyHtoDAsync");
}

static spw_status enqueue(const command *command, cuda_stream stream) {
    size_t bytes = command->bytes;
    switch (command->kind) {
    case COMMAND_UPLOAD:
        return enqueue_upload(command, stream);
    case COMMAND_DOWNLOAD:
        return cuda_check(
            cu.cuMemcpyDtoHAsync(command->host, pointer_to(command->from), bytes, stream),
            "cuMemcpyDtoHAsync");
    case COMMAND_COPY:
        if (command->rows > 1)
            return cuda_check(enqueue_rows(command, stream), "cuMemcpy2DAsync");
        return cuda_check(
            cu.cuMemcpyDtoDAsync(pointer_to(command->to), pointer_to(command->from), bytes, stream),
            "cuMemcpyDtoDAsync");
    case COMMAND_ZERO:
        return cuda_check(cu.cuMemsetD8Async(pointer_to(command->to), 0, bytes, stream),
                          "cuMemsetD8Async");
    case COMMAND_LAUNCH:
        break;
    }
    return cuda_check(enqueue_tile(command->tile, stream), "cuLaunchKernel");
}

static spw_status record_time(cuda_event *event, cuda_stream stream) {
    int code = cu.cuEventCreate(event, 0);
    return late_failure(
        cuda_check(code ? code : cu.cuEventRecord(*event, stream), "timing a command"));
}

static void destroy_timing(const cuda_timing *timing) {
    if (timing->start)
        cu.cuEventDestroy(timing->start);
    if (timing->end)
        cu.cuEventDestroy(timing->end);
}

static spw_status enqueue_timed(cuda_device *self, const command *command, cuda_stream stream) {
    cuda_timing *timings =
        room_for_one(self->timings, self->timing_count, &self->timing_capacity, sizeof *timings);
    if (!timings)
        return fail_no_memory();
    self->timings = timings;
    cuda_timing timing = {.label = command_event(command)};
    spw_status status = self->epoch ? SPW_OK : record_time(&self->epoch, stream);
    if (!status)
        status = record_time(&timing.start, stream);
    if (!status)
        status = enqueue(command, stream);
    if (!status)
        status = record_time(&timing.end, stream);
    if (status)
        destroy_timing(&timing);
    else
        timings[self->timing_count++] = timing;
    return status;
}

spw_status cuda_submit(device *base, const command *command) {
    cuda_device *self = (cuda_device *)base;
    cuda_stream stream = self->streams[command->queue];
    spw_status status = cuda_enter(base);
    if (status)
        return status;
    if (command->after)
        status = late_failure(cuda_check(
            cu.cuStreamWaitEvent(stream, (cuda_event)command->after, 0), "cuStreamWaitEvent"));
    if (!status)
        status =
            base->tracer.deliver ? enqueue_timed(self, command, stream) : enqueue(command, stream);
    if (!status && command->done)
        status = late_failure(
            cuda_check(cu.cuEventRecord((cuda_event)command->done, stream), "cuEventRecord"));
    cuda_leave();
    return status;
}

void cuda_drop_timings(cuda_device *self) {
    for (size_t i = 0; i < self->timing_count; i++)
        destroy_timing(&self->timings[i]);
    self->timing_count = 0;
}

static void deliver_timings(cuda_device *self) {
    for (size_t i = 0; i < self->timing_count; i++) {
        cuda_timing *timing = &self->timings[i];
        float since_epoch, duration;
        if (cu.cuEventElapsedTime(&since_epoch, self->epoch, timing->start) ||
            cu.cuEventElapsedTime(&duration, timing->start, timing->end))
            continue;
        timing->label.start = self->epoch_seconds + 1e-3 * since_epoch;
        timing->label.end = timing->label.start + 1e-3 * duration;
        self->base.tracer.deliver(self->base.tracer.user, &timing->label);
        if (i + 1 == self->timing_count) {
            cuda_event old = self->epoch;
            self->epoch = timing->start;
            self->epoch_seconds = timing->label.start;
            timing->start = old;
        }
    }
}

static spw_status drain(cuda_device *self) {
    int code = 0;
    for (int q = 0; q < QUEUE_COUNT; q++) {
        int finished = cu.cuStreamSynchronize(self->streams[q]);
        code = code ? code : finished;
    }
    if (!code)
        deliver_timings(self);
    cuda_drop_timings(self);
    return late_failure(cuda_check(code, "a queued command"));
}

spw_status cuda_wait(device *self, device_fence *fence) {
    spw_status status = cuda_enter(self);
    if (status)
        return status;
    status =
        fence
            ? late_failure(cuda_check(cu.cuEventSynchronize((cuda_event)fence), "a queued command"))
            : drain((cuda_device *)self);
    cuda_leave();
    return status;
}

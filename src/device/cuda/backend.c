/* The CUDA back end's table of hooks, with its contexts, memory and commands. */
#include <stdlib.h>
#include <string.h>

#include "device/cuda/cuda.h"

enum {
    STREAM_NON_BLOCKING = 1,
    REGISTER_FOR_KERNELS = 2,
    EVENT_WITHOUT_TIMING = 2,
    MEMORY_TYPE_DEVICE = 2,
    INVALID_VALUE = 1
};

/* ---- Contexts */

static void destroy_timing(const cuda_timing *timing) {
    if (timing->start)
        cu.cuEventDestroy(timing->start);
    if (timing->end)
        cu.cuEventDestroy(timing->end);
}

static void drop_timings(cuda_device *self) {
    for (size_t i = 0; i < self->timing_count; i++)
        destroy_timing(&self->timings[i]);
    self->timing_count = 0;
}

static void close_device(device *base) {
    cuda_device *self = (cuda_device *)base;
    if (self->context && !cuda_enter(base)) {
        drop_timings(self);
        if (self->epoch)
            cu.cuEventDestroy(self->epoch);
        for (int q = 0; q < QUEUE_COUNT; q++)
            if (self->streams[q])
                cu.cuStreamDestroy(self->streams[q]);
        cuda_leave();
    }
    if (self->holds_primary)
        cu.cuDevicePrimaryCtxRelease(self->id);
    free(self->timings);
    free(self);
}

/* The primary context is the one that the CUDA runtime uses, so a program that uses both the
 * runtime and Spillway pays for one context. */
static spw_status retain_primary(cuda_device *self) {
    spw_status status = CUDA_CALL(cuDevicePrimaryCtxRetain, &self->context, self->id);
    self->holds_primary = status == SPW_OK;
    return status;
}

/* Only a primary context can be retained, and only retaining it tells which context that is. An
 * inactive primary context is left alone, since retaining would create it. */
static spw_status retain_adopted(cuda_device *self, cuda_context adopted) {
    unsigned flags;
    int is_active = 0;
    spw_status status = CUDA_CALL(cuDevicePrimaryCtxGetState, self->id, &flags, &is_active);
    if (!status && is_active)
        status = retain_primary(self);
    if (self->holds_primary && self->context != adopted) {
        cu.cuDevicePrimaryCtxRelease(self->id);
        self->holds_primary = false;
    }
    self->context = adopted;
    return status;
}

/* Makes a device that has its compiler, but no context yet. */
static spw_status create_device(const device_facts *facts, int architecture, int driver,
                                device **made) {
    nvrtc compiler;
    spw_status status = nvrtc_choose(architecture, driver, &compiler);
    if (status)
        return status == SPW_ERROR_NO_DEVICE ? nvrtc_fail_with_advice(&compiler) : status;
    cuda_device *self = malloc(sizeof *self);
    if (!self)
        return fail_no_memory();
    *self =
        (cuda_device){{*facts, .hooks = &cuda_backend}, facts->handle.number, .nvrtc = compiler};
    self->base.facts.gives_ptx = true;
    nvrtc_describe(&compiler, self->base.compiler, sizeof self->base.compiler);
    *made = &self->base;
    return SPW_OK;
}

static spw_status start_context(cuda_device *self, cuda_context adopted) {
    spw_status status = adopted ? retain_adopted(self, adopted) : retain_primary(self);
    if (!status)
        status = cuda_enter(&self->base);
    if (status)
        return status;
    for (int q = 0; !status && q < QUEUE_COUNT; q++)
        status = CUDA_CALL(cuStreamCreate, &self->streams[q], STREAM_NON_BLOCKING);
    cuda_leave();
    return status;
}

static spw_status open_device(const device_facts *facts, void *adopted, device_tracer tracer,
                              device **opened) {
    device *self = NULL;
    int driver = 0;
    spw_status status = CUDA_CALL(cuDriverGetVersion, &driver);
    if (!status)
        status = create_device(facts, cuda_architecture(facts->handle.number), driver, &self);
    if (!self)
        return status;
    self->tracer = tracer;
    status = start_context((cuda_device *)self, adopted);
    if (status) {
        close_device(self);
        return fail(status, "cannot open %s (%s): %s", facts->info.id, facts->info.name,
                    current_message());
    }
    *opened = self;
    return SPW_OK;
}

static spw_status list_foreign(const foreign_context *foreign, device_list *listed, size_t *index) {
    int id = 0;
    if (foreign->find_function)
        cuda_supply(foreign->find_function);
    spw_status status = cuda_backend.list(listed);
    if (!status)
        status = listed->count ? CUDA_CALL(cuCtxPushCurrent, foreign->context)
                               : fail(SPW_ERROR_NO_DEVICE, "CUDA has no device here");
    if (status)
        return status;
    status = CUDA_CALL(cuCtxGetDevice, &id);
    cuda_leave();
    for (*index = 0; !status && *index < listed->count; ++*index)
        if (listed->items[*index].handle.number == id)
            return SPW_OK;
    return status ? status : fail(SPW_ERROR_NO_DEVICE, "the context's device cannot be used");
}

static int architecture_of(const spw_device_info *info) {
    char *end;
    long major = strtol(info->version + strcspn(info->version, DIGITS), &end, 10);
    return *end == '.' && major < 100 && end[1] >= '0' && end[1] <= '9'
               ? 10 * (int)major + end[1] - '0'
               : 0;
}

/* A device without a context has only NVRTC, which is enough to plan for another machine's card. */
static spw_status open_compiler(const device_facts *facts, device **opened) {
    int architecture = architecture_of(&facts->info);
    if (!architecture)
        return fail(SPW_ERROR_ARGUMENT,
                    "the version of the recorded %s must name its compute capability, as in "
                    "'compute capability 9.0'",
                    facts->info.id);
    return create_device(facts, architecture, 0, opened);
}

/* ---- Buffers and pins */

static uint64_t free_bytes(device *self) {
    size_t available = 0, total = 0;
    if (cuda_enter(self))
        return self->facts.info.global_bytes;
    int code = cu.cuMemGetInfo(&available, &total);
    cuda_leave();
    return code ? self->facts.info.global_bytes : available;
}

static spw_status allocate_in_host(device_buffer *buffer) {
    char *pages;
    spw_status status = pages_allocate(buffer->bytes, &pages);
    if (status)
        return status;
    int code = cu.cuMemHostRegister(pages, buffer->bytes, REGISTER_FOR_KERNELS);
    if (!code && (code = cu.cuMemHostGetDevicePointer(&buffer->pointer, pages, 0)) != 0)
        cu.cuMemHostUnregister(pages);
    if (code)
        pages_free(pages, buffer->bytes);
    else
        buffer->host = pages;
    return cuda_check(code, "cuMemHostRegister");
}

static spw_status allocate(device *self, uint64_t bytes, bool in_host, device_buffer **buffer) {
    device_buffer *made = calloc(1, sizeof *made);
    spw_status status = made ? cuda_enter(self) : fail_no_memory();
    if (!status) {
        made->bytes = bytes;
        status = in_host ? allocate_in_host(made) : CUDA_CALL(cuMemAlloc, &made->pointer, bytes);
        cuda_leave();
    }
    if (status)
        free(made);
    else
        *buffer = made;
    return status;
}

static void release(device *self, device_buffer *buffer) {
    if (!cuda_enter(self)) {
        if (buffer->host)
            cu.cuMemHostUnregister(buffer->host);
        else if (buffer->is_sparse)
            cuda_free_sparse(buffer);
        else
            cu.cuMemFree(buffer->pointer);
        cuda_leave();
    }
    pages_free(buffer->host, buffer->bytes);
    free(buffer);
}

static spw_status pin(device *self, void *memory, uint64_t bytes, device_pin **pinned) {
    spw_status status = cuda_enter(self);
    if (status)
        return status;
    status = CUDA_CALL(cuMemHostRegister, memory, bytes, 0);
    cuda_leave();
    if (status)
        return SPW_ERROR_HOST_MEMORY;
    *pinned = memory;
    return SPW_OK;
}

static void unpin(device *self, device_pin *pinned) {
    if (cuda_enter(self))
        return;
    cu.cuMemHostUnregister(pinned);
    cuda_leave();
}

/* ---- Commands */

static spw_status fence_create(device *self, device_fence **fence) {
    spw_status status = cuda_enter(self);
    if (status)
        return status;
    cuda_event event;
    status = CUDA_CALL(cuEventCreate, &event, EVENT_WITHOUT_TIMING);
    cuda_leave();
    if (!status)
        *fence = (device_fence *)event;
    return status;
}

static void fence_destroy(device *self, device_fence *fence) {
    if (cuda_enter(self))
        return;
    cu.cuEventDestroy((cuda_event)fence);
    cuda_leave();
}

/* Memsets write the words, since a copy would queue behind the uploads on the copy engine. */
static int set_tile_constant(cuda_program *program, const unsigned *words, unsigned count,
                             cuda_stream stream) {
    for (unsigned i = 0; program->tile_constant && i < count; i++) {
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
    unsigned words[] = {(unsigned)tile->first_group, (unsigned)grid->groups[grid->cut],
                        (unsigned)grid->panel.first_group,
                        (unsigned)grid->groups[grid->panel.dimension]};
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
        groups[d] = (unsigned)grid_running_groups(grid, d, tile->group_count);
    int code = set_tile_constant(program, words, grid->panel.group_count ? 4 : 2, stream);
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

/* The driver may refuse a pitch that it did not choose itself. The rows then go one by one. */
static int enqueue_copy(const command *command, cuda_stream stream) {
    cuda_pointer from = pointer_to(command->from), to = pointer_to(command->to);
    if (command->rows > 1) {
        const cuda_rows_copy copy = {
            {.memory_type = MEMORY_TYPE_DEVICE, .device = from, .pitch = command->from_pitch},
            {.memory_type = MEMORY_TYPE_DEVICE, .device = to, .pitch = command->to_pitch},
            command->bytes,
            command->rows};
        int code = cu.cuMemcpy2DAsync(&copy, stream);
        if (code != INVALID_VALUE)
            return code;
    }
    int code = 0;
    for (uint64_t row = 0; !code && row < max_u64(command->rows, 1); row++)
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
        return CUDA_CALL(cuMemcpyDtoHAsync, command->host, pointer_to(command->from), bytes,
                         stream);
    case COMMAND_COPY:
        return cuda_check(enqueue_copy(command, stream),
                          command->rows > 1 ? "cuMemcpy2DAsync" : "cuMemcpyDtoDAsync");
    case COMMAND_ZERO:
        return CUDA_CALL(cuMemsetD8Async, pointer_to(command->to), 0, bytes, stream);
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

static spw_status enqueue_timed(cuda_device *self, const command *command, cuda_stream stream) {
    if (!grow_in_place(&self->timings, self->timing_count, &self->timing_capacity,
                       sizeof *self->timings))
        return fail_no_memory();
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
        self->timings[self->timing_count++] = timing;
    return status;
}

static spw_status submit(device *base, const command *command) {
    cuda_device *self = (cuda_device *)base;
    cuda_stream stream = self->streams[command->queue];
    spw_status status = cuda_enter(base);
    if (status)
        return status;
    if (command->after)
        status = late_failure(CUDA_CALL(cuStreamWaitEvent, stream, (cuda_event)command->after, 0));
    if (!status)
        status =
            base->tracer.deliver ? enqueue_timed(self, command, stream) : enqueue(command, stream);
    if (!status && command->done)
        status = late_failure(CUDA_CALL(cuEventRecord, (cuda_event)command->done, stream));
    cuda_leave();
    return status;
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

static int drain(cuda_device *self) {
    int code = 0;
    for (int q = 0; q < QUEUE_COUNT; q++) {
        int finished = cu.cuStreamSynchronize(self->streams[q]);
        code = code ? code : finished;
    }
    if (!code)
        deliver_timings(self);
    drop_timings(self);
    return code;
}

static spw_status wait_for(device *self, device_fence *fence) {
    spw_status status = cuda_enter(self);
    if (status)
        return status;
    int code = fence ? cu.cuEventSynchronize((cuda_event)fence) : drain((cuda_device *)self);
    cuda_leave();
    return late_failure(cuda_check(code, "a queued command"));
}

const backend cuda_backend = {
    .name = "cuda",
    .language = LANGUAGE_CUDA,
    .list = cuda_list,
    .open = open_device,
    .list_foreign = list_foreign,
    .open_compiler = open_compiler,
    .close = close_device,
    .free_bytes = free_bytes,
    .allocate = allocate,
    .release = release,
    .allocate_sparse = cuda_allocate_sparse,
    .pin = pin,
    .unpin = unpin,
    .compile = cuda_compile,
    .read_data = cuda_read_data,
    .compile_ptx = cuda_compile_ptx,
    .load = cuda_load_program,
    .unload = cuda_unload_program,
    .occupancy = cuda_occupancy,
    .fence_create = fence_create,
    .fence_destroy = fence_destroy,
    .submit = submit,
    .wait = wait_for,
};

/* A context's streamer, and the allocations that go into it and come back.
 *
 * An allocation that has host backing lends that to the engine, so that kernels which stream and
 * kernels which do not can take turns on it without any copy on the host. Any other one is copied
 * into the engine's ordinary memory, which is many times cheaper to get, and has no backing
 * meanwhile. A small one keeps the driver's memory, which is then out of date. */
#include "interpose/cuda/allocations.h"

#define PIECE_BYTES (16 * MIB)

static streamed_buffer *buffer_of(const object *root) {
    return &allocation_in(root)->streamed;
}

static void show_use(void *user, uint64_t device_bytes) {
    const tracked_context *context = user;
    loan_show_use(context->pool, context->streamer, device_bytes);
}

/* A context that cannot have a streamer is not asked again, since that takes milliseconds. */
spw_status open_streamer(tracked_context *context) {
    static failure refusal;
    if (context->streamer || refusal.status)
        return context->streamer ? SPW_OK : failure_repeat(&refusal);
    device_pool *pool = context->pool;
    const foreign_context foreign = {&cuda_backend, context->self->handle, NULL, find_in_driver};
    const streamer_owner owner = {context, pool->record, buffer_of, show_use};
    /* The engine would take the memory that is free now for all that it can ever have. */
    spw_status status = streamer_create(&foreign, spill_settings.budget, owner, &context->streamer);
    if (!status)
        context->streamer->most_bytes = min_u64(pool->budget, pool->record->global_bytes);
    if (status == SPW_ERROR_NO_DEVICE)
        failure_keep(&refusal, status);
    return status;
}

spw_status check_streamable(tracked_context *context, cuda_allocation *const *used, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (context_of(used[i]->self) != context)
            return fail(SPW_ERROR_ARGUMENT, "one of its allocations belongs to another context");
        if (used[i]->immovable && used[i]->immovable != IMMOVABLE_SMALL)
            return fail(SPW_ERROR_ARGUMENT, "one of its allocations cannot leave the device");
    }
    spw_status status = check_settling();
    return status ? status : pool_check_streaming(context->pool);
}

/* Copies a part of an allocation between its addresses and the streamer. */
static int copy_in_pieces(cuda_allocation *self, span part, bool to_streamer) {
    tracked_context *context = context_of(self->self);
    int code = context->piece ? 0 : context_enter(context);
    if (!code && !context->piece) {
        code = driver.cuMemAllocHost(&context->piece, PIECE_BYTES);
        cuda_leave();
    }
    const cuda_pointer piece = (uintptr_t)context->piece;
    for (uint64_t at = part.begin; !code && at < part.end; at += PIECE_BYTES) {
        const span bytes = {at, min_u64(at + PIECE_BYTES, part.end)};
        code = to_streamer ? context_copy(context, piece, self->address + at, span_bytes(bytes))
                           : code_of_status(streamer_read(context->streamer, self->self, bytes,
                                                          context->piece));
        if (!code)
            code = to_streamer
                       ? code_of_status(
                             streamer_write(context->streamer, self->self, bytes, context->piece))
                       : context_copy(context, self->address + at, piece, span_bytes(bytes));
    }
    return code;
}

static void set_engine_bytes(cuda_allocation *self, uint64_t bytes) {
    host_memory.used += bytes - self->engine_bytes;
    self->engine_bytes = bytes;
}

/* ---- Into the streamer */

static spw_status refuse_for_host(void) {
    return fail(SPW_ERROR_HOST_MEMORY,
                "the host has no room for all of its allocations; raise --host-memory");
}

static spw_status attach(cuda_allocation *self, void *pinned) {
    spw_status status =
        streamer_attach(context_of(self->self)->streamer, self->self, self->record, pinned);
    pool_holding(self)->streamed_buffers += !status;
    return status;
}

static spw_status lend_backing(cuda_allocation *self) {
    const backing *memory = self->backing;
    for (size_t i = 0; i < memory->count; i++) {
        if (!memory->chunks[i].has_host && !make_host_room(chunk_size(memory, i)))
            return refuse_for_host();
        spw_status status = cuda_check(move_chunk(self, i, LOCATION_HOST), "moving an allocation");
        if (status)
            return status;
    }
    return attach(self, as_pointer(memory->view));
}

static spw_status copy_into_engine(cuda_allocation *self) {
    uint64_t bytes = self->backing ? size_of(self) : 0;
    if (bytes && !make_host_room(bytes))
        return refuse_for_host();
    bool has_contents = !self->is_absent;
    spw_status status = attach(self, NULL);
    if (status)
        return status;
    set_engine_bytes(self, bytes);
    if (has_contents)
        status = cuda_check(copy_in_pieces(self, span_at(0, size_of(self)), true),
                            "moving an allocation");
    if (status) {
        drop_streamed(self);
        return status;
    }
    self->record->spilled_bytes += has_contents ? bytes : 0;
    pool_holding(self)->record->spilled_bytes += has_contents ? bytes : 0;
    if (self->backing)
        backing_empty(self->backing);
    return SPW_OK;
}

spw_status hand_over(cuda_allocation *self) {
    spw_status status = cuda_check(settle(), "an earlier command");
    if (!status)
        status = self->backing && (self->backing->view || runs_whole_lately())
                     ? lend_backing(self)
                     : copy_into_engine(self);
    account_for(self);
    return status;
}

spw_status gather(tracked_context *context, cuda_allocation *const *used, size_t count,
                  bool needs_device) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < count; i++)
        if (!is_streamed(used[i]))
            status = hand_over(used[i]);
    if (!status && needs_device && loan_take(context->pool, context->streamer) < LEAST_LOAN)
        return fail(SPW_ERROR_DEVICE_MEMORY, "the device has no memory left for streaming");
    return status;
}

/* ---- Out of the streamer */

static int detach(cuda_allocation *self, bool keeps_contents) {
    const tracked_context *context = context_of(self->self);
    int code =
        code_of_status(loan_detach(context->pool, context->streamer, self->self, keeps_contents));
    if (!code)
        set_engine_bytes(self, 0);
    account_for(self);
    return code;
}

void drop_streamed(cuda_allocation *self) {
    (void)detach(self, false);
}

/* The engine frees each part as soon as a chunk has it, or the host would need room for the
 * allocation twice. After a failure the engine gets those parts again. */
static int copy_out_of_engine(cuda_allocation *self) {
    streamer *owner = context_of(self->self)->streamer;
    backing *memory = self->backing;
    span done = {0, 0};
    int code = 0;
    streamer_finish(owner);
    for (size_t i = 0; !code && i < memory->count; i++) {
        const span part = {done.end, min_u64(done.end + chunk_size(memory, i), size_of(self))};
        set_engine_bytes(self, size_of(self) - part.end);
        code = provide_chunk(self, i);
        if (!code)
            code = copy_in_pieces(self, part, false);
        if (!code) {
            engine_discard_part(self->streamed.array, part);
            done.end = part.end;
        }
    }
    if (!code)
        return 0;
    set_engine_bytes(self, size_of(self));
    if (copy_in_pieces(self, done, true))
        streamer_owe(owner, SPW_ERROR_DEVICE);
    backing_empty(memory);
    return code;
}

int take_back(cuda_allocation *self) {
    int code = self->streamed.is_wrapped ? 0
               : self->backing           ? copy_out_of_engine(self)
                                         : copy_in_pieces(self, span_at(0, size_of(self)), false);
    return code ? code : detach(self, true);
}

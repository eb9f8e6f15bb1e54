/* A context's streamer, and the buffers that go into it and come back. */
#include "base/opencl_errors.h"
#include "interpose/spill/streaming.h"

static streamed_buffer *buffer_of(const object *root) {
    return &allocation_of(root)->streamed;
}

static void show_use(void *context, uint64_t device_bytes) {
    const context_state *state = context_state_of(context);
    loan_show_use(state->pool, state->streamer, device_bytes);
}

spw_status open_streamer(object *context) {
    context_state *state = context_state_of(context);
    if (state->streamer)
        return SPW_OK;
    const foreign_context foreign = {&opencl_backend, context->handle, context->devices.handles[0],
                                     driver_entry};
    const streamer_owner owner = {context, state->pool->record, buffer_of, show_use};
    uint64_t budget = state->pool->budget;
    return streamer_create(&foreign, budget == UINT64_MAX ? 0 : budget, owner, &state->streamer);
}

void close_streamer(object *context) {
    context_state *state = context_state_of(context);
    if (!state->streamer)
        return;
    prepare_to_wait();
    streamer_destroy(state->streamer);
    state->streamer = NULL;
}

/* ---- Into the streamer */

static cl_int write_piece(void *root, span bytes, char *piece) {
    return code_of_failure(streamer_write(streamer_of(root), root, bytes, piece));
}

static spw_status check_move(cl_int code) {
    return code == CL_SUCCESS ? SPW_OK
                              : fail(SPW_ERROR_DEVICE, "moving one of its buffers gave %s",
                                     opencl_error_name(code, "an error"));
}

static spw_status detach(object *root, bool keeps_contents) {
    return loan_detach(pool_for(root), streamer_of(root), root, keeps_contents);
}

/* A buffer that has a pinned copy already lends that to the engine, so that kernels which stream
 * and kernels which do not can take turns on it without any copy on the host. */
spw_status hand_over(object *root) {
    allocation *state = allocation_of(root);
    void *pinned = NULL;
    bool has_host_memory = uses_host_pointer(root) || state->host;
    spw_status status = has_host_memory ? check_move(settle_on_host(root, &pinned)) : SPW_OK;
    if (!status)
        status = streamer_attach(streamer_of(root), root, state->record, pinned);
    if (status)
        return status;
    pool_for(root)->streamed_buffers++;
    if (state->device && state->has_contents)
        status = check_move(read_in_pieces(root, state->device, write_piece, root));
    if (status) {
        (void)detach(root, false);
        return status;
    }
    if (state->location == LOCATION_DEVICE && state->has_contents)
        count_as_spilled(root);
    leave_device(root, LOCATION_HOST);
    return SPW_OK;
}

/* ---- Out of the streamer */

static cl_int read_piece(void *root, span bytes, char *piece) {
    return code_of_failure(streamer_read(streamer_of(root), root, bytes, piece));
}

cl_int take_back(object *root) {
    allocation *state = allocation_of(root);
    cl_int code = CL_SUCCESS;
    if (uses_host_pointer(root)) {
        code = code_of_failure(keep_mapped_bytes(root));
        if (code == CL_SUCCESS)
            code = read_piece(root, span_at(0, root->memory.bytes), root->memory.host_pointer);
    } else if (!state->streamed.is_wrapped) {
        code = fill_on_host(root, read_piece, root);
    }
    /* The queues have only had markers for it, which no move needs to wait for. */
    state->used.queue_bits = 0;
    return code ? code : code_of_failure(detach(root, true));
}

void drop_streamed(object *root) {
    prepare_to_wait();
    (void)detach(root, false);
}

/* Choosing the commands that a streamer serves, and handing them over. */
#include "interpose/spill/streaming.h"

#include "base/system.h"

/* Programs for such devices look at their own memory after any wait, without mapping it. */
static bool shares_host_memory(const object *root) {
    return uses_host_pointer(root) && device_state_for(root)->is_unified &&
           !allocation_of(root)->is_oversized;
}

bool prefers_streamer(const object *root) {
    device_pool *pool = pool_for(root);
    return allocation_of(root)->is_oversized ||
           (!pool_could_hold(pool, root->memory.bytes) && !shares_host_memory(root) &&
            !pool_check_streaming(pool));
}

/* A launch needs all of its buffers on the device. Other commands are served wherever a buffer is,
 * so they need room only for one that has no place yet. */
static bool lacks_room(const submission *call) {
    device_pool *pool = NULL;
    uint64_t bytes = 0;
    for (const memory_use *use = call->uses; use < call->uses + call->count; use++) {
        const object *root = root_of(use);
        if (!root)
            continue;
        const allocation *state = allocation_of(root);
        if (is_streamed(root) || state->is_oversized)
            return true;
        pool = pool_for(root);
        if (!state->is_counted &&
            (call->kernel || state->location != LOCATION_HOST || uses_host_pointer(root)))
            bytes += root->memory.bytes;
    }
    return bytes && !pool_could_hold(pool, bytes);
}

static spw_status check_buffer(const object *memory, const object *context) {
    const object *root = memory->memory.root;
    if (memory->kind == SVM)
        return fail(SPW_ERROR_ARGUMENT, "it uses shared virtual memory");
    if (memory->memory.type != KIND_BUFFER)
        return fail(SPW_ERROR_ARGUMENT, "it uses an image or a pipe");
    if (root->context != context)
        return fail(SPW_ERROR_ARGUMENT, "one of its buffers belongs to another context");
    if (ledger_immovable_reason(root))
        return fail(SPW_ERROR_ARGUMENT,
                    "one of its buffers is mapped, or is shared with an image, graphics or an "
                    "extension");
    if (shares_host_memory(root))
        return fail(SPW_ERROR_ARGUMENT, "one of its buffers has CL_MEM_USE_HOST_PTR, and this "
                                        "device works in the host's memory");
    return SPW_OK;
}

static spw_status check_objects(const submission *call, const object *queue) {
    if (!call->order.type)
        return fail(SPW_ERROR_ARGUMENT, "that kind of command cannot be recorded");
    if (!queue || !queue->context || queue->queue.device != queue->context->devices.handles[0])
        return fail(SPW_ERROR_ARGUMENT, "only the first device of a context streams");
    if (call->kernel && call->kernel->kernel.follows_pointers)
        return fail(SPW_ERROR_ARGUMENT, "it uses shared virtual memory");
    spw_status status = SPW_OK;
    for (const memory_use *use = call->uses; !status && use < call->uses + call->count; use++)
        status = is_live(use->memory)
                     ? check_buffer(use->memory, queue->context)
                     : fail(SPW_ERROR_ARGUMENT, "one of its buffers has been released");
    return status ? status : pool_check_streaming(context_state_of(queue->context)->pool);
}

/* If kernels that stream and kernels that do not took turns on buffers that fit, those buffers
 * would cross the bus at every turn. */
static spw_status check_whole_use(const submission *call, const device_pool *pool) {
    uint64_t bytes = 0;
    bool is_shared = false;
    for (const memory_use *use = call->uses; use < call->uses + call->count; use++) {
        const object *root = root_of(use);
        uint64_t tick = root ? allocation_of(root)->whole_tick : 0;
        bytes += root ? root->memory.bytes : 0;
        is_shared |= tick && queues_tick() - tick < WHOLE_USE_TICKS;
    }
    if (is_shared && bytes <= pool_limit(pool) && !find_oversized(call))
        return fail(SPW_ERROR_ARGUMENT,
                    "its buffers fit the device, and a kernel that runs whole uses them too");
    return SPW_OK;
}

static spw_status check_launch(const submission *call, object *context, spw_kernel **kernel) {
    if (call->kernel->context != context)
        return fail(SPW_ERROR_ARGUMENT, "its program is unknown, or belongs to another context");
    spw_status status = kernel_for_engine(call->kernel, kernel);
    if (!status)
        status = streamer_check_launch(
            streamer_of(context), call, *kernel,
            loan_possible(context_state_of(context)->pool, streamer_of(context)));
    kernel_record *record = kernel_state_of(call->kernel)->record;
    if (record)
        record->is_unproved = status != SPW_OK;
    return status ? status : check_whole_use(call, context_state_of(context)->pool);
}

/* ---- Serving */

/* A buffer without a driver object has had no command but markers. */
static bool can_hand_over(const object *root) {
    const allocation *state = allocation_of(root);
    return (!state->device && !state->host) || can_move_now(root);
}

static spw_status gather(const submission *call, const object *context) {
    for (const memory_use *use = call->uses; use < call->uses + call->count; use++) {
        object *root = use->memory->memory.root;
        if (!is_streamed(root) && !can_hand_over(root))
            return fail(SPW_ERROR_ARGUMENT, "another command still holds one of its buffers");
    }
    spw_status status = SPW_OK;
    for (const memory_use *use = call->uses; !status && use < call->uses + call->count; use++)
        if (!is_streamed(use->memory->memory.root))
            status = hand_over(use->memory->memory.root);
    if (!status && call->operation != OPERATION_TRANSFER &&
        loan_take(context_state_of(context)->pool, streamer_of(context)) < LEAST_LOAN)
        return fail(SPW_ERROR_DEVICE_MEMORY, "the device has no memory left for streaming");
    return status;
}

/* Sets `is_served` unless the command is refused, even if its work then fails. */
static spw_status run(submission *call, const object *context, spw_kernel *kernel) {
    if (call->operation == OPERATION_PLACE || is_empty_launch(call)) {
        call->is_served = true;
        return SPW_OK;
    }
    spw_status status = gather(call, context);
    if (status)
        return status;
    if (kernel)
        return streamer_launch(streamer_of(context), call, kernel, &call->is_served);
    call->is_served = true;
    return streamer_move(streamer_of(context), call);
}

/* The marker also has the driver check the queue and the events. */
static spw_status serve(submission *call, const object *context, spw_kernel *kernel, cl_int *code) {
    const command_order *order = &call->order;
    streamer *owner = streamer_of(context);
    /* A marker that is blocked would keep the queue's buffers from making room for the command. */
    if (!call->is_blocking && waits_for_user_event(call))
        return fail(SPW_ERROR_ARGUMENT, "it waits for a user event");
    cl_event marker;
    *code = enqueue_stand_in(call->queue, order->wait_count, order->waits, &marker);
    if (*code != CL_SUCCESS)
        return fail(SPW_ERROR_ARGUMENT, "the driver has refused its queue or its events");
    /* The clock is read only once the marker is queued. Otherwise a delay in queueing would shift
     * the command's profiled times later, even past the start of the next command. */
    served_command served = {.queued = system_seconds()};
    spw_status status =
        await_turn(call, marker)
            ? SPW_OK
            : fail(SPW_ERROR_ARGUMENT,
                   "it waits for a command that has failed, or may be waiting for the program");
    uint64_t last_launch = engine_last_launch(owner->engine);
    served.start = system_seconds();
    if (!status)
        status = run(call, context, kernel);
    served.end = system_seconds();
    if (engine_last_launch(owner->engine) > last_launch)
        served.launch = engine_last_launch(owner->engine);
    if (!status && order->event) {
        event_stand_for(marker, order->type, owner, &served);
        *(cl_event *)order->event = marker;
    } else {
        (void)driver.clReleaseEvent(marker);
    }
    *code = call->is_served ? code_of_failure(status) : CL_SUCCESS;
    return status;
}

const object *find_oversized(const submission *call) {
    for (const memory_use *use = call->uses; use < call->uses + call->count; use++)
        if (root_of(use) && allocation_of(root_of(use))->is_oversized)
            return root_of(use);
    return NULL;
}

/* The current message says why the command cannot be served. */
static cl_int refuse_oversized(const object *root) {
    device_record *record = pool_for(root)->record;
    set_message("a buffer of %s passes the device's largest allocation of %s, so it can only be "
                "streamed, but a command needed it whole: %s",
                sized(root->memory.bytes).text, sized(record->max_alloc_bytes).text,
                current_message());
    record_failure(record);
    return CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

/* An invalid command goes to the driver for the driver's own error, if the driver can have it. */
cl_int stream_command(submission *call) {
    if (!(call->lacks_room = lacks_room(call)))
        return CL_SUCCESS;
    object *queue = NULL;
    if (call->queue)
        (void)find_or_adopt(call->queue, QUEUE, &queue);
    spw_kernel *kernel = NULL;
    spw_status status = check_objects(call, queue);
    cl_int code = status ? CL_SUCCESS : validate_command(call);
    if (code != CL_SUCCESS && find_oversized(call))
        return code;
    if (code != CL_SUCCESS)
        status = fail(SPW_ERROR_ARGUMENT, "its groups do not divide its range");
    code = CL_SUCCESS;
    if (!status)
        status = open_streamer(queue->context);
    if (!status && call->kernel && !is_empty_launch(call))
        status = check_launch(call, queue->context, &kernel);
    if (!status)
        status = serve(call, queue->context, kernel, &code);
    if (status && !call->is_served && call->kernel)
        kernel_explain(call->kernel);
    return !code && !call->is_served && find_oversized(call)
               ? refuse_oversized(find_oversized(call))
               : code;
}

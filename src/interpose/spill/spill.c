/* The policy's hooks. A command that no streamer serves has its buffers put in place and kept
 * there. If the driver refuses the command for lack of memory, other buffers are evicted and it is
 * tried again. */
#include "interpose/spill/streaming.h"

static bool is_on_device(const object *root) {
    return allocation_of(root)->location == LOCATION_DEVICE;
}

/* Keeps other threads from evicting the command's buffers until it is concluded. */
static void mark_roots(submission *call) {
    static uint64_t commands;
    commands++;
    for (size_t i = 0; i < call->count; i++) {
        memory_use *use = &call->uses[i];
        if (!use->memory)
            continue;
        allocation *state = allocation_of(use->memory->memory.root);
        use->is_first = state->last_command != commands;
        state->last_command = commands;
        state->commands += use->is_first;
    }
}

bool can_move_now(const object *root) {
    const allocation *state = allocation_of(root);
    return !ledger_immovable_reason(root) && state->commands == 1 && queues_settle(state->used);
}

/* A transfer is served wherever the buffer is. A buffer that does not fit is used on the host. */
static cl_int put_in_place(const submission *call, object *root) {
    const allocation *state = allocation_of(root);
    cl_int code = is_streamed(root) ? take_back(root) : CL_SUCCESS;
    if (code != CL_SUCCESS)
        return code;
    bool worth_moving = call->kernel || call->wants_device || state->location == LOCATION_NOWHERE ||
                        uses_host_pointer(root);
    /* Moving out again would overwrite what the program has put into the mapping. */
    if (!worth_moving || has_mapped_host_pointer(root) || !can_move_now(root))
        return open_on_host(root);
    device_pool *pool = pool_for(root);
    code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    pool->is_swapping = true;
    pool_doubt_limit(pool);
    while (evict_for(pool, root->memory.bytes, state->used.tick) &&
           is_shortage(code = move_in(root)))
        learn_from_refusal(pool, pool->reserved_bytes, root->memory.bytes);
    pool->is_swapping = false;
    pool_set_levels(pool, pool->levels);
    return is_shortage(code) ? open_on_host(root) : code;
}

static bool is_absent(const memory_use *use) {
    return root_of(use) && !is_on_device(root_of(use));
}

/* For a command with a buffer that is not on the device. */
static cl_int serve_or_place(submission *call) {
    if (call->operation == OPERATION_TRANSFER &&
        forbids_host(call->uses->memory, call->uses->access) && !fills_staged_map(call))
        return CL_INVALID_OPERATION;
    prepare_to_wait();
    cl_int code = stream_command(call);
    for (size_t i = 0; code == CL_SUCCESS && !call->is_served && i < call->count; i++)
        if (is_absent(&call->uses[i]))
            code = put_in_place(call, root_of(&call->uses[i]));
    moves_release_spare();
    return code;
}

static cl_int prepare(submission *call) {
    if (!call->was_prepared)
        mark_roots(call);
    if (call->is_blocking)
        note_wait();
    bool must_move = false;
    for (size_t i = 0; i < call->count; i++)
        must_move |= is_absent(&call->uses[i]);
    kernel_state *kernel = call->kernel ? kernel_state_of(call->kernel) : NULL;
    if (kernel && !kernel->record)
        kernel->record = kernel_record_named(call->kernel->kernel.name);
    cl_int code =
        streamers_owe_failure() ? take_owed_code(object_as(call->queue, QUEUE)) : CL_SUCCESS;
    if (must_move && code == CL_SUCCESS)
        code = serve_or_place(call);
    call->began = queues_tick();
    if (code != CL_SUCCESS || call->is_served)
        return code;
    if (call->kernel)
        return refresh_arguments(call->kernel);
    for (size_t i = 0; code == CL_SUCCESS && i < call->count; i++) {
        const memory_use *use = &call->uses[i];
        void *handle;
        if (is_live(use->memory) && use->memory->is_proxy &&
            !(code = driver_object(use->memory, &handle)))
            memcpy(use->place, &handle, sizeof handle);
    }
    return code;
}

static device_pool *pool_of_command(const submission *call) {
    for (size_t i = 0; i < call->count; i++)
        if (root_of(&call->uses[i]))
            return pool_for(root_of(&call->uses[i]));
    return NULL;
}

/* False if no memory could be freed, so that another attempt would end the same way. */
static bool retry(submission *call) {
    if (!is_shortage(call->code))
        return false;
    prepare_to_wait();
    device_pool *pool = pool_of_command(call);
    if (!pool)
        return false;
    uint64_t held = pool->reserved_bytes + pool->draining_bytes;
    uint64_t limit = pool->found_limit;
    uint64_t demand = pool->loan; /* what the device would have had to hold to accept the command */
    for (const object *at = device_state_of(pool)->newest; at; at = allocation_of(at)->older)
        if (allocation_of(at)->is_committed || allocation_of(at)->commands)
            demand += at->memory.bytes;
    learn_from_refusal(pool, demand, 0);
    bool has_room = evict_for(pool, 0, 0);
    /* Of the command's own buffers the last go first: earlier ones likely have their memory. */
    for (size_t i = call->count; !has_room && i-- > 0 && !pool_has_room(pool, 0);) {
        object *root = root_of(&call->uses[i]);
        if (root && is_on_device(root) && can_move_now(root))
            (void)move_out(root);
    }
    moves_release_spare();
    if (pool->reserved_bytes < held)
        return true;
    pool->found_limit = limit;
    return false;
}

/* The report counts the bytes that pass between the host and the memory. */
static void note_host_access(const submission *call, const memory_use *use) {
    object *root = use->memory->memory.root;
    allocation *own = allocation_of(use->memory), *state = allocation_of(root);
    bool maps = call->operation == OPERATION_MAP;
    if (maps || call->operation == OPERATION_TRANSFER) {
        state->record->read_bytes += use->access & USE_READS ? use->volume : 0;
        state->record->written_bytes += use_may_write(call, use) ? use->volume : 0;
    }
    if (maps || (call->operation == OPERATION_UNMAP && own->own_maps > 0)) {
        own->own_maps = maps ? own->own_maps + 1 : own->own_maps - 1;
        state->maps = maps ? state->maps + 1 : state->maps - 1;
        ledger_note_immovable(root);
    }
}

static void note_success(const submission *call) {
    queue_usage used = queues_count_command(call);
    const kernel_record *kernel = call->kernel ? kernel_state_of(call->kernel)->record : NULL;
    for (size_t i = 0; i < call->count; i++) {
        const memory_use *use = &call->uses[i];
        if (!is_live(use->memory))
            continue;
        object *root = use->memory->memory.root;
        allocation_of(root)->is_committed = is_on_device(root);
        allocation_of(root)->host_is_current &= !use_may_write(call, use);
        if (!call->kernel)
            note_host_access(call, use);
        if (call->is_served && call->operation == OPERATION_PLACE)
            continue;
        if (call->is_served && !call->kernel && !allocation_of(root)->has_contents)
            count_as_spilled(root);
        if (use->is_first)
            ledger_note_use(root, used);
        if (use->is_first && kernel)
            ledger_note_kernel(root, kernel->name);
        if (kernel && kernel->is_unproved)
            allocation_of(root)->whole_tick = used.tick;
    }
}

/* A launch that fails for lack of room counts too, so that the summary tells why it was whole. */
static void count_launch(const submission *call) {
    kernel_record *record = call->kernel ? kernel_state_of(call->kernel)->record : NULL;
    if (!record || !call->queue || (call->code != CL_SUCCESS && !is_shortage(call->code)))
        return;
    record->launches++;
    record->streamed_launches += call->is_served;
    record->whole_launches += call->lacks_room && !call->is_served;
}

static void conclude(submission *call) {
    count_launch(call);
    if (call->code == CL_SUCCESS && call->queue) {
        note_success(call);
    } else if (is_shortage(call->code) && pool_of_command(call) && !find_oversized(call)) {
        uint64_t bytes = 0;
        for (size_t i = 0; i < call->count; i++)
            bytes += root_of(&call->uses[i]) ? root_of(&call->uses[i])->memory.bytes : 0;
        ledger_note_shortage(pool_of_command(call), bytes, site_from_depth());
    }
    for (size_t i = 0; i < call->count; i++)
        if (call->uses[i].is_first)
            allocation_of(call->uses[i].memory->memory.root)->commands--;
    for (size_t i = 0; call->holds_references && i < call->count; i++)
        object_release(call->uses[i].memory);
}

static bool added(object *self) {
    if (self->kind == QUEUE)
        queue_added(self);
    if (self->kind == KERNEL)
        kernel_added(self);
    return !is_memory(self) || enter_immovable(self);
}

static void ended(object *self) {
    if (self->kind == QUEUE)
        queue_ended(self);
    if (self->kind == KERNEL)
        kernel_ended(self);
    if (self->kind == PROGRAM)
        program_ended(self);
    if (self->kind == CONTEXT)
        close_streamer(self);
    if (!is_memory(self))
        return;
    if (is_streamed(self))
        drop_streamed(self);
    if (self->is_proxy) {
        drop_staged_maps(self);
        arm_destructors(self);
        release_driver_objects(self);
    }
    ledger_remove(self);
}

typedef union spill_state {
    context_state context;
    queue_state queue;
    allocation memory;
    kernel_state kernel;
    program_state program;
    event_state event;
} spill_state;

const policy spill_policy = {.state_bytes = sizeof(spill_state),
                             .ignores = {[EVENT] = true, [SAMPLER] = true},
                             .adopts_unknown = true,
                             .added = added,
                             .ended = ended,
                             .resolve = driver_object,
                             .prepare = prepare,
                             .retry = retry,
                             .conclude = conclude};

void spill_install(cl_icd_dispatch *table) {
    spill_devices(table);
    spill_events(table);
    spill_maps(table);
    spill_programs(table);
    spill_creation(table);
    spill_views(table);
    spill_proxies(table);
    spill_extensions(table);
}

/* The policy's hooks. Before a command its buffers are put in place and kept there. If the driver
 * refuses the command for lack of memory, other buffers are evicted and it is tried again. */
#include "interpose/spill/spill.h"

/* Another thread may release an object while a command on it blocks. */
static bool is_live(const object *memory) {
    return memory && !memory->has_ended && !memory->memory.root->has_ended;
}

/* The root behind a use, if it is live. Each root comes back for only one of a command's uses. */
static object *root_of(const memory_use *use) {
    return use->is_first && !use->memory->memory.root->has_ended ? use->memory->memory.root : NULL;
}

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

static bool can_move_now(const object *root) {
    const allocation *state = allocation_of(root);
    return !ledger_immovable_reason(root) && state->commands == 1 && queues_settle(state->used);
}

/* A transfer is served wherever the buffer is. A buffer that does not fit is used on the host. */
static cl_int put_in_place(const submission *call, object *root) {
    const allocation *state = allocation_of(root);
    bool worth_moving = call->kernel || call->wants_device || state->location == LOCATION_NOWHERE ||
                        uses_host_pointer(root);
    if (!worth_moving || !can_move_now(root))
        return open_on_host(root);
    device_pool *pool = pool_for(root);
    cl_int code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    pool->is_swapping = true;
    pool_doubt_limit(pool);
    while (evict_for(pool, root->memory.bytes, state->used.tick) &&
           is_shortage(code = move_in(root)))
        learn_from_refusal(pool, pool->reserved_bytes, root->memory.bytes);
    pool->is_swapping = false;
    pool_set_levels(pool, pool->record->now);
    return is_shortage(code) ? open_on_host(root) : code;
}

static bool is_absent(const memory_use *use) {
    return root_of(use) && !is_on_device(root_of(use));
}

static cl_int prepare(submission *call) {
    if (!call->was_prepared)
        mark_roots(call);
    bool must_move = false;
    for (size_t i = 0; i < call->count; i++)
        must_move |= is_absent(&call->uses[i]);
    cl_int code = CL_SUCCESS;
    if (must_move) {
        prepare_to_wait();
        for (size_t i = 0; code == CL_SUCCESS && i < call->count; i++)
            if (is_absent(&call->uses[i]))
                code = put_in_place(call, root_of(&call->uses[i]));
        moves_release_spare();
    }
    call->began = queues_tick();
    if (call->kernel)
        return code ? code : refresh_arguments(call->kernel);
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
    uint64_t demand = 0; /* what the device would have had to hold to accept the command */
    for (const object *at = pool->newest; at; at = allocation_of(at)->older)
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
    record_id *kernel_name = call->kernel ? (void *)call->kernel->state : NULL;
    if (kernel_name && !*kernel_name)
        *kernel_name = journal_text(call->kernel->kernel.name);
    for (size_t i = 0; i < call->count; i++) {
        const memory_use *use = &call->uses[i];
        if (!is_live(use->memory))
            continue;
        object *root = use->memory->memory.root;
        allocation_of(root)->is_committed = is_on_device(root);
        allocation_of(root)->host_is_current &= !use_may_write(call, use);
        if (!call->kernel)
            note_host_access(call, use);
        if (use->is_first)
            ledger_note_use(root, used);
        if (use->is_first && kernel_name && *kernel_name)
            ledger_note_kernel(root, *kernel_name);
    }
}

static void conclude(submission *call) {
    if (call->code == CL_SUCCESS && call->queue) {
        note_success(call);
    } else if (is_shortage(call->code) && pool_of_command(call)) {
        uint64_t bytes = 0;
        for (size_t i = 0; i < call->count; i++)
            bytes += root_of(&call->uses[i]) ? root_of(&call->uses[i])->memory.bytes : 0;
        ledger_note_shortage(pool_of_command(call), bytes, site_from_depth());
    }
    for (size_t i = 0; i < call->count; i++)
        if (call->uses[i].is_first)
            allocation_of(call->uses[i].memory->memory.root)->commands--;
}

static bool added(object *self) {
    if (self->kind == QUEUE)
        queue_added(self);
    return !is_memory(self) || enter_immovable(self);
}

static void ended(object *self) {
    if (self->kind == QUEUE)
        queue_ended(self);
    if (!is_memory(self))
        return;
    if (self->is_proxy) {
        arm_destructors(self);
        release_driver_objects(self);
    }
    ledger_remove(self);
}

typedef union spill_state {
    context_state context;
    queue_state queue;
    allocation memory;
    record_id kernel_name;
} spill_state;

const policy spill_policy = {.state_bytes = sizeof(spill_state),
                             .ignores = {[PROGRAM] = true, [EVENT] = true, [SAMPLER] = true},
                             .adopts_unknown = true,
                             .added = added,
                             .ended = ended,
                             .resolve = driver_object,
                             .prepare = prepare,
                             .retry = retry,
                             .conclude = conclude};

void spill_install(cl_icd_dispatch *table) {
    spill_devices(table);
    spill_queues(table);
    spill_creation(table);
    spill_proxies(table);
    spill_extensions(table);
}

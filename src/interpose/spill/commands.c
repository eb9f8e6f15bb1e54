#include "interpose/spill/commands.h"

#include "interpose/sites.h"
#include "interpose/spill/moves.h"
#include "interpose/spill/room.h"

/* Another thread may release an object while a command on it blocks. */
static bool is_live(const use *item) {
    return item->what && item->what->record;
}

/* The storage behind a use, once for each command. */
static allocation *root_of(const use *item) {
    return item->is_first && item->what->root->record ? item->what->root : NULL;
}

static void take_hold(command *self) {
    static uint64_t visits;
    visits++;
    for (use *item = self->uses; item < self->uses + self->count; item++) {
        if (!item->what)
            item->what = ledger_find(item->handle);
        item->object = item->handle;
        if (!item->what)
            continue;
        ledger_hold(item->what);
        storage *state = &item->what->root->storage;
        item->is_first = state->visit != visits;
        state->visit = visits;
        state->commands += item->is_first;
    }
}

static void let_go(command *self) {
    for (use *item = self->uses; item < self->uses + self->count; item++) {
        if (!item->what)
            continue;
        item->what->root->storage.commands -= item->is_first;
        ledger_let_go(item->what);
    }
}

static bool all_on_device(const command *self) {
    for (size_t i = 0; i < self->count; i++) {
        const allocation *root = root_of(&self->uses[i]);
        if (root && root->storage.location != LOCATION_DEVICE)
            return false;
    }
    return true;
}

static bool can_move_now(const allocation *root) {
    return !ledger_anchor(root) && root->storage.commands == 1 && queues_settle(root->storage.used);
}

static cl_int bring_in(allocation *root) {
    pool *memory = pool_for(root);
    pool_doubt_limit(memory);
    while (make_room(memory, root->bytes, root->storage.used.tick)) {
        cl_int code = move_in(root);
        if (!is_shortage(code))
            return code;
        learn_from_refusal(memory, memory->reserved_bytes, root->bytes);
    }
    return CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

static cl_int put_in_place(const command *self, allocation *root) {
    bool worth_moving =
        self->wants_device || root->storage.location == LOCATION_NOWHERE || is_lent(root);
    if (worth_moving && can_move_now(root)) {
        pool_begin_swap(pool_for(root));
        cl_int code = bring_in(root);
        pool_end_swap(pool_for(root));
        if (!is_shortage(code))
            return code;
    }
    return open_on_host(root);
}

static cl_int put_all_in_place(const command *self) {
    prepare_to_wait();
    cl_int code = CL_SUCCESS;
    for (size_t i = 0; code == CL_SUCCESS && i < self->count; i++) {
        allocation *root = root_of(&self->uses[i]);
        if (root && root->storage.location != LOCATION_DEVICE)
            code = put_in_place(self, root);
    }
    moves_release_spare();
    return code;
}

static cl_int get_ready(command *self) {
    cl_int code = all_on_device(self) ? CL_SUCCESS : put_all_in_place(self);
    for (use *item = self->uses; code == CL_SUCCESS && item < self->uses + self->count; item++)
        if (is_live(item))
            code = driver_object(item->what, &item->object);
    self->began = queues_tick();
    return code == CL_SUCCESS && self->prepare ? self->prepare(self) : code;
}

static pool *pool_of_command(const command *self) {
    for (size_t i = 0; i < self->count; i++)
        if (root_of(&self->uses[i]))
            return pool_for(root_of(&self->uses[i]));
    return NULL;
}

/* What the device would have had to hold for the command to be accepted. */
static uint64_t demand_on(const pool *memory) {
    uint64_t bytes = 0;
    for (const allocation *at = memory->newest; at; at = at->storage.older)
        bytes += at->storage.committed || at->storage.commands ? at->bytes : 0;
    return bytes;
}

/* The last ones first: those before them are the likelier to have their memory already. */
static void move_own_overflow_out(const command *self, pool *memory) {
    for (size_t i = self->count; i-- > 0 && !pool_has_room(memory, 0);) {
        allocation *root = root_of(&self->uses[i]);
        if (root && root->storage.location == LOCATION_DEVICE && can_move_now(root))
            (void)move_out(root);
    }
}

/* False if nothing could be freed, so that another attempt would end the same way. */
static bool relieve(const command *self) {
    prepare_to_wait();
    pool *memory = pool_of_command(self);
    if (!memory)
        return false;
    uint64_t held = memory->reserved_bytes + memory->draining_bytes;
    uint64_t limit = memory->found_limit;
    learn_from_refusal(memory, demand_on(memory), 0);
    if (!make_room(memory, 0, 0))
        move_own_overflow_out(self, memory);
    moves_release_spare();
    if (memory->reserved_bytes < held)
        return true;
    memory->found_limit = limit;
    return false;
}

static void note_use(const command *self, const use *item, usage used) {
    allocation *root = item->what->root;
    storage *state = &root->storage;
    state->committed = state->location == LOCATION_DEVICE;
    state->host_is_current &= item->only_reads;
    root->record->written_bytes += item->written_bytes;
    root->record->read_bytes += item->read_bytes;
    if (item->maps > 0 || (item->maps < 0 && item->what->maps > 0)) {
        item->what->maps += (unsigned)item->maps;
        state->maps += (unsigned)item->maps;
        ledger_note_anchor(root);
    }
    if (item->is_first)
        ledger_note_use(root, used);
    if (item->is_first && self->kernel_name)
        ledger_note_kernel(root, self->kernel_name);
}

static void note_success(command *self) {
    if (self->queue) {
        usage used = queues_count_command(self->queue, self->began, self->blocking);
        for (size_t i = 0; i < self->count; i++)
            if (is_live(&self->uses[i]))
                note_use(self, &self->uses[i], used);
    }
    if (self->succeeded)
        self->succeeded(self);
}

static void note_shortage(const command *self) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->count; i++)
        bytes += root_of(&self->uses[i]) ? root_of(&self->uses[i])->bytes : 0;
    if (pool_of_command(self))
        ledger_note_shortage(pool_of_command(self), bytes, site_here());
}

bool command_attempt(command *self) {
    lock();
    bool is_first = self->attempts++ == 0;
    if (is_first)
        take_hold(self);
    bool again = is_first || (is_shortage(self->code) && relieve(self));
    if (again) {
        self->code = get_ready(self);
        again = self->code == CL_SUCCESS;
    } else if (self->code == CL_SUCCESS) {
        note_success(self);
    }
    if (!again && is_shortage(self->code))
        note_shortage(self);
    if (!again)
        let_go(self);
    unlock();
    return again;
}

void command_anchor_for_extension(command *self) {
    for (size_t i = 0; i < self->count; i++) {
        allocation *root = root_of(&self->uses[i]);
        if (root && !root->storage.pin) {
            root->storage.pin = PIN_EXTENSION;
            ledger_set_place(root, root->storage.location);
            ledger_note_anchor(root);
        }
    }
}

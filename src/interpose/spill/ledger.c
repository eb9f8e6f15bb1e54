/* Keeping the allocations' records and the pools' levels up to date. */
#include "interpose/spill/ledger.h"

static bool attach(object *self) {
    allocation *state = allocation_of(self);
    state->is_attached = state->is_attached || (self->context && context_attach(self->context));
    return state->is_attached;
}

cl_int allocation_create(object_kind kind, cl_context context, uint64_t bytes, object **made) {
    object *owner;
    cl_int code = find_or_adopt(context, CONTEXT, &owner);
    if (code != CL_SUCCESS)
        return code;
    object *self = object_create(kind, owner);
    if (self && attach(self)) {
        self->memory.bytes = bytes;
        *made = self;
        return CL_SUCCESS;
    }
    if (self)
        object_release(self);
    return CL_OUT_OF_HOST_MEMORY;
}

bool allocation_publish(object *self, void *handle) {
    allocation *state = allocation_of(self);
    self->is_proxy = !handle;
    memcpy(&state->dispatch, self->context->handle, sizeof state->dispatch);
    return object_publish(self, handle ? handle : &state->dispatch);
}

static void enter_view(object *self) {
    allocation *view = allocation_of(self), *root = allocation_of(self->memory.root);
    view->record = root->record;
    view->next_view = root->first_view;
    if (root->first_view)
        allocation_of(root->first_view)->previous_view = self;
    root->first_view = self;
    root->immovable_views += !self->is_proxy;
    ledger_note_immovable(self->memory.root);
}

static void remove_view(object *self) {
    allocation *view = allocation_of(self), *root = allocation_of(self->memory.root);
    if (view->previous_view)
        allocation_of(view->previous_view)->next_view = view->next_view;
    else
        root->first_view = view->next_view;
    if (view->next_view)
        allocation_of(view->next_view)->previous_view = view->previous_view;
    root->immovable_views -= !self->is_proxy;
    root->maps -= view->own_maps;
    ledger_note_immovable(self->memory.root);
}

bool ledger_enter(object *self) {
    if (!attach(self))
        return false;
    if (self->parent) {
        enter_view(self);
        return true;
    }
    if (!(allocation_of(self)->record = record_allocation(pool_for(self), self)))
        return false;
    ledger_note_immovable(self);
    return true;
}

/* The record keeps the last location, which the report shows. */
static void remove_root(object *self) {
    device_pool *pool = pool_for(self);
    const allocation *state = allocation_of(self);
    allocation_record *entry = state->record;
    uint8_t last_location = entry->location;
    if (state->location == LOCATION_DEVICE && !queues_known_idle(state->used))
        pool->draining_bytes += self->memory.bytes;
    ledger_set_location(self, LOCATION_NOWHERE);
    entry->location = last_location;
    record_release(pool, entry, self->memory.bytes);
}

void ledger_remove(object *self) {
    allocation *state = allocation_of(self);
    if (state->record && self->parent)
        remove_view(self);
    else if (state->record)
        remove_root(self);
    state->record = NULL;
    if (state->is_attached)
        context_detach(self->context);
}

static void unlink_use(device_pool *pool, const allocation *state) {
    if (state->newer)
        allocation_of(state->newer)->older = state->older;
    else
        device_state_of(pool)->newest = state->older;
    if (state->older)
        allocation_of(state->older)->newer = state->newer;
    else
        device_state_of(pool)->oldest = state->newer;
}

static void link_as_newest(device_pool *pool, object *root) {
    allocation_of(root)->newer = NULL;
    allocation_of(root)->older = device_state_of(pool)->newest;
    if (device_state_of(pool)->newest)
        allocation_of(device_state_of(pool)->newest)->newer = root;
    else
        device_state_of(pool)->oldest = root;
    device_state_of(pool)->newest = root;
}

/* Some drivers provide a buffer's memory only at its first use, so until then none is reported. */
void ledger_set_location(object *root, location where) {
    device_pool *pool = pool_for(root);
    allocation *state = allocation_of(root);
    uint64_t bytes = root->memory.bytes;
    if (state->location == LOCATION_DEVICE) {
        unlink_use(pool, state);
        pool->reserved_bytes -= bytes;
    }
    if (where == LOCATION_DEVICE) {
        link_as_newest(pool, root);
        pool->reserved_bytes += bytes;
    }
    memory_levels levels = pool->levels;
    levels.device -= state->is_counted ? bytes : 0;
    levels.host -= state->location == LOCATION_HOST ? bytes : 0;
    state->location = where;
    state->is_counted = where == LOCATION_DEVICE && (state->has_contents || state->immovable);
    levels.device += state->is_counted ? bytes : 0;
    levels.host += where == LOCATION_HOST ? bytes : 0;
    bool is_unused = where == LOCATION_DEVICE && !state->is_counted;
    state->record->location = (uint8_t)(is_unused ? LOCATION_NOWHERE : where);
    pool_set_levels(pool, levels);
}

/* A buffer that was used on a queue that cannot be followed is never known to be idle, so it is
 * immovable. */
void ledger_note_use(object *root, queue_usage used) {
    allocation *state = allocation_of(root);
    history_note_use(&state->history, used.tick);
    state->used.tick = used.tick;
    state->used.queue_bits |= used.queue_bits;
    if (!used.queue_bits)
        state->immovable = IMMOVABLE_IN_USE;
    state->has_contents = true;
    if (state->location == LOCATION_DEVICE && !state->is_counted) {
        ledger_set_location(root, LOCATION_DEVICE);
    } else if (state->location == LOCATION_DEVICE && state->newer) {
        unlink_use(pool_for(root), state);
        link_as_newest(pool_for(root), root);
    }
}

void ledger_note_kernel(object *root, record_id name) {
    const allocation *state = allocation_of(root);
    record_launch(state->record, name, state->location == LOCATION_HOST && !state->streamed.array);
}

void count_as_spilled(const object *root) {
    allocation_of(root)->record->spilled_bytes += root->memory.bytes;
    pool_for(root)->record->spilled_bytes += root->memory.bytes;
}

immovable_reason ledger_immovable_reason(const object *root) {
    const allocation *state = allocation_of(root);
    if (state->immovable)
        return state->immovable;
    if (state->immovable_views)
        return IMMOVABLE_IMAGE;
    return state->maps ? IMMOVABLE_MAPPED : MOVABLE;
}

/* A root ends before its views if the program released them all through an extension. */
void ledger_note_immovable(object *root) {
    if (!root->has_ended)
        allocation_of(root)->record->immovable = (uint8_t)ledger_immovable_reason(root);
}

void ledger_note_shortage(device_pool *full, uint64_t bytes, record_id site) {
    shortage found = {bytes, full->reserved_bytes - full->loan, .site = site};
    for (const object *at = device_state_of(full)->newest; at; at = allocation_of(at)->older) {
        immovable_reason reason = ledger_immovable_reason(at);
        shortage_add_holder(&found, (holder){allocation_of(at)->record, at->memory.bytes,
                                             reason ? reason : IMMOVABLE_IN_USE});
    }
    record_shortage(full, &found);
}

bool ledger_admits(const object *root) {
    device_pool *pool = pool_for(root);
    uint64_t on_device = min_u64(pool_limit(pool), pool->record->global_bytes);
    if (!spill_settings.host_bytes || add_or_max(pool->levels.requested, root->memory.bytes) <=
                                          add_or_max(on_device, spill_settings.host_bytes))
        return true;
    shortage found = {root->memory.bytes, pool->levels.requested, root->site, .is_on_host = true};
    size_t cursor = 0;
    for (const object *at; (at = objects_next(&cursor)) != NULL;)
        if (is_memory(at) && !at->parent && allocation_of(at)->record && pool_for(at) == pool)
            shortage_add_holder(
                &found, (holder){allocation_of(at)->record, at->memory.bytes, IMMOVABLE_IN_USE});
    record_shortage(pool, &found);
    return false;
}

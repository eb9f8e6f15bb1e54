#include "interpose/spill/ledger.h"

#include <stdlib.h>

#include "base/sizes.h"
#include "interpose/handles.h"
#include "interpose/journal.h"

/* Beyond this many, a program that allocates in a loop no longer grows its journal. */
enum {
    SEPARATE_RECORDS = 100000
};

static handles allocations;
static handles released_by_site;
static size_t record_count;

static const void *site_key(record_id site) {
    return (const void *)((uintptr_t)site + 1); // NOLINT(performance-no-int-to-ptr)
}

typedef struct spare_records {
    allocation_record **items;
    size_t count, capacity;
} spare_records;

static void keep_for_reuse(allocation_record *entry) {
    spare_records *spares = handles_find(&released_by_site, site_key(entry->site));
    if (!spares) {
        spares = calloc(1, sizeof *spares);
        if (!spares || !handles_put(&released_by_site, site_key(entry->site), spares)) {
            free(spares);
            return;
        }
    }
    void *items = room_for_one(spares->items, spares->count, &spares->capacity, sizeof(void *));
    if (!items)
        return;
    spares->items = items;
    spares->items[spares->count++] = entry;
}

static allocation_record *obtain_record(record_id site) {
    spare_records *spares = handles_find(&released_by_site, site_key(site));
    if (spares && spares->count)
        return spares->items[--spares->count];
    record_count++;
    return journal_add(RECORD_ALLOCATION, sizeof(allocation_record));
}

allocation *ledger_find(const void *handle) {
    return handles_find(&allocations, handle);
}

cl_int ledger_draft(cl_context context, uint64_t bytes, allocation **self) {
    allocation *draft = malloc(sizeof *draft);
    if (!draft)
        return CL_OUT_OF_HOST_MEMORY;
    *draft = (allocation){.references = 1, .holders = 1, .bytes = bytes, .root = draft};
    draft->storage.generation = 1;
    cl_int code = realm_acquire(context, &draft->realm);
    if (code != CL_SUCCESS) {
        free(draft);
        return code;
    }
    memcpy(&draft->dispatch, context, sizeof draft->dispatch);
    *self = draft;
    return CL_SUCCESS;
}

static cl_int publish(allocation *self, void *handle) {
    handle = handle ? handle : self;
    if (!handles_put(&allocations, handle, self))
        return CL_OUT_OF_HOST_MEMORY;
    self->handle = handle;
    return CL_SUCCESS;
}

cl_int ledger_enter(allocation *self, void *handle, allocation_kind kind, record_id site) {
    cl_int code = publish(self, handle);
    allocation_record *entry = code ? NULL : obtain_record(site);
    if (!entry)
        return CL_OUT_OF_HOST_MEMORY;
    pool *memory = pool_for(self);
    entry->device = memory->record->head.id;
    entry->site = site;
    entry->kind = (uint8_t)kind;
    entry->pin = (uint8_t)self->storage.pin;
    entry->released = false;
    entry->bytes = max_u64(entry->bytes, self->bytes);
    entry->count++;
    self->record = entry;
    memory_levels levels = memory->record->now;
    levels.requested += self->bytes;
    pool_set_levels(memory, levels);
    return CL_SUCCESS;
}

cl_int ledger_enter_view(allocation *self, void *handle, allocation *parent) {
    cl_int code = publish(self, handle);
    if (code != CL_SUCCESS)
        return code;
    allocation *root = parent->root;
    self->parent = parent;
    self->root = root;
    self->record = root->record;
    self->next_view = root->first_view;
    if (root->first_view)
        root->first_view->previous_view = self;
    root->first_view = self;
    parent->references++;
    ledger_hold(root);
    return CL_SUCCESS;
}

static void strike_view(allocation *self) {
    *(self->previous_view ? &self->previous_view->next_view : &self->root->first_view) =
        self->next_view;
    if (self->next_view)
        self->next_view->previous_view = self->previous_view;
}

static void strike_root(allocation *self) {
    pool *memory = pool_for(self);
    allocation_record *entry = self->record;
    uint8_t last_place = entry->location;
    if (self->storage.location == LOCATION_DEVICE && !queues_known_idle(self->storage.used))
        memory->draining_bytes += self->bytes;
    ledger_set_place(self, LOCATION_NOWHERE);
    memory_levels levels = memory->record->now;
    levels.requested -= self->bytes;
    pool_set_levels(memory, levels);
    entry->location = last_place;
    entry->released = true;
    if (record_count > SEPARATE_RECORDS)
        keep_for_reuse(entry);
}

void ledger_strike(allocation *self) {
    if (self->handle)
        handles_remove(&allocations, self->handle);
    if (self->parent)
        strike_view(self);
    else if (self->record)
        strike_root(self);
    realm_release(self->realm);
    self->record = NULL;
    self->realm = NULL;
    ledger_let_go(self);
}

void ledger_hold(allocation *self) {
    self->holders++;
}

void ledger_let_go(allocation *self) {
    if (--self->holders > 0)
        return;
    if (self->root != self)
        ledger_let_go(self->root);
    free(self);
}

static void unlink_use(pool *memory, allocation *root) {
    storage *links = &root->storage;
    *(links->newer ? &links->newer->storage.older : &memory->newest) = links->older;
    *(links->older ? &links->older->storage.newer : &memory->oldest) = links->newer;
}

static void link_as_newest(pool *memory, allocation *root) {
    root->storage.newer = NULL;
    root->storage.older = memory->newest;
    *(memory->newest ? &memory->newest->storage.newer : &memory->oldest) = root;
    memory->newest = root;
}

/* Some drivers provide memory only at its first use, so until then none is reported. */
void ledger_set_place(allocation *root, location where) {
    pool *memory = pool_for(root);
    storage *state = &root->storage;
    if (state->location == LOCATION_DEVICE) {
        unlink_use(memory, root);
        memory->reserved_bytes -= root->bytes;
    }
    if (where == LOCATION_DEVICE) {
        link_as_newest(memory, root);
        memory->reserved_bytes += root->bytes;
    }
    memory_levels levels = memory->record->now;
    levels.device -= state->is_counted ? root->bytes : 0;
    levels.host -= state->location == LOCATION_HOST ? root->bytes : 0;
    state->location = where;
    state->is_counted = where == LOCATION_DEVICE && (state->has_contents || state->pin);
    levels.device += state->is_counted ? root->bytes : 0;
    levels.host += where == LOCATION_HOST ? root->bytes : 0;
    bool is_unused = where == LOCATION_DEVICE && !state->is_counted;
    root->record->location = (uint8_t)(is_unused ? LOCATION_NOWHERE : where);
    pool_set_levels(memory, levels);
}

/* A run of commands on one buffer is remembered as one use. */
void ledger_note_use(allocation *root, usage used) {
    storage *state = &root->storage;
    if (used.tick > state->used.tick + 1)
        memmove(state->use_ticks + 1, state->use_ticks, sizeof state->use_ticks - sizeof(uint64_t));
    state->use_ticks[0] = state->used.tick = used.tick;
    state->used.queue_bits |= used.queue_bits;
    if (!used.queue_bits)
        state->pin = PIN_IN_USE;
    state->has_contents = true;
    if (state->location == LOCATION_DEVICE && !state->is_counted) {
        ledger_set_place(root, LOCATION_DEVICE);
    } else if (state->location == LOCATION_DEVICE && state->newer) {
        unlink_use(pool_for(root), root);
        link_as_newest(pool_for(root), root);
    }
}

void ledger_note_kernel(allocation *root, record_id name) {
    allocation_record *entry = root->record;
    entry->launches++;
    entry->host_launches += root->storage.location == LOCATION_HOST;
    size_t at = 0;
    while (at < LISTED_KERNELS && entry->kernels[at] && entry->kernels[at] != name)
        at++;
    if (at < LISTED_KERNELS)
        entry->kernels[at] = name;
    else
        entry->more_kernels = true;
}

pin_reason ledger_anchor(const allocation *root) {
    if (root->storage.pin)
        return root->storage.pin;
    if (root->storage.fixed_views)
        return PIN_IMAGE;
    return root->storage.maps ? PIN_MAPPED : PIN_NONE;
}

void ledger_note_anchor(allocation *root) {
    root->record->pin = (uint8_t)ledger_anchor(root);
}

static void rank_by_size(const allocation *largest[LISTED_HOLDERS], const allocation *entrant) {
    for (size_t i = 0; entrant && i < LISTED_HOLDERS; i++) {
        if (!largest[i] || largest[i]->bytes < entrant->bytes) {
            const allocation *displaced = largest[i];
            largest[i] = entrant;
            entrant = displaced;
        }
    }
}

/* Only the latest is kept: a program may probe for its limit many times before the fatal one. */
void ledger_note_shortage(pool *full, uint64_t bytes, record_id site) {
    if (!full->shortage)
        full->shortage = journal_add(RECORD_SHORTAGE, sizeof *full->shortage);
    if (!full->shortage)
        return;
    shortage_record entry = {.head = full->shortage->head,
                             .device = full->record->head.id,
                             .site = site,
                             .needed_bytes = bytes,
                             .held_bytes = full->reserved_bytes,
                             .times = full->shortage->times + 1};
    const allocation *largest[LISTED_HOLDERS] = {0};
    for (const allocation *at = full->newest; at; at = at->storage.older)
        rank_by_size(largest, at);
    for (size_t i = 0; i < LISTED_HOLDERS && largest[i]; i++) {
        pin_reason reason = ledger_anchor(largest[i]);
        entry.holders[i] =
            (struct shortage_holder){largest[i]->record->head.id, reason ? reason : PIN_IN_USE};
    }
    *full->shortage = entry;
}

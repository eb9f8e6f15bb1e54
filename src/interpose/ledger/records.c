/* The records of allocations and shortages, and the history of an allocation's uses. */
#include "interpose/journal.h"
#include "interpose/ledger/pool.h"

/* ---- Allocations */

/* Beyond this many records, a site reuses those of its released allocations, so that a program
 * that allocates in a loop does not grow its journal for ever. */
enum {
    SEPARATE_RECORDS = 100000
};

static handles released_by_site;
static size_t record_count;

static const void *site_key(record_id site) {
    return as_pointer((uintptr_t)site + 1);
}

typedef struct spare_records {
    allocation_record **items;
    size_t count, capacity;
} spare_records;

allocation_record *record_allocation(device_pool *pool, const object *root) {
    spare_records *spares = handles_find(&released_by_site, site_key(root->site));
    bool reuses = spares && spares->count;
    record_count += !reuses;
    allocation_record *entry =
        reuses ? spares->items[--spares->count] : journal_add(RECORD_ALLOCATION, sizeof *entry);
    if (!entry)
        return NULL;
    entry->device = pool->record->head.id;
    entry->site = root->site;
    entry->kind = (uint8_t)root->memory.type;
    entry->released = false;
    entry->bytes = max_u64(entry->bytes, root->memory.bytes);
    entry->count++;
    memory_levels levels = pool->levels;
    levels.requested += root->memory.bytes;
    pool_set_levels(pool, levels);
    return entry;
}

void record_release(device_pool *pool, allocation_record *entry, uint64_t bytes) {
    memory_levels levels = pool->levels;
    levels.requested -= bytes;
    pool_set_levels(pool, levels);
    entry->released = true;
    if (record_count <= SEPARATE_RECORDS)
        return;
    const void *key = site_key(entry->site);
    spare_records *spares = handles_find(&released_by_site, key);
    if (spares || (spares = handles_add_zeroed(&released_by_site, key, sizeof *spares)))
        (void)APPEND(spares->items, spares->count, spares->capacity, entry);
}

void record_launch(allocation_record *entry, record_id kernel_name, bool is_on_host) {
    entry->launches++;
    entry->host_launches += is_on_host;
    size_t at = 0;
    while (at < LISTED_KERNELS && entry->kernels[at] && entry->kernels[at] != kernel_name)
        at++;
    if (at < LISTED_KERNELS)
        entry->kernels[at] = kernel_name;
    else
        entry->more_kernels = true;
}

/* ---- Shortages */

void shortage_add_holder(shortage *self, holder added) {
    for (holder *at = self->largest; added.record && at < self->largest + LISTED_HOLDERS; at++) {
        if (!at->record || at->bytes < added.bytes) {
            holder displaced = *at;
            *at = added;
            added = displaced;
        }
    }
}

void record_shortage(device_pool *pool, const shortage *found) {
    if (!pool->shortage)
        pool->shortage = journal_add(RECORD_SHORTAGE, sizeof *pool->shortage);
    if (!pool->shortage)
        return;
    shortage_record entry = {.head = pool->shortage->head,
                             .device = pool->record->head.id,
                             .site = found->site,
                             .is_on_host = found->is_on_host,
                             .needed_bytes = found->needed_bytes,
                             .held_bytes = found->held_bytes,
                             .times = pool->shortage->times + 1};
    for (size_t i = 0; i < LISTED_HOLDERS && found->largest[i].record; i++)
        entry.holders[i] =
            (struct shortage_holder){found->largest[i].record->head.id, found->largest[i].reason};
    *pool->shortage = entry;
}

/* ---- Uses */

/* A run of commands on one allocation is remembered as one use. */
void history_note_use(use_history *self, uint64_t tick) {
    if (tick > self->ticks[0] + 1)
        memmove(self->ticks + 1, self->ticks, sizeof self->ticks - sizeof *self->ticks);
    self->ticks[0] = tick;
}

/* The guess is that the commands which followed `last_use` will follow again. For a cycle of
 * allocations this gives Belady's optimal choice, where evicting the least recently used one would
 * miss every time. Those that were not used since `last_use` rank above all others, oldest first.
 */
uint64_t history_expected_rest(const use_history *self, uint64_t last_use, uint64_t now) {
    if (!last_use || self->ticks[0] < last_use)
        return 2 * now - self->ticks[0];
    if (self->ticks[REMEMBERED_USES - 1] >= last_use)
        return 0;
    size_t first = 0;
    while (self->ticks[first + 1] >= last_use)
        first++;
    return self->ticks[first] - last_use;
}

/* Which blocks exist, and which of them have memory.
 *
 * A block that is in use is never evicted. When memory runs out, it is the new block that goes to
 * the scratch file. */
#include <search.h>
#include <stdlib.h>

#include "array/chunks/blocks.h"
#include "array/stores/stores.h"

/* Threads take their shares of a read out of order, by up to this many bytes. */
#define DISORDER_BYTES (128 * MIB)

static int compare_indices(const void *a, const void *b) {
    const uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static cached_block *find(const chunked_store *self, uint64_t index) {
    cached_block *const *found = tfind(&index, &self->index, compare_indices);
    return found ? *found : NULL;
}

/* ---- How much memory a store should have */

/* A sweep needs a shelf's blocks all at once, and ends with them all at once. So to keep the
 * threads busy, a whole further shelf must be under way. */
static uint64_t overlap_bytes(const chunked_store *self) {
    const uint64_t threads = self->hooks.is_thread_safe ? self->cache->parallel.most_threads : 1;
    return add_or_max(self->grid.shelf_bytes, 2 * threads * self->grid.block_bytes);
}

uint64_t blocks_wanted_bytes(const chunked_store *self) {
    return min_u64(add_or_max(self->grid.shelf_bytes, overlap_bytes(self)),
                   multiply_or_max(self->grid.block_count, self->grid.block_bytes));
}

static bool has_room(const chunked_store *self) {
    return self->cache->held_bytes + self->grid.block_bytes <= cache_limit(self->cache);
}

/* Reading ahead must leave every store that is in use the memory that it needs. */
static bool has_room_ahead(const chunked_store *self) {
    uint64_t bytes = 0;
    const chunked_store *each;
    LIST_FOREACH (each, &self->cache->stores, in_cache) {
        const uint64_t held = each->held_bytes + (each == self ? self->grid.block_bytes : 0);
        const bool is_in_use = each->is_output || each->asked_count;
        bytes = add_or_max(bytes, max_u64(held, is_in_use ? each->grid.shelf_bytes : 0));
    }
    return bytes <= cache_limit(self->cache);
}

/* ---- Ending blocks */

static void stop_being_ahead(cached_block *self) {
    self->store->ahead_bytes -= self->is_ahead ? self->store->grid.block_bytes : 0;
    self->is_ahead = false;
}

/* Frees all of the block but its memory, which is returned. */
static char *dissolve(cached_block *self) {
    chunked_store *store = self->store;
    char *memory = self->memory;
    /* A set that cannot be updated costs some reading ahead, or some room on the disk. */
    if (self->state == BLOCK_QUEUED) {
        cache_dequeue(self);
        (void)!range_set_remove(&store->decoded, (span){self->index, self->index + 1});
    }
    if (!memory)
        (void)!range_set_remove(&store->taken_slots, (span){self->slot, self->slot + 1});
    stop_being_ahead(self);
    struct block_list *list = self->state == BLOCK_SPENT ? &store->spent : &store->live;
    TAILQ_REMOVE(list, self, in_store);
    tdelete(self, &store->index, compare_indices);
    failure_clear(&self->failure);
    free(self);
    return memory;
}

static void free_memory(chunked_store *self, char *memory) {
    if (!memory)
        return;
    free(memory);
    self->held_bytes -= self->grid.block_bytes;
    self->cache->held_bytes -= self->grid.block_bytes;
}

void block_drop(cached_block *self) {
    chunked_store *store = self->store;
    free_memory(store, dissolve(self));
}

/* A spent block stays until its memory is needed, because a halo may be read once more. */
void block_spend(cached_block *self) {
    chunked_store *store = self->store;
    if (!self->memory) {
        block_drop(self);
        return;
    }
    TAILQ_REMOVE(&store->live, self, in_store);
    self->state = BLOCK_SPENT;
    TAILQ_INSERT_TAIL(&store->spent, self, in_store);
}

void blocks_drop_spent(chunked_store *self) {
    for (cached_block *each = TAILQ_FIRST(&self->spent), *next; each; each = next) {
        next = TAILQ_NEXT(each, in_store);
        block_drop(each);
    }
}

void blocks_drop_all(chunked_store *self) {
    while (!TAILQ_EMPTY(&self->live)) {
        for (cached_block *each = TAILQ_FIRST(&self->live), *next; each; each = next) {
            next = TAILQ_NEXT(each, in_store);
            if (each->state != BLOCK_CODING)
                block_drop(each);
        }
        if (self->coding_count)
            cache_wait(self->cache);
    }
    blocks_drop_spent(self);
    range_set_free(&self->decoded);
    self->asked_count = self->position = 0;
    self->goes_back = false;
}

/* A sweep skips the bytes that the device has kept, so it leaves some blocks behind unfinished. */
static void spend_passed(chunked_store *self) {
    if (self->is_output || self->goes_back)
        return;
    for (cached_block *each = TAILQ_FIRST(&self->live), *next; each; each = next) {
        if (each->state != BLOCK_OPEN || each->users || each->end + DISORDER_BYTES > self->position)
            return;
        next = TAILQ_NEXT(each, in_store);
        stop_being_ahead(each);
        block_spend(each);
    }
}

/* ---- Making blocks */

/* Leaves `memory` NULL if there is no room. */
static spw_status find_memory(chunked_store *self, bool is_ahead, char **memory) {
    chunk_cache *cache = self->cache;
    chunked_store *each;
    spend_passed(self);
    LIST_FOREACH (each, &cache->stores, in_cache) {
        if (each != self && TAILQ_EMPTY(&self->spent) && !has_room(self))
            blocks_drop_spent(each);
    }
    const bool may_grow = is_ahead ? has_room_ahead(self) : has_room(self);
    const bool has_enough = self->held_bytes >= blocks_wanted_bytes(self);
    if (!TAILQ_EMPTY(&self->spent) && (has_enough || !may_grow || self->is_output)) {
        *memory = dissolve(TAILQ_FIRST(&self->spent));
        return SPW_OK;
    }
    /* Without this, results would pile up in front of a slow encoder. */
    if (!may_grow || (has_enough && self->is_output && self->coding_count))
        return SPW_OK;
    if (!(*memory = malloc(self->grid.block_bytes)))
        return fail_no_memory();
    self->held_bytes += self->grid.block_bytes;
    cache->held_bytes += self->grid.block_bytes;
    return SPW_OK;
}

static spw_status take_slot(chunked_store *self, uint64_t *slot) {
    const block_grid *grid = &self->grid;
    span taken = {0, grid->block_count};
    *slot = range_set_starts(&self->taken_slots, &taken) ? taken.end : 0;
    spw_status status =
        self->scratch ? SPW_OK
                      : scratch_store_create(multiply_or_max(grid->block_count, grid->block_bytes),
                                             &self->scratch);
    return status ? status : range_set_add(&self->taken_slots, (span){*slot, *slot + 1});
}

/* Takes the memory over, failed or not. Without any, the block lies in the scratch file. */
static spw_status create(chunked_store *self, uint64_t index, char *memory,
                         cached_block **created) {
    block_box box;
    block_grid_box(&self->grid, index, &box);
    cached_block *made = malloc(sizeof *made);
    if (made)
        *made = (cached_block){index,  self,           BLOCK_OPEN,
                               memory, .end = box.end, .bytes_left = box.bytes};
    spw_status status = !made ? fail_no_memory() : memory ? SPW_OK : take_slot(self, &made->slot);
    if (!status && !tsearch(made, &self->index, compare_indices))
        status = fail_no_memory();
    if (status) {
        free_memory(self, memory);
        free(made);
        return status;
    }
    TAILQ_INSERT_TAIL(&self->live, made, in_store);
    if (!self->is_output)
        status = range_set_add(&self->decoded, (span){index, index + 1});
    if (!status && !self->is_output)
        status = cache_enqueue(made);
    if (status)
        block_drop(made);
    else
        *created = made;
    return status;
}

/* The distance grows with the number of blocks that have been asked for, so that a short read does
 * not decode much that it never needs. */
static spw_status read_ahead(chunked_store *self, uint64_t index, uint64_t run_end) {
    const uint64_t bytes = self->grid.block_bytes, most = overlap_bytes(self);
    const uint64_t distance = min_u64(2 * (self->asked_count - 1), most / bytes);
    const uint64_t end = min_u64(max_u64(index + 1 + distance, run_end), self->grid.block_count);
    spw_status status = SPW_OK;
    for (uint64_t next = index + 1; !status && next < end && self->ahead_bytes < most;) {
        span rest = {next, end};
        if (range_set_starts(&self->decoded, &rest)) {
            next = rest.end;
            continue;
        }
        char *memory = NULL;
        cached_block *added = NULL;
        status = find_memory(self, true, &memory);
        if (status || !memory)
            break;
        status = create(self, next++, memory, &added);
        if (!status) {
            added->is_ahead = true;
            self->ahead_bytes += bytes;
        }
    }
    return status;
}

/* Memory comes free as blocks are encoded, and as other threads finish reading theirs. This returns
 * false at once if neither is under way. */
static bool wait_for_memory(chunk_cache *cache) {
    if (cache->encoding_count == 0 && cache->copying_threads == 1)
        return false;
    cache->copying_threads--;
    cache_wait(cache);
    cache->copying_threads++;
    return true;
}

spw_status block_take(chunked_store *self, uint64_t index, uint64_t run_end, cached_block **taken) {
    cached_block *found;
    bool is_new = false;
    while (!(found = find(self, index))) {
        self->goes_back |= range_set_bytes(&self->decoded, (span){index, index + 1}) > 0;
        char *memory = NULL;
        spw_status status = find_memory(self, false, &memory);
        if (!status && !memory && wait_for_memory(self->cache))
            continue;
        if (!status)
            status = create(self, index, memory, &found);
        if (status)
            return status;
        is_new = true;
    }
    if (found->state == BLOCK_SPENT) {
        TAILQ_REMOVE(&self->spent, found, in_store);
        found->state = BLOCK_OPEN;
        TAILQ_INSERT_TAIL(&self->live, found, in_store);
    }
    found->users++;
    spw_status status = SPW_OK;
    if (!self->is_output && (is_new || found->is_ahead)) {
        stop_being_ahead(found);
        self->asked_count++;
        status = read_ahead(self, index, run_end);
    }
    if (status)
        found->users--;
    else
        *taken = found;
    return status;
}

spw_status block_return(cached_block *self, uint64_t bytes) {
    chunked_store *store = self->store;
    self->bytes_left = subtract_or_zero(self->bytes_left, bytes);
    if (--self->users || (self->bytes_left && !self->failure.status))
        return SPW_OK;
    pthread_cond_broadcast(&store->cache->changed);
    if (store->is_output)
        return cache_enqueue(self);
    /* A later read may try again. */
    if (self->failure.status)
        block_drop(self);
    else
        block_spend(self);
    return SPW_OK;
}

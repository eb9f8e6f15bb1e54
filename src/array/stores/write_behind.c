/* Writing files on a thread of their own.
 *
 * A file takes a few gigabytes a second, and the thread that waits for it cannot feed the device
 * meanwhile. So downloads are only copied into a ring of slots, which all output files of a context
 * share. Unlike the chunk cache, this waits for no chunk to be complete.
 *
 * One thread does all the writing. Several that wrote through mmap could be twice as fast, but on
 * ext4 that is fifteen times slower with pieces of 1 MiB, and a failing disk would raise SIGBUS. */
#include <stdlib.h>
#include <string.h>

#include "array/stores/stores.h"
#include "base/system.h"

#define SLOT_BYTES MIB

enum {
    /* They hold what a pass downloads at one time. */
    MOST_SLOTS = 256,
    LEAST_SLOTS = 4,
    BUDGET_SHARE = 8
};

typedef struct behind_store {
    store base;
    host_tier *tier;
    failure failure; /* under the ring's lock */
} behind_store;

typedef struct ring_slot {
    behind_store *store; /* NULL until the slot is filled */
    strided_span bytes;
} ring_slot;

struct write_ring {
    pthread_mutex_t lock;
    /* A written slot frees one of the many threads that wait for room, so only one is woken. */
    pthread_cond_t filled, has_room, emptied;
    task_thread *thread;
    char *memory;
    ring_slot slots[MOST_SLOTS];
    uint64_t slot_count, taken, written; /* the last two only grow */
    size_t store_count;
};

static void write_slots(void *argument) {
    write_ring *ring = argument;
    pthread_mutex_lock(&ring->lock);
    while (ring->store_count) {
        const uint64_t index = ring->written % ring->slot_count;
        const ring_slot slot = ring->slots[index];
        if (!slot.store) {
            pthread_cond_wait(&ring->filled, &ring->lock);
            continue;
        }
        pthread_mutex_unlock(&ring->lock);
        spw_status status =
            store_put(slot.store->base.source, slot.bytes, ring->memory + index * SLOT_BYTES);
        pthread_mutex_lock(&ring->lock);
        failure_keep(&slot.store->failure, status);
        ring->slots[index].store = NULL;
        ring->written++;
        pthread_cond_signal(&ring->has_room);
        pthread_cond_broadcast(&ring->emptied);
    }
    pthread_mutex_unlock(&ring->lock);
}

static spw_status fill_slot(behind_store *self, strided_span bytes, const char *from) {
    write_ring *ring = self->tier->ring;
    pthread_mutex_lock(&ring->lock);
    while (ring->taken - ring->written == ring->slot_count)
        pthread_cond_wait(&ring->has_room, &ring->lock);
    const uint64_t index = ring->taken++ % ring->slot_count;
    pthread_mutex_unlock(&ring->lock);
    memcpy(ring->memory + index * SLOT_BYTES, from, strided_bytes(bytes));
    pthread_mutex_lock(&ring->lock);
    ring->slots[index] = (ring_slot){self, bytes};
    pthread_cond_signal(&ring->filled);
    spw_status status = failure_repeat(&self->failure);
    pthread_mutex_unlock(&ring->lock);
    return status;
}

/* A slot takes several short spans, or a part of a long one. */
static spw_status write_spans(store *base, strided_span bytes, const char *from) {
    const uint64_t length = span_bytes(bytes.first), all = strided_bytes(bytes);
    spw_status status = SPW_OK;
    for (uint64_t at = 0; !status && at < all;) {
        strided_span part = {strided_at(bytes, at / length), 1, bytes.stride};
        part.first.begin += at % length;
        part.first.end = min_u64(part.first.end, part.first.begin + SLOT_BYTES);
        if (length <= SLOT_BYTES)
            part.count = min_u64(SLOT_BYTES, all - at) / length;
        status = fill_slot((behind_store *)base, part, from + at);
        at += strided_bytes(part);
    }
    return status;
}

static spw_status drain(store *base) {
    behind_store *self = (behind_store *)base;
    write_ring *ring = self->tier->ring;
    pthread_mutex_lock(&ring->lock);
    for (const uint64_t taken = ring->taken; ring->written < taken;)
        pthread_cond_wait(&ring->emptied, &ring->lock);
    spw_status status = failure_repeat(&self->failure);
    pthread_mutex_unlock(&ring->lock);
    return status;
}

static spw_status read_spans(store *base, strided_span bytes, char *to) {
    spw_status status = drain(base);
    return status ? status : store_get(base->source, bytes, to);
}

static spw_status commit(store *base) {
    store *source = base->source;
    spw_status status = drain(base);
    return status || !source->hooks->commit ? status : source->hooks->commit(source);
}

static void free_ring(host_tier *tier) {
    write_ring *ring = tier->ring;
    while (ring->thread && !task_thread_wait(ring->thread, 0.5))
        continue;
    if (ring->memory)
        pages_free(ring->memory, ring->slot_count * SLOT_BYTES);
    tier->used -= ring->slot_count * SLOT_BYTES;
    tier->ring = NULL;
    free(ring);
}

/* The failure that led to this must keep its message. */
static void close_store(store *base) {
    behind_store *self = (behind_store *)base;
    write_ring *ring = self->tier->ring;
    pthread_mutex_lock(&ring->lock);
    while (ring->written < ring->taken)
        pthread_cond_wait(&ring->emptied, &ring->lock);
    const bool is_last = --ring->store_count == 0;
    pthread_cond_signal(&ring->filled);
    pthread_mutex_unlock(&ring->lock);
    failure_clear(&self->failure);
    if (is_last)
        free_ring(self->tier);
}

static bool join_ring(host_tier *tier) {
    write_ring *ring = tier->ring;
    if (ring) {
        pthread_mutex_lock(&ring->lock);
        ring->store_count++;
        pthread_mutex_unlock(&ring->lock);
        return true;
    }
    const uint64_t slots = subtract_or_zero(tier->budget, tier->used) / BUDGET_SHARE / SLOT_BYTES;
    if (slots < LEAST_SLOTS || !(ring = tier->ring = malloc(sizeof *ring)))
        return false;
    *ring = (write_ring){PTHREAD_MUTEX_INITIALIZER,
                         PTHREAD_COND_INITIALIZER,
                         PTHREAD_COND_INITIALIZER,
                         PTHREAD_COND_INITIALIZER,
                         .slot_count = min_u64(slots, MOST_SLOTS),
                         .store_count = 1};
    tier->used += ring->slot_count * SLOT_BYTES;
    if (pages_allocate(ring->slot_count * SLOT_BYTES, &ring->memory) ||
        task_thread_start(write_slots, ring, &ring->thread))
        free_ring(tier);
    return tier->ring != NULL;
}

void write_behind_wrap(store **output, host_tier *tier) {
    static const store_hooks hooks = {read_spans, write_spans, commit, .close = close_store};
    if (!(*output)->writers_queue || (*output)->bytes < LEAST_SLOTS * SLOT_BYTES)
        return;
    behind_store *self = store_allocate(
        sizeof *self, (store){&hooks, (*output)->bytes, SLOT_BYTES, .is_thread_safe = true});
    if (!self || !join_ring(tier)) {
        free(self);
        return;
    }
    self->tier = tier;
    self->base.source = *output;
    *output = &self->base;
}

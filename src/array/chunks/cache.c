/* The threads that decode and encode blocks, and the times at which they may. */
#include <stdlib.h>

#include "array/chunks/blocks.h"
#include "base/settings.h"
#include "base/system.h"

/* With less, even small arrays would go through a scratch file. */
#define LEAST_ROOM (8 * MIB)

enum {
    /* A hook is taken to allocate this many times its block, for coded and decoded copies. */
    COPIES_A_HOOK = 3
};

uint64_t cache_limit(const chunk_cache *self) {
    return self->room / 4 * 3;
}

void cache_wait(chunk_cache *self) {
    pthread_cond_wait(&self->changed, &self->lock);
}

/* ---- Threads */

static coder_queue *queue_of(const cached_block *block) {
    chunk_cache *cache = block->store->cache;
    return block->store->hooks.is_thread_safe ? &cache->parallel : &cache->serial;
}

static void count_as_coded(const cached_block *block) {
    chunked_store *store = block->store;
    store->coding_count--;
    store->cache->coding_count--;
    store->cache->encoding_count -= store->is_output;
}

static bool may_start(const chunk_cache *self, const cached_block *next) {
    return next &&
           (self->coding_bytes == 0 || self->coding_bytes + next->store->grid.block_bytes <=
                                           (self->room - cache_limit(self)) / COPIES_A_HOOK);
}

static void code(chunk_cache *self, cached_block *block) {
    chunked_store *store = block->store;
    /* After one failure, an output's other blocks would only delay the error. */
    const bool is_pointless = store->is_output && store->failure.status;
    block->state = BLOCK_CODING;
    self->coding_bytes += store->grid.block_bytes;
    pthread_mutex_unlock(&self->lock);
    spw_status status = is_pointless ? SPW_OK : block_code(block);
    pthread_mutex_lock(&self->lock);
    self->coding_bytes -= store->grid.block_bytes;
    count_as_coded(block);
    failure_keep(store->is_output ? &store->failure : &block->failure, status);
    block->state = BLOCK_OPEN;
    if (store->is_output)
        block_spend(block);
    pthread_cond_broadcast(&self->changed);
    /* Either queue may have been waiting for the memory that this hook had. */
    pthread_cond_signal(&self->serial.has_work);
    pthread_cond_signal(&self->parallel.has_work);
}

static void serve(void *argument) {
    coder_queue *queue = argument;
    chunk_cache *cache = queue->cache;
    pthread_mutex_lock(&cache->lock);
    while (!cache->is_stopping) {
        cached_block *next = TAILQ_FIRST(&queue->blocks);
        if (may_start(cache, next)) {
            TAILQ_REMOVE(&queue->blocks, next, in_queue);
            code(cache, next);
        } else {
            pthread_cond_wait(&queue->has_work, &cache->lock);
        }
    }
    pthread_mutex_unlock(&cache->lock);
}

spw_status cache_enqueue(cached_block *block) {
    coder_queue *queue = queue_of(block);
    chunk_cache *cache = queue->cache;
    if (queue->thread_count < min_u64(queue->most_threads, cache->coding_count + 1)) {
        spw_status status = task_thread_start(serve, queue, &queue->threads[queue->thread_count]);
        /* Fewer threads only make the work slower. */
        if (status && queue->thread_count == 0)
            return status;
        queue->thread_count += !status;
    }
    block->state = BLOCK_QUEUED;
    TAILQ_INSERT_TAIL(&queue->blocks, block, in_queue);
    block->store->coding_count++;
    cache->coding_count++;
    cache->encoding_count += block->store->is_output;
    pthread_cond_signal(&queue->has_work);
    return SPW_OK;
}

void cache_dequeue(cached_block *block) {
    coder_queue *queue = queue_of(block);
    TAILQ_REMOVE(&queue->blocks, block, in_queue);
    count_as_coded(block);
    block->state = BLOCK_OPEN;
    pthread_cond_signal(&queue->has_work);
}

static void init_queue(coder_queue *self, chunk_cache *cache, size_t most_threads) {
    *self =
        (coder_queue){cache, .has_work = PTHREAD_COND_INITIALIZER, .most_threads = most_threads};
    TAILQ_INIT(&self->blocks);
}

static void join_threads(coder_queue *self) {
    pthread_cond_broadcast(&self->has_work);
    for (size_t i = 0; i < self->thread_count; i++)
        while (!task_thread_wait(self->threads[i], 0.5))
            continue;
}

spw_status chunk_cache_create(uint64_t room, chunk_cache **created) {
    chunk_cache *self = malloc(sizeof *self);
    if (!self)
        return fail_no_memory();
    *self = (chunk_cache){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    init_queue(&self->serial, self, 1);
    init_queue(&self->parallel, self, min_u64(system_cores(), MOST_CODERS));
    chunk_cache_set_room(self, room);
    *created = self;
    return SPW_OK;
}

void chunk_cache_destroy(chunk_cache *self) {
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->is_stopping = true;
    pthread_mutex_unlock(&self->lock);
    join_threads(&self->serial);
    join_threads(&self->parallel);
    free(self);
}

/* ---- Memory */

void chunk_cache_set_room(chunk_cache *self, uint64_t room) {
    pthread_mutex_lock(&self->lock);
    self->room = max_u64(room, LEAST_ROOM);
    pthread_mutex_unlock(&self->lock);
}

uint64_t chunk_cache_claim(chunk_cache *self) {
    pthread_mutex_lock(&self->lock);
    uint64_t wanted = 0;
    const chunked_store *each;
    LIST_FOREACH (each, &self->stores, in_cache) {
        wanted = add_or_max(wanted, blocks_wanted_bytes(each));
    }
    const uint64_t blocks = max_u64(self->held_bytes, min_u64(wanted, self->room / 2));
    pthread_mutex_unlock(&self->lock);
    return blocks / 3 * 4;
}

/* ---- Waking and resting */

void chunk_cache_wake(chunk_cache *self) {
    pthread_mutex_lock(&self->lock);
    self->wakes++;
    pthread_mutex_unlock(&self->lock);
}

static void cancel_decoding(coder_queue *queue) {
    for (cached_block *each = TAILQ_FIRST(&queue->blocks), *next; each; each = next) {
        next = TAILQ_NEXT(each, in_queue);
        if (!each->store->is_output)
            block_drop(each);
    }
}

void cache_rest(chunk_cache *self) {
    if (--self->wakes)
        return;
    cancel_decoding(&self->serial);
    cancel_decoding(&self->parallel);
    /* A thread that wakes the cache meanwhile will do the waiting when it rests. */
    while (self->coding_count && !self->wakes)
        cache_wait(self);
    chunked_store *each;
    LIST_FOREACH (each, &self->stores, in_cache) {
        if (self->wakes)
            return;
        blocks_drop_spent(each);
        if (!each->is_output)
            failure_clear(&each->failure);
    }
}

void chunk_cache_rest(chunk_cache *self) {
    pthread_mutex_lock(&self->lock);
    cache_rest(self);
    pthread_mutex_unlock(&self->lock);
}

void chunk_cache_end_sweep(chunk_cache *self, const notes *sink) {
    /* Only the calling thread opens and closes stores, so the list needs no lock. */
    chunked_store *each;
    LIST_FOREACH (each, &self->stores, in_cache) {
        pthread_mutex_lock(&self->lock);
        if (!each->is_output)
            blocks_drop_all(each);
        const bool notes_scratch = each->scratch && !each->noted_scratch;
        each->noted_scratch |= notes_scratch;
        pthread_mutex_unlock(&self->lock);
        if (notes_scratch)
            note(sink,
                 "the chunks of %s that were in use at once, %s or more, did not fit host memory "
                 "and "
                 "went through a scratch file; raise %s, or make them shorter along the first axis",
                 each->hooks.name, sized(each->grid.shelf_bytes).text,
                 setting_name(SETTING_HOST_MEMORY));
    }
}

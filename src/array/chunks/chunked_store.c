/* A store whose spans are gathered from blocks or scattered into them. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "array/chunks/blocks.h"
#include "base/settings.h"

/* A call for a larger block saves no more time, even if it has to enter Python. */
#define BEST_BLOCK_BYTES (4 * MIB)
#define LEAST_BLOCK_BYTES (64 * KIB)
/* A chunk is always coded in memory. One of this size is accepted whatever the room. */
#define ACCEPTED_CHUNK_BYTES (64 * MIB)

enum {
    LEAST_BLOCKS_IN_ROOM = 256
};

/* ---- Calling the hooks */

static spw_status fail_in_hook(const chunked_store *self, const block_box *box, const char *why) {
    text slices = {0};
    for (size_t axis = 0; axis < self->hooks.rank; axis++)
        text_printf(&slices, "%s%" PRIu64 ":%" PRIu64 "%s", axis ? ", " : " at [", box->start[axis],
                    box->start[axis] + box->count[axis], axis + 1 < self->hooks.rank ? "" : "]");
    set_message("cannot %s %s%s: %s", self->is_output ? "write" : "read", self->hooks.name,
                text_string(&slices), why ? why : "its store gave no reason");
    text_free(&slices);
    return SPW_ERROR_FILE;
}

static strided_span in_scratch(const cached_block *self, span bytes) {
    const uint64_t start = self->slot * self->store->grid.block_bytes;
    return strided_of((span){start + bytes.begin, start + bytes.end});
}

spw_status block_code(const cached_block *self) {
    const chunked_store *store = self->store;
    const spw_store *hooks = &store->hooks;
    block_box box;
    block_grid_box(&store->grid, self->index, &box);
    char *memory = self->memory ? self->memory : malloc(box.bytes);
    if (!memory)
        return fail_no_memory();
    const strided_span all = in_scratch(self, (span){0, box.bytes});
    const char *why = NULL;
    spw_status status =
        !self->memory && store->is_output ? store_get(store->scratch, all, memory) : SPW_OK;
    if (!status &&
        !(store->is_output ? hooks->write(hooks->user, box.start, box.count, memory, &why)
                           : hooks->read(hooks->user, box.start, box.count, memory, &why)))
        status = fail_in_hook(store, &box, why);
    if (!status && !self->memory && !store->is_output)
        status = store_put(store->scratch, all, memory);
    if (!self->memory)
        free(memory);
    return status;
}

/* ---- Copying spans */

/* Copies the run's part of a block that the calling thread has taken. */
static spw_status copy_part(const cached_block *block, const block_run *run, char *run_bytes,
                            uint64_t *copied) {
    const chunked_store *self = block->store;
    block_box box;
    block_grid_box(&self->grid, block->index, &box);
    const span part = block_run_part(&self->grid, run, &box);
    char *memory = block->memory ? block->memory + part.begin : malloc(part.end - part.begin);
    if (!memory)
        return fail_no_memory();
    spw_status status = !block->memory && !self->is_output
                            ? store_get(self->scratch, in_scratch(block, part), memory)
                            : SPW_OK;
    if (!status)
        block_run_copy(&self->grid, run, &box, memory, run_bytes, self->is_output);
    if (!block->memory && self->is_output)
        status = store_put(self->scratch, in_scratch(block, part), memory);
    if (!block->memory)
        free(memory);
    *copied = status ? 0 : span_bytes(part);
    return status;
}

static spw_status copy_run(chunked_store *self, const block_run *run, char *run_bytes) {
    chunk_cache *cache = self->cache;
    for (uint64_t index = run->blocks.begin; index < run->blocks.end; index++) {
        cached_block *block = NULL;
        spw_status status = block_take(self, index, run->blocks.end, &block);
        if (status)
            return status;
        while (block->state != BLOCK_OPEN)
            cache_wait(cache);
        uint64_t copied = 0;
        status = failure_repeat(&block->failure);
        if (!status) {
            pthread_mutex_unlock(&cache->lock);
            status = copy_part(block, run, run_bytes, &copied);
            pthread_mutex_lock(&cache->lock);
        }
        spw_status returned = block_return(block, copied);
        if (status || returned)
            return status ? status : returned;
    }
    return SPW_OK;
}

/* A block is encoded once it has had as many bytes as it holds, so a repeat would leave a hole. */
static spw_status mark_written(chunked_store *self, span bytes) {
    if (range_set_bytes(&self->written, bytes))
        return fail(SPW_ERROR_FILE, "some bytes of %s were given twice; report this as a bug",
                    self->hooks.name);
    return range_set_add(&self->written, bytes);
}

static spw_status copy_spans(store *base, strided_span bytes, char *packed) {
    chunked_store *self = (chunked_store *)base;
    chunk_cache *cache = self->cache;
    pthread_mutex_lock(&cache->lock);
    cache->wakes++;
    cache->copying_threads++;
    /* Spans that come in strides are the same rows of several layers. The next rows follow. */
    self->goes_back |= bytes.count > 1;
    self->position = bytes.first.begin;
    spw_status status = failure_repeat(&self->failure);
    for (uint64_t i = 0; !status && i < bytes.count; i++) {
        span rest = strided_at(bytes, i);
        if (self->is_output)
            status = mark_written(self, rest);
        while (!status && !span_is_empty(rest)) {
            const block_run run = block_grid_run(&self->grid, rest);
            status = copy_run(self, &run, packed);
            packed += span_bytes(run.bytes);
            rest.begin = run.bytes.end;
        }
    }
    failure_keep(&self->failure, status);
    cache->copying_threads--;
    pthread_cond_broadcast(&cache->changed);
    cache_rest(cache);
    pthread_mutex_unlock(&cache->lock);
    return status;
}

static spw_status write_spans(store *base, strided_span bytes, const char *from) {
    return copy_spans(base, bytes, (char *)from);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the hook's type fixes it.
static spw_status refuse_read(store *base, strided_span bytes, char *to) {
    (void)bytes;
    (void)to;
    return fail(SPW_ERROR_FILE, "the output %s was read back; report this as a bug",
                ((chunked_store *)base)->hooks.name);
}

static spw_status commit(store *base) {
    chunked_store *self = (chunked_store *)base;
    pthread_mutex_lock(&self->cache->lock);
    while (self->coding_count)
        cache_wait(self->cache);
    spw_status status = failure_repeat(&self->failure);
    pthread_mutex_unlock(&self->cache->lock);
    if (!status && range_set_bytes(&self->written, (span){0, base->bytes}) < base->bytes)
        return fail(SPW_ERROR_FILE, "some bytes of %s were left out; report this as a bug",
                    self->hooks.name);
    return status;
}

/* ---- Opening and closing */

static void close_hooks(const spw_store *hooks) {
    if (hooks->close)
        hooks->close(hooks->user);
}

static void close_store(store *base) {
    chunked_store *self = (chunked_store *)base;
    pthread_mutex_lock(&self->cache->lock);
    blocks_drop_all(self);
    LIST_REMOVE(self, in_cache);
    pthread_mutex_unlock(&self->cache->lock);
    close_hooks(&self->hooks);
    store_close(self->scratch);
    range_set_free(&self->taken_slots);
    range_set_free(&self->written);
    failure_clear(&self->failure);
    free((char *)self->hooks.name);
}

static spw_status divide(const spw_store *given, const char *name, const layout *layout,
                         uint64_t room, block_grid *grid) {
    for (size_t axis = 0; given->chunk_shape && axis < given->rank; axis++)
        if (given->chunk_shape[axis] == 0)
            return fail(SPW_ERROR_ARGUMENT, "the chunks of %s have no length along axis %zu", name,
                        axis);
    block_grid_init(
        grid, layout, given->chunk_shape,
        max_u64(min_u64(room / LEAST_BLOCKS_IN_ROOM, BEST_BLOCK_BYTES), LEAST_BLOCK_BYTES));
    if (grid->block_bytes > max_u64(room, ACCEPTED_CHUNK_BYTES))
        return fail(SPW_ERROR_HOST_MEMORY,
                    "one chunk of %s has %s, but host memory has room for %s; raise %s, or store "
                    "the data in smaller chunks",
                    name, sized(grid->block_bytes).text, sized(room).text,
                    setting_name(SETTING_HOST_MEMORY));
    return SPW_OK;
}

spw_status chunked_store_open(chunk_cache *cache, const spw_store *given, bool is_output,
                              store **opened) {
    static const store_hooks input = {copy_spans, .close = close_store};
    static const store_hooks output = {refuse_read, write_spans, commit, .close = close_store};
    char *name = strdup(given->name ? given->name : "the store");
    layout layout = {0};
    block_grid grid = {0};
    spw_status status =
        name ? layout_init(&layout, given->type, given->rank, given->shape) : fail_no_memory();
    if (!status && (is_output ? !given->write : !given->read))
        status =
            fail(SPW_ERROR_ARGUMENT, "%s needs a `%s` hook", name, is_output ? "write" : "read");
    if (!status && layout.bytes)
        status = divide(given, name, &layout, cache->room, &grid);
    chunked_store *self = NULL;
    if (!status)
        self = store_allocate(sizeof *self, (store){is_output ? &output : &input, layout.bytes, 1,
                                                    .is_thread_safe = true});
    if (!self) {
        free(name);
        close_hooks(given);
        return status ? status : fail_no_memory();
    }
    self->cache = cache;
    self->hooks = *given;
    self->hooks.name = name;
    self->hooks.shape = self->hooks.chunk_shape = NULL;
    self->grid = grid;
    self->is_output = is_output;
    TAILQ_INIT(&self->live);
    TAILQ_INIT(&self->spent);
    pthread_mutex_lock(&cache->lock);
    LIST_INSERT_HEAD(&cache->stores, self, in_cache);
    pthread_mutex_unlock(&cache->lock);
    *opened = &self->base;
    return SPW_OK;
}

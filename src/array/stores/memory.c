/* A store in host memory, which is either the library's own or the caller's. */
#include <stdatomic.h>
#include <string.h>

#include "array/stores/stores.h"
#include "base/system.h"

/* The start of a larger array has left the cache by the time that its end is written. */
#define MOST_CACHED_BYTES (64 * MIB)

static spw_status read_spans(store *self, strided_span bytes, char *to) {
    uint64_t length = span_bytes(bytes.first);
    for (uint64_t i = 0; i < bytes.count; i++)
        memcpy(to + i * length, self->memory + strided_at(bytes, i).begin, length);
    return SPW_OK;
}

static spw_status write_spans(store *self, strided_span bytes, const char *from) {
    uint64_t length = span_bytes(bytes.first);
    for (uint64_t i = 0; i < bytes.count; i++) {
        char *to = self->memory + strided_at(bytes, i).begin;
        if (self->bytes > MOST_CACHED_BYTES && length >= PAGE_BYTES)
            copy_past_cache(to, from + i * length, length);
        else
            memcpy(to, from + i * length, length);
    }
    return SPW_OK;
}

static void free_pages(store *self) {
    if (!self->is_borrowed)
        pages_free(self->memory, self->bytes);
}

static spw_status map(store *self, char **memory) {
    *memory = self->memory;
    return SPW_OK;
}

/* The write is atomic and changes no bit, so that it cannot undo the work of another writer. */
static spw_status touch_share(void *memory, uint64_t first, uint64_t count) {
    volatile atomic_char *bytes = memory;
    for (uint64_t at = first; at < first + count; at += PAGE_BYTES)
        atomic_fetch_or_explicit(&bytes[at], 0, memory_order_relaxed);
    return SPW_OK;
}

static spw_status touch(store *self, workers *threads, span bytes) {
    return workers_run(threads, touch_share, self->memory + bytes.begin, span_bytes(bytes),
                       4 * MIB);
}

spw_status memory_store_borrow(void *memory, uint64_t bytes, store **created) {
    static const store_hooks hooks = {read_spans, write_spans, .close = free_pages, .map = map,
                                      .touch = touch};
    *created = store_allocate(sizeof(store), (store){&hooks, bytes, 1, .is_thread_safe = true,
                                                     .memory = memory, .is_borrowed = true});
    return *created ? SPW_OK : fail_no_memory();
}

spw_status memory_store_create(uint64_t bytes, store **created) {
    char *memory;
    spw_status status = pages_allocate(bytes, &memory);
    if (status)
        return status;
    status = memory_store_borrow(memory, bytes, created);
    if (status)
        pages_free(memory, bytes);
    else
        (*created)->is_borrowed = false;
    return status;
}

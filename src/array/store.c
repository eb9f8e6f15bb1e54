#include "array/store.h"

#include <stdlib.h>

/* What one thread copies at a time. */
#define SHARE_BYTES (256 * KIB)
/* Threads that first touch the same huge page each clear one, and all but one are thrown away. So
 * a copy that is large enough to keep all threads busy gives each some huge pages of its own. */
#define LARGE_SHARE_BYTES (8 * MIB)
#define LEAST_LARGE_SHARES 32

void *store_allocate(size_t struct_bytes, store facts) {
    store *self = calloc(1, struct_bytes);
    if (!self) {
        store_close(facts.source);
        return NULL;
    }
    *self = facts;
    self->turn = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return self;
}

void store_close(store *self) {
    if (!self)
        return;
    if (self->hooks->close)
        self->hooks->close(self);
    store_close(self->source);
    free(self);
}

static void begin_turn(store *self) {
    if (!self->is_thread_safe)
        pthread_mutex_lock(&self->turn);
}

static spw_status end_turn(store *self, spw_status status) {
    if (!self->is_thread_safe)
        pthread_mutex_unlock(&self->turn);
    return status;
}

spw_status store_get(store *self, strided_span bytes, char *to) {
    begin_turn(self);
    return end_turn(self, self->hooks->read(self, bytes, to));
}

spw_status store_put(store *self, strided_span bytes, const char *from) {
    begin_turn(self);
    return end_turn(self, self->hooks->write(self, bytes, from));
}

spw_status store_check_unchanged(store *self) {
    if (!self->hooks->check_unchanged)
        return SPW_OK;
    begin_turn(self);
    return end_turn(self, self->hooks->check_unchanged(self));
}

/* Positions in a copy count the bytes of its packed side, which is the caller's memory. */
typedef struct store_copy {
    store *store;
    strided_span bytes;
    char *to;         /* when reading */
    const char *from; /* when writing */
} store_copy;

/* Moves a position back to the start of its unit, or of its span if that comes later. */
static uint64_t unit_start(const store_copy *copy, uint64_t at) {
    if (at == strided_bytes(copy->bytes))
        return at;
    uint64_t length = span_bytes(copy->bytes.first), within = at % length;
    uint64_t offset = strided_at(copy->bytes, at / length).begin + within;
    return at - min_u64(within, offset % copy->store->unit_bytes);
}

/* A share is the end of one span, some whole spans, and the start of another. */
static spw_status copy_share(void *argument, uint64_t first, uint64_t count) {
    const store_copy *copy = argument;
    uint64_t length = span_bytes(copy->bytes.first);
    if (length == 0)
        return SPW_OK;
    uint64_t end = unit_start(copy, first + count);
    spw_status status = SPW_OK;
    for (uint64_t at = unit_start(copy, first); !status && at < end;) {
        strided_span part = {strided_at(copy->bytes, at / length), 1, copy->bytes.stride};
        part.first.begin += at % length;
        part.first.end = min_u64(part.first.end, part.first.begin + (end - at));
        if (span_bytes(part.first) == length)
            part.count = (end - at) / length;
        status = copy->to ? store_get(copy->store, part, copy->to + at)
                          : store_put(copy->store, part, copy->from + at);
        at += strided_bytes(part);
    }
    return status;
}

static spw_status run_copy(store_copy copy, workers *threads, bool is_divided) {
    uint64_t bytes = strided_bytes(copy.bytes);
    uint64_t share =
        bytes >= LEAST_LARGE_SHARES * LARGE_SHARE_BYTES ? LARGE_SHARE_BYTES : SHARE_BYTES;
    return workers_run(threads, copy_share, &copy, bytes,
                       is_divided ? max_u64(share, copy.store->unit_bytes) : UINT64_MAX);
}

spw_status store_read(store *self, workers *threads, strided_span bytes, char *to) {
    spw_status status =
        run_copy((store_copy){self, bytes, to, NULL}, threads, self->is_thread_safe);
    return status ? status : store_check_unchanged(self);
}

spw_status store_write(store *self, workers *threads, strided_span bytes, const char *from) {
    return run_copy((store_copy){self, bytes, NULL, from}, threads,
                    self->is_thread_safe && !self->writers_queue);
}

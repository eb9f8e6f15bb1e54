/* The store of a dry run, with the host cost model. It stands in front of a real store, and neither
 * reads nor writes. Each kind of copy is timed once, on a part of the input or on a small store of
 * the same kind, and from then on only charged to the dry device's timeline. */
#include "device/dry/dry.h"

#include <math.h>
#include <string.h>

#include "array/stores/stores.h"
#include "base/system.h"

/* A sample of this size is beyond the host's caches. */
#define MOST_SAMPLE_BYTES (256 * MIB)
#define PIECE_BYTES (16 * MIB)

typedef struct dry_store {
    store base;
    device *const *device;
    workers *threads;
    /* Seconds a byte, or 0 until they are timed. */
    double read, first_write, write, touch;
    uint64_t touched_bytes;
} dry_store;

static timeline *timeline_of(const dry_store *self) {
    return &((dry_device *)*self->device)->timeline;
}

/* Returns 0 if timing is pointless. */
static uint64_t sample_bytes(const dry_store *self) {
    uint64_t bytes = min_u64(self->base.bytes / 8, MOST_SAMPLE_BYTES);
    return timeline_of(self)->elsewhere ? 0 : round_down(bytes, MIB);
}

static double seconds_a_byte(double start, uint64_t bytes) {
    return fmax(system_seconds() - start, 1e-9) / (double)bytes;
}

/* Copies the start of a real store in pieces, as staging does. */
static spw_status time_copy(const dry_store *self, store *real, bool writes, double *cost) {
    uint64_t bytes = min_u64(sample_bytes(self), real->bytes), piece = min_u64(bytes, PIECE_BYTES);
    char *staging;
    spw_status status = pages_allocate(piece, &staging);
    if (status)
        return status;
    memset(staging, 1, piece);
    double start = system_seconds();
    for (uint64_t at = 0; !status && at < bytes; at += piece) {
        strided_span part = strided_of((span){at, min_u64(at + piece, bytes)});
        status = writes ? store_write(real, self->threads, part, staging)
                        : store_read(real, self->threads, part, staging);
    }
    *cost = seconds_a_byte(start, bytes);
    pages_free(staging, piece);
    return status;
}

/* Threads that take whole huge pages fault them in faster than staging does. */
static spw_status time_touch(dry_store *self) {
    uint64_t bytes = sample_bytes(self);
    self->touch = 1 / NOMINAL_HOST_RATE;
    spw_status status = SPW_OK;
    for (int trial = 0; !status && bytes && trial < 2; trial++) {
        store *sample;
        status = memory_store_create(bytes, &sample);
        if (status)
            return status;
        double start = system_seconds();
        status = sample->hooks->touch(sample, self->threads, (span){0, bytes});
        self->touch = fmin(seconds_a_byte(start, bytes), trial ? self->touch : INFINITY);
        store_close(sample);
    }
    return status;
}

static spw_status time_input(dry_store *self) {
    /* A wrapper that converts could refuse the values, which a dry run does not look at. */
    store *real = &self->base;
    while (real->source)
        real = real->source;
    /* This starts the threads, which a long run pays for only once. */
    spw_status status = time_touch(self);
    return status ? status : time_copy(self, real, false, &self->read);
}

static spw_status time_own_store(dry_store *self) {
    store *sample = NULL;
    spw_status status = self->base.memory ? memory_store_create(sample_bytes(self), &sample)
                                          : scratch_store_create(sample_bytes(self), &sample);
    if (!status)
        status = time_copy(self, sample, true, &self->first_write);
    if (!status)
        status = time_copy(self, sample, true, &self->write);
    if (!status)
        status = time_copy(self, sample, false, &self->read);
    store_close(sample);
    return status;
}

static bool is_input(const dry_store *self) {
    return !self->base.source->hooks->write;
}

static spw_status learn_costs(dry_store *self) {
    if (self->read > 0)
        return SPW_OK;
    self->read = self->first_write = self->write = 1 / NOMINAL_HOST_RATE;
    spw_status status = SPW_OK;
    if (sample_bytes(self))
        status = is_input(self) ? time_input(self) : time_own_store(self);
    if (self->base.memory)
        timeline_of(self)->host_rate = fmax(timeline_of(self)->host_rate, 1 / self->read);
    return status;
}

/* Returns how many of so many written bytes are written for the first time. Passes sweep, so no
 * byte is written twice before every byte has been written once. */
static double fresh_bytes(dry_store *self, uint64_t bytes) {
    uint64_t fresh =
        self->base.is_borrowed ? 0 : min_u64(bytes, self->base.bytes - self->touched_bytes);
    self->touched_bytes += fresh;
    return (double)fresh;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the hook's type fixes it.
static spw_status charge_read(store *base, strided_span bytes, char *to) {
    (void)to;
    dry_store *self = (dry_store *)base;
    spw_status status = learn_costs(self);
    double seconds = (double)strided_bytes(bytes) * self->read;
    timeline_spend(timeline_of(self), PART_STAGING, seconds);
    if (is_input(self))
        timeline_of(self)->input_seconds += seconds;
    return status;
}

static spw_status charge_write(store *base, strided_span bytes, const char *from) {
    (void)from;
    dry_store *self = (dry_store *)base;
    spw_status status = learn_costs(self);
    double fresh = fresh_bytes(self, strided_bytes(bytes));
    timeline_spend(timeline_of(self), PART_STAGING,
                   (double)strided_bytes(bytes) * self->write +
                       fresh * fmax(self->first_write - self->write, 0));
    return status;
}

static spw_status charge_touch(store *base, workers *threads, span bytes) {
    (void)threads;
    dry_store *self = (dry_store *)base;
    spw_status status = self->touch > 0 ? SPW_OK : time_touch(self);
    double fresh = fresh_bytes(self, subtract_or_zero(bytes.end, self->touched_bytes));
    timeline_spend(timeline_of(self), PART_STAGING, fresh * self->touch);
    return status;
}

spw_status dry_store_wrap(store **real, device *const *dry_device, workers *threads) {
    static const store_hooks hooks = {charge_read, charge_write, .touch = charge_touch};
    store *source = *real;
    dry_store *self = store_allocate(
        sizeof *self, (store){&hooks, source->bytes, 1, .is_dry = true, .memory = source->memory,
                              .is_borrowed = source->is_borrowed, .source = source});
    *real = (store *)self;
    if (!self)
        return fail_no_memory();
    self->device = dry_device;
    self->threads = threads;
    return SPW_OK;
}

#include "array/stores/host_cost_model.h"

#include <math.h>
#include <string.h>

#include "base/system.h"
#include "device/dry/timeline.h"

/* Beyond the host's caches. */
#define MOST_SAMPLE_BYTES (256 * MIB)
#define PIECE_BYTES (16 * MIB)

static timeline *timeline_of(const storage *self) {
    return self->tier->device->timeline;
}

/* 0 if timing is pointless. */
static uint64_t sample_bytes(const storage *self) {
    uint64_t bytes = min_u64(self->place.bytes / 8, MOST_SAMPLE_BYTES);
    return timeline_of(self)->elsewhere ? 0 : round_down(bytes, MIB);
}

/* Goes through `range` in pieces, as staging does. */
static spw_status time_copy(storage *real, span range, bool writes, double *seconds_a_byte) {
    uint64_t piece = min_u64(span_bytes(range), PIECE_BYTES);
    char *slot;
    spw_status status = pages_allocate(piece, &slot);
    if (status)
        return status;
    memset(slot, 1, piece);
    double start = system_seconds();
    for (uint64_t at = range.begin; !status && at < range.end; at += piece) {
        span part = {at, min_u64(at + piece, range.end)};
        status = writes ? storage_write_region(real, region_of(part), slot)
                        : storage_read(real, part, slot);
    }
    *seconds_a_byte = fmax(system_seconds() - start, 1e-9) / (double)span_bytes(range);
    pages_free(slot, piece);
    return status;
}

/* Threads that take whole huge pages fault them in faster than staging does. This also starts the
 * threads, which a long run pays for only once. */
static spw_status time_touch(storage *self) {
    span all = {0, sample_bytes(self)};
    self->costs.touch = 1 / NOMINAL_HOST_RATE;
    if (span_is_empty(all))
        return SPW_OK;
    host_tier tier = {.workers = self->tier->workers};
    storage real = {.tier = &tier};
    spw_status status = SPW_OK;
    for (int trial = 0; !status && trial < 2; trial++) {
        status = pages_allocate(all.end, &real.memory);
        if (status)
            return status;
        double start = system_seconds();
        status = storage_touch(&real, all);
        double cost = fmax(system_seconds() - start, 1e-9) / (double)all.end;
        self->costs.touch = trial ? fmin(cost, self->costs.touch) : cost;
        pages_free(real.memory, all.end);
    }
    return status;
}

static spw_status know_touch(storage *self) {
    return self->costs.touch > 0 ? SPW_OK : time_touch(self);
}

static spw_status time_input(storage *self) {
    host_tier tier = {.workers = self->tier->workers};
    span range = {0, sample_bytes(self)};
    storage real = {.tier = &tier, .input = self->input, .input_offset = self->input_offset};
    self->costs.input = 1 / NOMINAL_HOST_RATE;
    spw_status status = know_touch(self);
    if (!status)
        status = range_set_add(&real.place.in_file, placement_all(&self->place));
    if (!status && !span_is_empty(range))
        status = time_copy(&real, range, false, &self->costs.input);
    range_set_free(&real.place.in_file);
    return status;
}

static spw_status time_store(storage *self) {
    host_costs *costs = &self->costs;
    span all = {0, sample_bytes(self)};
    costs->first_write = costs->write = costs->read = 1 / NOMINAL_HOST_RATE;
    if (span_is_empty(all))
        return SPW_OK;
    host_tier tier = {.budget = file_is_open(&self->scratch) ? 0 : all.end,
                      .workers = self->tier->workers};
    storage real;
    spw_status status = storage_init_blank(&real, &tier, all.end);
    if (!status)
        status = storage_reserve(&real);
    if (!status)
        status = time_copy(&real, all, true, &costs->first_write);
    if (!status)
        status = time_copy(&real, all, true, &costs->write);
    if (!status)
        status = time_copy(&real, all, false, &costs->read);
    storage_finish(&real);
    return status;
}

static spw_status know_store(storage *self) {
    return self->costs.write > 0 ? SPW_OK : time_store(self);
}

spw_status rehearse_read(storage *self, region bytes) {
    uint64_t in_file = range_set_bytes(&self->place.in_file, bytes.first) * bytes.count;
    uint64_t in_store = region_bytes(bytes) - in_file;
    spw_status status = in_file && self->costs.input == 0 ? time_input(self) : SPW_OK;
    if (!status && in_store)
        status = know_store(self);
    double input = (double)in_file * self->costs.input;
    timeline_of(self)->input_seconds += input;
    timeline_spend(timeline_of(self), input + (double)in_store * self->costs.read);
    return status;
}

/* Passes sweep, so an array's first bytes to be written are all different ones. */
static double fresh_bytes(storage *self, uint64_t bytes) {
    uint64_t fresh = self->wrapped ? 0 : min_u64(bytes, self->place.bytes - self->costs.touched);
    self->costs.touched += fresh;
    return (double)fresh;
}

spw_status rehearse_touch(storage *self, span range) {
    spw_status status = know_touch(self);
    double fresh = fresh_bytes(self, subtract_or_zero(range.end, self->costs.touched));
    timeline_spend(timeline_of(self), fresh * self->costs.touch);
    return status;
}

spw_status rehearse_write(storage *self, region bytes) {
    const host_costs *costs = &self->costs;
    spw_status status = know_store(self);
    double fresh = fresh_bytes(self, region_bytes(bytes));
    timeline_spend(timeline_of(self), (double)region_bytes(bytes) * costs->write +
                                          fresh * fmax(costs->first_write - costs->write, 0));
    return status;
}

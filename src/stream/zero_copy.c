/* Running a launch on a CPU straight on the arrays' own memory. */
#include <stdlib.h>

#include "base/system.h"
#include "stream/stream.h"
#include "stream/tiles.h"

/* Cores idle at the end of each tile, but larger tiles delay the progress bar and Ctrl-C. */
#define MOST_TILE_BYTES GIB

/* An array's bytes as one tile's kernel gets them. */
typedef struct loan {
    array_state *state;
    span touched, written;
    /* Near its ends an array lacks the margin that keeps a stray access from faulting. The kernel
     * then gets this copy, which has the margin. */
    char *copy;
    uint64_t copy_bytes;
} loan;

typedef struct tile_loans {
    loan loans[MAX_ARGUMENTS];
    tile_buffer buffers[MAX_ARGUMENTS];
} tile_loans;

bool zero_copy_can_use(const array_state *state, span bytes, uint64_t alignment) {
    return span_is_empty(bytes) || (state->memory && (uintptr_t)state->memory % alignment == 0 &&
                                    range_set_bytes(&state->place.in_file, bytes) == 0);
}

static uint64_t margin_of(const use *self) {
    return self->whole ? 0 : round_up(self->margin, ALIGNMENT);
}

static bool lacks_margin_below(const use *self, uint64_t begin) {
    return begin < margin_of(self);
}

static bool lacks_margin_above(const use *self, uint64_t end) {
    return end + margin_of(self) > self->array->bytes;
}

/* Groups near an array's ends get tiles of their own, so that little has to be copied. */
static bool makes_one_tile(const launch *self, span groups, uint64_t most_bytes) {
    for (const use *use = self->uses; use < self->uses + self->use_count; use++) {
        span first = use_reach(self, use, TOUCHED, (span){groups.begin, groups.begin + 1});
        span last = use_reach(self, use, TOUCHED, (span){groups.end - 1, groups.end});
        if (use->whole)
            continue;
        if (span_bytes(use_reach(self, use, TOUCHED, groups)) > most_bytes ||
            lacks_margin_below(use, first.begin) != lacks_margin_below(use, last.begin) ||
            lacks_margin_above(use, first.end) != lacks_margin_above(use, last.end))
            return false;
    }
    return true;
}

static uint64_t tile_end(const launch *self, uint64_t first, uint64_t most_bytes) {
    uint64_t good = first + 1, bad = self->end_group + 1;
    while (good + 1 < bad) {
        uint64_t end = good + (bad - good) / 2;
        if (makes_one_tile(self, (span){first, end}, most_bytes))
            good = end;
        else
            bad = end;
    }
    return good;
}

static spw_status lend(device *device, const launch *tile, size_t index, tile_loans *all) {
    const use *use = &tile->uses[index];
    loan *self = &all->loans[index];
    *self = (loan){array_state_of(use->array), use_span(tile, use, TOUCHED),
                   .written = use_span(tile, use, WRITTEN)};
    span touched = self->touched;
    device_buffer **buffer = &all->buffers[index].buffer;
    all->buffers[index].origin = (int64_t)touched.begin;
    if (!span_is_empty(touched) && !lacks_margin_below(use, touched.begin) &&
        !lacks_margin_above(use, touched.end))
        return device->hooks->borrow(device, self->state->memory + touched.begin,
                                     span_bytes(touched), use->writes, buffer);
    uint64_t lead = margin_of(use) + touched.begin % ALIGNMENT;
    all->buffers[index].origin -= (int64_t)lead;
    self->copy_bytes = max_u64(lead + span_bytes(touched) + margin_of(use), ALIGNMENT);
    spw_status status = pages_allocate(self->copy_bytes, &self->copy);
    if (!status && !span_is_empty(touched))
        status = array_state_read(self->state, touched, self->copy + lead);
    return status ? status
                  : device->hooks->borrow(device, self->copy, self->copy_bytes, true, buffer);
}

static spw_status take_results(device *device, const tile_loans *all, size_t index) {
    const loan *self = &all->loans[index];
    if (span_is_empty(self->written))
        return SPW_OK;
    uint64_t offset = (uint64_t)((int64_t)self->written.begin - all->buffers[index].origin);
    spw_status status = device->hooks->publish(
        device, (device_address){all->buffers[index].buffer, offset}, span_bytes(self->written));
    if (!status && self->copy)
        status =
            array_state_write_region(self->state, strided_of(self->written), self->copy + offset);
    return status ? status : array_state_mark_written(self->state, self->written);
}

static spw_status run_tile(stream *stream, const launch *tile, tile_loans *all) {
    device *device = stream->pool.device;
    spw_status status = SPW_OK;
    size_t lent = 0;
    while (!status && lent < tile->use_count)
        status = lend(device, tile, lent++, all);
    tile_request request = {tile, .buffers = all->buffers};
    span groups = {tile->first_group, tile->end_group};
    uint64_t reached = tile->first_group;
    if (!status)
        status = transfers_drain(&stream->transfers,
                                 tiles_queue(&stream->pool, &request, groups, &reached));
    stream->pool.report->launches_done +=
        (double)(reached - tile->first_group) / (double)launch_groups(tile);
    for (size_t i = 0; i < lent; i++) {
        if (!status)
            status = take_results(device, all, i);
        if (all->buffers[i].buffer)
            device->hooks->release(device, all->buffers[i].buffer);
        all->buffers[i].buffer = NULL;
        pages_free(all->loans[i].copy, all->loans[i].copy_bytes);
    }
    return status;
}

spw_status zero_copy_run(stream *stream, launch *launch) {
    uint64_t most_bytes = min_u64(MOST_TILE_BYTES, stream->pool.limits.block / 2);
    tile_loans *all = calloc(1, sizeof *all);
    spw_status status = all ? SPW_OK : fail_no_memory();
    while (!status && launch->first_group < launch->end_group) {
        struct launch tile = *launch;
        tile.end_group = launch->first_group = tile_end(launch, tile.first_group, most_bytes);
        status = stream->proceed(stream->user);
        if (!status)
            status = run_tile(stream, &tile, all);
    }
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
        array_state_of(use->array)->last_place = SPW_PLACE_HOST;
        array_state_of(use->array)->last_resident_bytes = 0;
    }
    free(all);
    return status;
}

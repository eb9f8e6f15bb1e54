/* The launches and lanes of a pass. */
#include "plan/pass.h"

#include <stdlib.h>

enum {
    /* Each array shrinks everybody's tiles. One launch may still have more. */
    MOST_FUSED_ARRAYS = 64
};

size_t chain_next_use(chain self, size_t start, const placement *array) {
    while (start < self.count && !launch_use_of(self.launches[start], array))
        start++;
    return start;
}

span chain_dead_bytes(chain self, size_t start, const placement *array) {
    size_t next = chain_next_use(self, start, array);
    if (next < self.count)
        return use_filled(self.launches[next], launch_use_of(self.launches[next], array));
    return array->held ? (span){0, 0} : placement_all(array);
}

static size_t find_or_add_lane(pass *self, placement *array) {
    size_t index = 0;
    while (index < self->lane_count && self->lanes[index].array != array)
        index++;
    if (index == self->lane_count)
        self->lanes[self->lane_count++] =
            (lane){.array = array, .in_host = array->resident.form == RESIDENT_WHOLE_IN_HOST};
    return index;
}

spw_status pass_init(pass *self, chain chain, size_t most_depth) {
    size_t uses = 0;
    for (size_t k = 0; k < most_depth; k++)
        uses += chain.launches[k]->use_count;
    size_t lanes = min_u64(uses, MOST_FUSED_ARRAYS + 2 * MAX_ARGUMENTS) + 1;
    *self = (pass){.chain = chain,
                   .launches = calloc(most_depth + 1, sizeof *self->launches),
                   .lanes = calloc(lanes, sizeof *self->lanes),
                   .lane_of_use = calloc(uses + 1, sizeof *self->lane_of_use),
                   .tracks = calloc(uses + 1, sizeof *self->tracks),
                   .fronts = calloc(lanes, sizeof *self->fronts),
                   .before = calloc(most_depth + 1, sizeof *self->before),
                   .after = calloc(most_depth + 1, sizeof *self->after),
                   .windows = calloc(lanes, sizeof *self->windows)};
    if (!self->launches || !self->lanes || !self->lane_of_use || !self->fronts || !self->before ||
        !self->after || !self->windows || !self->tracks)
        return fail_no_memory();
    size_t *slot = self->lane_of_use;
    for (size_t k = 0; k < most_depth; k++) {
        const launch *launch = chain.launches[k];
        for (size_t u = 0; u < launch->use_count; u++) {
            self->tracks[slot - self->lane_of_use] = track_make(launch, &launch->uses[u]);
            *slot++ = find_or_add_lane(self, launch->uses[u].array);
        }
        if (k &&
            (self->lane_count > MOST_FUSED_ARRAYS || launch->alone || chain.launches[0]->alone))
            break;
        self->most_depth = k + 1;
    }
    return SPW_OK;
}

void pass_finish(pass *self) {
    free(self->launches);
    free(self->lanes);
    free(self->lane_of_use);
    free(self->tracks);
    free(self->fronts);
    free(self->before);
    free(self->after);
    free(self->windows);
    *self = (pass){0};
}

uint64_t lane_bytes_in(const lane *self, const range_set *set, span bytes, span dead) {
    if (!layering_is_flat(self->shape)) {
        double share =
            (double)range_set_bytes(set, placement_all(self->array)) / (double)self->array->bytes;
        return (uint64_t)(share * (double)lane_bytes(self, bytes, dead));
    }
    return range_set_bytes(set, bytes) - range_set_bytes(set, span_overlap(bytes, dead));
}

/* How far one launch that wraps pushes the earlier ones past each end. */
static uint64_t overrun(const extent *self) {
    return self->reach + self->write_reach + self->rows_a_group - 1;
}

/* Returns false if the launch cannot share the frame. */
static bool join_framing(framing *self, const extent *extent) {
    if (!extent_reshapes(extent))
        return true;
    uint64_t step = max_u64(self->step, extent->rows_a_group);
    if (self->step &&
        (self->total != extent->length || step % min_u64(self->step, extent->rows_a_group)))
        return false;
    *self = (framing){.step = step,
                      .pad = max_u64(self->pad, extent_pad(extent)),
                      .most_length =
                          min_u64(self->step ? self->most_length : UINT64_MAX, extent->most_length),
                      .total = extent->length,
                      .wraps = extent->wraps};
    return true;
}

/* Lays the ring out as a line. Returns the row of it that is the extent's first. */
static uint64_t unroll(pass *self) {
    uint64_t lead = self->framing.pad + self->framing.step;
    for (size_t k = 0; k < self->depth; k++)
        lead += overrun(&self->launches[k].extent);
    lead = round_up(lead, self->framing.step);
    self->copied = 0;
    span needed = {lead, lead + self->framing.total};
    for (size_t k = self->depth; k--;) {
        launch *launch = &self->launches[k];
        const extent *extent = &launch->extent;
        uint64_t size = extent->rows_a_group,
                 groups = divide_up(needed.end + extent->write_reach, size);
        launch->first_group = (needed.begin - extent->write_reach) / size;
        launch->end_group = launch->grid.groups[launch->grid.cut] = groups;
        launch->real_items = launch->grid.global[launch->grid.cut] = groups * size;
        needed = (span){launch->first_group * size - extent->reach, groups * size + extent->reach};
    }
    return lead;
}

static void open_lane(lane *self, const launch *launch, const use *use, uint64_t lead) {
    layering shape = use_shape(launch, use);
    *self = (lane){.array = use->array,
                   .name = use->name,
                   .shape = shape,
                   .lead = shape.periodic ? lead * shape.row_bytes : 0,
                   .in_host = self->in_host,
                   .accumulates = use->accumulates};
}

static void join_lane(lane *self, const launch *launch, const use *use) {
    span touched = use_span(launch, use, TOUCHED), filled = use_filled(launch, use);
    bool follows_on = filled.begin == self->dead_before.end && filled.begin >= self->touched.end;
    if (span_is_empty(self->touched) || follows_on)
        self->dead_before = span_hull(self->dead_before, filled);
    self->whole |= use->whole;
    self->constant |= use->constant;
    self->writes |= use->writes;
    if (self->accumulates != use->accumulates)
        self->accumulates = ACCESS_READ;
    self->margin = max_u64(self->margin, use->margin);
    self->touched = span_hull(self->touched, touched);
    self->most_in_one = max_u64(self->most_in_one, span_bytes(touched));
    self->written = span_hull(self->written, use_span(launch, use, WRITTEN));
    self->in_place = self->whole || !launch->reshaped;
}

static bool can_share_lane(const lane *self, const use *use) {
    bool commutes = access_accumulates(use->accumulates) && use->accumulates == self->accumulates;
    bool must_wait = (self->whole || use->whole) && (self->writes || use->writes) && !commutes;
    return !must_wait && layering_equals(self->shape, use->shape);
}

/* Returns the first launch that cannot stream with the earlier ones, or the depth. */
static size_t describe_lanes(pass *self, uint64_t lead) {
    size_t first_misfit = self->depth;
    const size_t *slot = self->lane_of_use;
    self->lane_count = 0;
    for (size_t k = 0; k < self->depth; k++) {
        const launch *launch = &self->launches[k];
        for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++, slot++) {
            if (*slot == self->lane_count)
                open_lane(&self->lanes[self->lane_count++], launch, use, lead);
            else if (k < first_misfit && !can_share_lane(&self->lanes[*slot], use))
                first_misfit = k;
            join_lane(&self->lanes[*slot], launch, use);
        }
    }
    return first_misfit;
}

/* Takes up to `depth` launches: fewer if they are `reshaped` and one cannot share the frame. */
static void take_launches(pass *self, size_t depth, bool reshaped) {
    self->framing = (framing){0};
    uint64_t overruns = 0;
    for (self->depth = 0; self->depth < depth; self->depth++) {
        launch *copy = &self->launches[self->depth];
        if (self->depth == self->copied)
            *copy = *self->chain.launches[self->copied++];
        copy->reshaped = reshaped;
        const extent *extent = &copy->extent;
        overruns += extent->wraps ? overrun(extent) : 0;
        /* Past a quarter of the ring, recomputing would cost more than the bus. */
        bool wraps_alike =
            extent->wraps == self->launches[0].extent.wraps && overruns <= extent->length / 4;
        if (reshaped && ((self->depth && !wraps_alike) || !join_framing(&self->framing, extent)))
            break;
    }
}

size_t pass_fusable_depth(pass *self) {
    take_launches(self, self->most_depth, true);
    return describe_lanes(self, 0);
}

static bool is_written_later(chain chain, size_t start, const placement *array) {
    for (size_t k = start; k < chain.count; k++) {
        const use *use = launch_use_of(chain.launches[k], array);
        if (use && use->writes)
            return true;
    }
    return false;
}

static void look_ahead(const pass *self, lane *lane) {
    layering shape = lane->shape;
    span layer = {lane->lead, lane->lead + shape.layer_bytes};
    lane->written = span_overlap(lane->written, layer);
    lane->next_use = chain_next_use(self->chain, self->depth, lane->array);
    lane->dead_after = chain_dead_bytes(self->chain, lane->next_use, lane->array);
    if (!layering_is_flat(shape)) {
        bool all =
            lane->dead_after.begin == 0 && lane->dead_after.end >= shape.layers * shape.layer_bytes;
        lane->dead_after = all ? layer : (span){0, 0};
    }
    lane->is_awaited = lane->writes && lane->array->wanted &&
                       !is_written_later(self->chain, lane->next_use, lane->array);
}

static bool launches_march(const pass *self) {
    uint64_t in_all = 0, in_one = 0;
    for (const lane *lane = self->lanes; lane < self->lanes + self->lane_count; lane++) {
        in_all += lane->whole ? 0 : span_bytes(lane->touched);
        in_one += lane->whole ? 0 : lane->most_in_one;
    }
    return !self->framing.step && in_all / 2 > in_one;
}

static void describe(pass *self, size_t depth, bool reshaped) {
    take_launches(self, depth, reshaped);
    describe_lanes(self, self->framing.wraps ? unroll(self) : 0);
    for (size_t i = 0; i < self->lane_count; i++)
        look_ahead(self, &self->lanes[i]);
    self->marches = launches_march(self);
}

void pass_set_depth(pass *self, size_t depth) {
    describe(self, depth, true);
}

bool pass_set_in_core(pass *self, size_t depth) {
    describe(self, depth, false);
    for (size_t k = 0; k < depth; k++) {
        const extent *extent = &self->launches[k].extent;
        if (extent_reshapes(extent) && extent->length > extent->most_length)
            return false;
    }
    return true;
}

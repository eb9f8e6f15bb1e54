/* The launches and arrays of a pass. */
#include "plan/pass.h"

#include <stdlib.h>

enum {
    /* Each array shrinks everybody's tiles. One launch may still have more. */
    MOST_FUSED_ARRAYS = 64
};

static const sequel *find_sequel(const chain *self, const placement *place) {
    for (size_t i = 0; i < self->sequel_count; i++)
        if (self->sequels[i].place == place)
            return &self->sequels[i];
    return NULL;
}

size_t chain_next_use(const chain *self, size_t start, const placement *place) {
    const sequel *sequel = find_sequel(self, place);
    for (size_t k = start; k < (sequel ? self->due : self->count); k++)
        if (launch_use_of(self->launches[k], place))
            return k;
    return sequel ? self->due : NEVER_USED;
}

span chain_dead_bytes(const chain *self, size_t start, const placement *place) {
    size_t next = chain_next_use(self, start, place);
    if (next == NEVER_USED)
        return place->held ? (span){0, 0} : placement_all(place);
    const sequel *sequel = next == self->due ? find_sequel(self, place) : NULL;
    return sequel ? sequel->dead
                  : use_filled(self->launches[next], launch_use_of(self->launches[next], place));
}

bool chain_writes(const chain *self, size_t start, const placement *place) {
    const sequel *sequel = find_sequel(self, place);
    for (size_t k = start; k < (sequel ? self->due : self->count); k++) {
        const use *use = launch_use_of(self->launches[k], place);
        if (use && use->writes)
            return true;
    }
    return sequel && sequel->is_written;
}

static size_t find_or_add_array(pass *self, placement *place) {
    size_t index = 0;
    while (index < self->array_count && self->arrays[index].place != place)
        index++;
    if (index == self->array_count)
        self->arrays[self->array_count++] =
            (pass_array){.place = place, .in_host = place->resident.form == RESIDENT_WHOLE_IN_HOST};
    return index;
}

spw_status pass_init(pass *self, chain chain, size_t most_depth) {
    size_t uses = 0;
    for (size_t k = 0; k < most_depth; k++)
        uses += chain.launches[k]->use_count;
    size_t arrays = min_u64(uses, MOST_FUSED_ARRAYS + 2 * MAX_ARGUMENTS) + 1;
    *self = (pass){.chain = chain,
                   .launches = calloc(most_depth + 1, sizeof *self->launches),
                   .arrays = calloc(arrays, sizeof *self->arrays),
                   .array_of_use = calloc(uses + 1, sizeof *self->array_of_use),
                   .ranges = calloc(uses + 1, sizeof *self->ranges),
                   .fronts = calloc(arrays, sizeof *self->fronts),
                   .before = calloc(most_depth + 1, sizeof *self->before),
                   .after = calloc(most_depth + 1, sizeof *self->after),
                   .windows = calloc(arrays, sizeof *self->windows)};
    if (!self->launches || !self->arrays || !self->array_of_use || !self->fronts || !self->before ||
        !self->after || !self->windows || !self->ranges)
        return fail_no_memory();
    size_t *slot = self->array_of_use;
    for (size_t k = 0; k < most_depth; k++) {
        const launch *launch = chain.launches[k];
        for (size_t u = 0; u < launch->use_count; u++) {
            self->ranges[slot - self->array_of_use] = affine_range_make(launch, &launch->uses[u]);
            *slot++ = find_or_add_array(self, launch->uses[u].array);
        }
        if (k &&
            (self->array_count > MOST_FUSED_ARRAYS || launch->alone || chain.launches[0]->alone))
            break;
        self->most_depth = k + 1;
    }
    return SPW_OK;
}

void pass_finish(pass *self) {
    free(self->launches);
    free(self->arrays);
    free(self->array_of_use);
    free(self->ranges);
    free(self->fronts);
    free(self->before);
    free(self->after);
    free(self->windows);
    *self = (pass){0};
}

uint64_t pass_array_bytes_in(const pass_array *self, const range_set *set, span bytes, span dead) {
    if (!layering_is_flat(self->shape)) {
        double share =
            (double)range_set_bytes(set, placement_all(self->place)) / (double)self->place->bytes;
        return (uint64_t)(share * (double)pass_array_bytes(self, bytes, dead));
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

static void open_array(pass_array *self, const launch *launch, const use *use, uint64_t lead) {
    layering shape = use_shape(launch, use);
    *self = (pass_array){.place = use->array,
                         .name = use->name,
                         .shape = shape,
                         .lead = shape.periodic ? lead * shape.row_bytes : 0,
                         .in_host = self->in_host,
                         .accumulates = use->accumulates};
}

static void join_array(pass_array *self, const launch *launch, const use *use) {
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

static bool can_share_array(const pass_array *self, const use *use) {
    bool commutes = access_accumulates(use->accumulates) && use->accumulates == self->accumulates;
    bool must_wait = (self->whole || use->whole) && (self->writes || use->writes) && !commutes;
    return !must_wait && layering_equals(self->shape, use->shape);
}

/* Returns the first launch that cannot stream with the earlier ones, or the depth. */
static size_t describe_arrays(pass *self, uint64_t lead) {
    size_t first_misfit = self->depth;
    const size_t *slot = self->array_of_use;
    self->array_count = 0;
    for (size_t k = 0; k < self->depth; k++) {
        const launch *launch = &self->launches[k];
        for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++, slot++) {
            if (*slot == self->array_count)
                open_array(&self->arrays[self->array_count++], launch, use, lead);
            else if (k < first_misfit && !can_share_array(&self->arrays[*slot], use))
                first_misfit = k;
            join_array(&self->arrays[*slot], launch, use);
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
    return describe_arrays(self, 0);
}

static void look_ahead(const pass *self, pass_array *array) {
    layering shape = array->shape;
    span layer = {array->lead, array->lead + shape.layer_bytes};
    array->written = span_overlap(array->written, layer);
    array->next_use = chain_next_use(&self->chain, self->depth, array->place);
    array->dead_after = chain_dead_bytes(&self->chain, array->next_use, array->place);
    if (!layering_is_flat(shape)) {
        bool all = array->dead_after.begin == 0 &&
                   array->dead_after.end >= shape.layers * shape.layer_bytes;
        array->dead_after = all ? layer : (span){0, 0};
    }
    array->is_awaited = array->writes && array->place->wanted &&
                        !chain_writes(&self->chain, array->next_use, array->place);
}

static bool launches_march(const pass *self) {
    uint64_t in_all = 0, in_one = 0;
    for (const pass_array *array = self->arrays; array < self->arrays + self->array_count;
         array++) {
        in_all += array->whole ? 0 : span_bytes(array->touched);
        in_one += array->whole ? 0 : array->most_in_one;
    }
    return !self->framing.step && in_all / 2 > in_one;
}

static void describe(pass *self, size_t depth, bool reshaped) {
    take_launches(self, depth, reshaped);
    describe_arrays(self, self->framing.wraps ? unroll(self) : 0);
    for (size_t i = 0; i < self->array_count; i++)
        look_ahead(self, &self->arrays[i]);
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

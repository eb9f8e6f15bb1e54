/* Which launches can share a pass, and what they do together to each array. */
#include "plan/pass.h"

#include <math.h>
#include <stdlib.h>

#include "plan/dependence.h"

enum {
    /* Every further array makes all tiles smaller. A single launch may still have more arrays. */
    MOST_FUSED_ARRAYS = 64,
    /* An array below this share of the largest, such as a reduction's result, takes no room worth
     * counting. Such arrays only make planning slower. */
    SMALL_SHARE = 1024,
    MOST_ARRAYS_WITH_SMALL = 256,
    /* A launch that leaves out less than this share of an array sweeps it like any other. */
    LEAST_SKIPPED_SHARE = 8,
    /* A local launch below this share of the largest one's work-items is a source or a receiver. */
    FEW_ITEMS_SHARE = 64
};

static size_t find_or_add_array(pass *self, placement *place) {
    size_t index = 0;
    while (index < self->array_count && self->arrays[index].place != place)
        index++;
    if (index == self->array_count)
        self->arrays[self->array_count++] =
            (pass_array){place, .in_host = place->resident.form == RESIDENT_WHOLE_IN_HOST};
    return index;
}

static bool has_too_many_arrays(const pass *self) {
    if (self->array_count <= MOST_FUSED_ARRAYS)
        return false;
    uint64_t largest = 0, large_count = 0;
    for (const pass_array *array = self->arrays; array < pass_arrays_end(self); array++)
        largest = max_u64(largest, array->place->bytes);
    for (const pass_array *array = self->arrays; array < pass_arrays_end(self); array++)
        large_count += array->place->bytes > largest / SMALL_SHARE;
    return large_count > MOST_FUSED_ARRAYS || self->array_count > MOST_ARRAYS_WITH_SMALL;
}

spw_status pass_init(pass *self, chain chain, size_t most_depth) {
    size_t uses = 0;
    for (size_t k = 0; k < most_depth; k++)
        uses += chain.launches[k]->use_count;
    size_t arrays = min_u64(uses, MOST_ARRAYS_WITH_SMALL + 2 * MAX_ARGUMENTS) + 1;
    *self = (pass){.chain = chain,
                   .subrounds = 1,
                   .launches = calloc(most_depth + 1, sizeof *self->launches),
                   .arrays = calloc(arrays, sizeof *self->arrays),
                   .uses = calloc(uses + 1, sizeof *self->uses),
                   .local_uses = calloc(most_depth + 1, sizeof(pass_use *)),
                   .before = calloc(most_depth + 1, sizeof *self->before),
                   .after = calloc(most_depth + 1, sizeof *self->after),
                   .trial = calloc(most_depth + 1, sizeof *self->trial),
                   .is_small = calloc(most_depth + 1, sizeof *self->is_small),
                   .frontiers = calloc(arrays, sizeof *self->frontiers),
                   .needed = calloc(arrays, sizeof *self->needed),
                   .carried = calloc(arrays, sizeof *self->carried)};
    if (!self->launches || !self->arrays || !self->uses || !self->local_uses || !self->before ||
        !self->after || !self->trial || !self->is_small || !self->frontiers || !self->needed ||
        !self->carried)
        return fail_no_memory();
    pass_use *next = self->uses;
    for (size_t k = 0; k < most_depth; k++) {
        const launch *launch = chain.launches[k];
        for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
            *next++ = (pass_use){find_or_add_array(self, use->array),
                                 .range = affine_range_make(launch, use)};
        if (k && (has_too_many_arrays(self) || launch->alone || chain.launches[0]->alone))
            break;
        self->most_depth = k + 1;
    }
    return SPW_OK;
}

void pass_finish(pass *self) {
    free(self->launches);
    free(self->arrays);
    free(self->uses);
    free((void *)self->local_uses);
    free(self->before);
    free(self->after);
    free(self->trial);
    free(self->is_small);
    free(self->frontiers);
    free(self->needed);
    free(self->carried);
    *self = (pass){0};
}

/* ---- Launches */

/* How many rows a launch that wraps makes the earlier launches run past each end of the extent. */
static uint64_t overrun(const extent *self) {
    return self->halo + self->write_halo + self->rows_a_group - 1;
}

/* Returns false if a launch with this extent cannot share the frame. */
static bool join_frame(shared_frame *self, const extent *extent) {
    if (!extent_reshapes(extent))
        return true;
    uint64_t step = max_u64(self->step, extent->rows_a_group);
    if (self->step &&
        (self->total != extent->length || step % min_u64(self->step, extent->rows_a_group)))
        return false;
    uint64_t most_length = self->step ? self->most_length : UINT64_MAX;
    *self = (shared_frame){.step = step,
                           .pad = max_u64(self->pad, extent_pad(extent)),
                           .most_length = min_u64(most_length, extent->most_length),
                           .total = extent->length,
                           .wraps = extent->wraps};
    return true;
}

/* Takes up to `depth` launches. A streamed pass stops at the first that cannot share the frame. */
static void take_launches(pass *self, size_t depth, bool streamed) {
    self->frame = (shared_frame){0};
    uint64_t overruns = 0;
    for (self->depth = 0; self->depth < depth; self->depth++) {
        launch *copy = &self->launches[self->depth];
        if (self->depth == self->copied)
            *copy = *self->chain.launches[self->copied++];
        copy->streamed = streamed;
        const extent *extent = &copy->extent;
        overruns += extent->wraps ? overrun(extent) : 0;
        /* Past a quarter of the extent, recomputing would cost more than the bus. */
        bool wraps_alike =
            extent->wraps == self->launches[0].extent.wraps && overruns <= extent->length / 4;
        if (streamed && ((self->depth && !wraps_alike) || !join_frame(&self->frame, extent)))
            break;
    }
}

/* Lays a periodic extent out as a line, on which each launch covers what the later launches read.
 * Returns the row of that line which is the extent's first. */
static uint64_t unroll(pass *self) {
    uint64_t start_row = self->frame.pad + self->frame.step;
    for (size_t k = 0; k < self->depth; k++)
        start_row += overrun(&self->launches[k].extent);
    start_row = round_up(start_row, self->frame.step);
    self->copied = 0;
    span needed = {start_row, start_row + self->frame.total};
    for (size_t k = self->depth; k--;) {
        launch *launch = &self->launches[k];
        const extent *extent = &launch->extent;
        uint64_t size = extent->rows_a_group;
        uint64_t groups = divide_up(needed.end + extent->write_halo, size);
        launch->first_group = (needed.begin - extent->write_halo) / size;
        launch->end_group = launch->grid.groups[launch->grid.cut] = groups;
        launch->real_items = launch->grid.global[launch->grid.cut] = groups * size;
        needed = (span){launch->first_group * size - extent->halo, groups * size + extent->halo};
    }
    return start_row;
}

/* ---- Arrays */

static void open_array(pass_array *self, const launch *launch, const use *use, uint64_t start_row) {
    layering shape = use_shape(launch, use);
    *self = (pass_array){.place = use->array,
                         .shape = shape,
                         .start_offset = shape.periodic ? start_row * shape.row_bytes : 0,
                         .in_host = self->in_host,
                         .accumulates = use->accumulates};
}

/* Returns whether the use is apart from those that the array had before. */
static bool add_use(pass_array *self, const launch *launch, const use *use) {
    span touched = use_span(launch, use, TOUCHED), filled = use_filled(launch, use);
    bool is_apart = span_is_empty(span_overlap(touched, self->touched));
    /* Dead bytes must be dead in every layer that the pass moves. */
    const layering shape = use_shape(launch, use);
    if (shape.mapped.touched & ~self->shape.mapped.touched)
        self->dead_before = (span){0, 0};
    if (self->shape.mapped.touched & ~shape.mapped.touched)
        filled = (span){0, 0};
    layering_join(&self->shape, shape);
    bool follows_on = filled.begin == self->dead_before.end && filled.begin >= self->touched.end;
    if (span_is_empty(self->touched) || follows_on)
        self->dead_before = span_hull(self->dead_before, filled);
    self->whole |= use->whole;
    self->falls |= use->falls;
    self->constant |= use->constant;
    self->writes |= use->writes;
    if (self->accumulates != use->accumulates)
        self->accumulates = ACCESS_READ;
    self->margin = max_u64(self->margin, use->margin);
    self->touched = span_hull(self->touched, touched);
    self->most_in_one = max_u64(self->most_in_one, span_bytes(touched));
    self->is_swept_evenly |= !launch->irregular && !use_fixed_ranges(use);
    if (launch->provisional)
        self->is_provisional |= use->writes;
    else
        self->written = span_hull(self->written, use_span(launch, use, WRITTEN));
    return is_apart;
}

/* Where an array that is whole or falls is written, the dependence test would hold the later launch
 * back until the earlier launch had ended, and the windows would grow to hold everything. */
static bool must_wait(const pass_array *self, const use *use) {
    bool commutes = access_accumulates(use->accumulates) && use->accumulates == self->accumulates;
    return (self->whole || use->whole || self->falls || use->falls) &&
           (self->writes || use->writes) && !commutes;
}

static bool can_stream_with(const pass_array *self, const use *use) {
    return !must_wait(self, use) && layering_equals(self->shape, use->shape);
}

/* Merges the uses into the arrays. Returns the first launch that cannot stream with the earlier
 * launches, or the depth if all can. */
static size_t merge_uses(pass *self, uint64_t start_row) {
    size_t fusable = self->depth;
    pass_use *next = self->uses;
    self->array_count = 0;
    self->first_provisional = self->depth;
    for (size_t k = 0; k < self->depth; k++) {
        const launch *launch = &self->launches[k];
        if (launch->provisional)
            self->first_provisional = min_u64(self->first_provisional, k);
        for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++, next++) {
            pass_array *array = &self->arrays[next->array];
            if (next->array == self->array_count)
                open_array(&self->arrays[self->array_count++], launch, use, start_row);
            else if (k < fusable && !can_stream_with(array, use))
                fusable = k;
            next->is_apart = add_use(array, launch, use);
        }
    }
    return fusable;
}

/* Fills in what the rest of the chain tells of the array. */
static void look_ahead(const pass *self, pass_array *array) {
    layering shape = array->shape;
    span layer = {array->start_offset, array->start_offset + shape.layer_bytes};
    array->written = span_overlap(array->written, layer);
    array->next_use = chain_next_use(&self->chain, self->depth, array->place);
    span dead = chain_dead_bytes(&self->chain, array->next_use, array->place);
    span all = layering_is_mapped(shape)
                   ? layering_hull(shape, array->place, shape.mapped.touched, layer)
                   : (span){0, shape.layers * shape.layer_bytes};
    array->dead_after = layering_is_flat(shape) ? dead
                        : span_holds(dead, all) ? layer
                                                : (span){0, 0};
    array->is_awaited = array->writes && array->place->wanted &&
                        !chain_writes(&self->chain, array->next_use, array->place);
}

/* The largest array that slides decides, since its window matters most. */
static const pass_use *find_local_use(const pass *self, const launch *launch,
                                      const pass_use *uses) {
    const pass_use *found = NULL;
    uint64_t swept = 0;
    for (const pass_use *use = uses; use < uses + launch->use_count; use++) {
        const pass_array *array = &self->arrays[use->array];
        bool slides = array->kind == WINDOW_SLIDING || array->kind == WINDOW_MAPPED;
        if (slides && !array->falls && span_bytes(array->touched) > swept) {
            found = use;
            swept = span_bytes(array->touched);
        }
    }
    if (!found || self->frame.step)
        return NULL;
    /* Listed positions may lie anywhere, and must not draw the window ahead of the sweep. */
    if (launch->irregular && self->arrays[found->array].is_swept_evenly)
        return found;
    const span own = {affine_range_begin(launch, &found->range, TOUCHED, launch->first_group),
                      affine_range_end(launch, &found->range, TOUCHED, launch->end_group)};
    return span_bytes(own) < swept - swept / LEAST_SKIPPED_SHARE ? found : NULL;
}

/* Sources and receivers have no halo worth counting, and no tile in most subrounds. */
static void find_small_launches(pass *self) {
    const launch *largest = self->launches, *end = self->launches + self->depth;
    double most_items = 0;
    for (const launch *each = self->launches; each < end; each++) {
        double items = grid_items(&each->grid, launch_groups(each));
        largest = items > most_items ? each : largest;
        most_items = fmax(most_items, items);
    }
    self->large_launches = 0;
    self->tiles_a_round = 0;
    for (size_t k = 0; k < self->depth; k++) {
        const launch *each = &self->launches[k];
        const double groups = (double)launch_groups(each) / (double)launch_groups(largest);
        self->is_small[k] =
            self->local_uses[k] &&
            grid_items(&each->grid, launch_groups(each)) * FEW_ITEMS_SHARE <= most_items;
        self->large_launches += !self->is_small[k];
        self->tiles_a_round += self->is_small[k] ? fmin(groups, 1) / 2 : 1;
    }
}

static void describe(pass *self, size_t depth, bool streamed) {
    take_launches(self, depth, streamed);
    merge_uses(self, self->frame.wraps ? unroll(self) : 0);
    uint64_t in_all = 0, in_one = 0;
    for (pass_array *array = self->arrays; array < pass_arrays_end(self); array++) {
        array->kind = window_choose(array, !streamed);
        look_ahead(self, array);
        in_all += array->whole ? 0 : span_bytes(array->touched);
        in_one += array->whole ? 0 : array->most_in_one;
    }
    self->is_staggered = !self->frame.step && in_all / 2 > in_one;
    const pass_use *uses = self->uses;
    for (size_t k = 0; k < self->depth; uses += self->launches[k++].use_count)
        self->local_uses[k] = find_local_use(self, &self->launches[k], uses);
    find_small_launches(self);
}

size_t pass_fusable_depth(pass *self) {
    take_launches(self, self->most_depth, true);
    return merge_uses(self, 0);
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

/* ---- Why a pass ends */

/* Blames the last launch up to this index whose use of the array is whole or falls. */
static obstacle blame_dependence(const pass *self, size_t index, const placement *place) {
    for (size_t k = index + 1; k--;) {
        const use *use = launch_use_of(self->chain.launches[k], place);
        if (use && (use->whole || use->falls))
            return (obstacle){OBSTACLE_DEPENDENCE, self->chain.launches[k], .use = use};
    }
    return (obstacle){0};
}

obstacle pass_limit(const pass *self) {
    const launch *first = self->chain.launches[0], *next = self->chain.launches[self->most_depth];
    return (obstacle){first->alone || next->alone ? OBSTACLE_ALONE : OBSTACLE_LIMIT,
                      .launch = first->alone ? first : next};
}

obstacle pass_obstacle(const pass *self) {
    const launch *first = self->chain.launches[0], *next = self->chain.launches[self->depth];
    if (first->alone || next->alone)
        return pass_limit(self);
    for (const pass_array *array = self->arrays; array < pass_arrays_end(self); array++) {
        const use *use = launch_use_of(next, array->place);
        if (use && must_wait(array, use))
            return blame_dependence(self, self->depth, array->place);
        if (use && !can_stream_with(array, use))
            return (obstacle){OBSTACLE_LAYERS, next, .use = use};
    }
    shared_frame frame = self->frame;
    if (next->extent.wraps != first->extent.wraps || !join_frame(&frame, &next->extent))
        return (obstacle){OBSTACLE_FRAME, .launch = next};
    return (obstacle){.kind = OBSTACLE_LIMIT};
}

obstacle pass_fixed_window(const pass *self, const pass_array *array) {
    obstacle found = {0};
    bool is_swept = false;
    for (size_t k = 0; !array->whole && k < self->depth; k++) {
        const use *use = launch_use_of(self->chain.launches[k], array->place);
        if (use && use_fixed_ranges(use))
            found = (obstacle){OBSTACLE_FIXED_WINDOW, self->chain.launches[k], .use = use};
        else if (use)
            is_swept = true;
    }
    return is_swept ? found : (obstacle){0};
}

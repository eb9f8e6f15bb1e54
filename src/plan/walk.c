#include "plan/walk.h"

#include <stdlib.h>

/* A shift, a store on each side of what is dead, and likewise fetches for each time round. */
static size_t most_actions_for(const pass_array *array) {
    return 3 + 2 * (array->shape.periodic ? array->widest / array->shape.layer_bytes + 2 : 1);
}

spw_status walk_init(walk *self, plan *plan) {
    pass *pass = &plan->pass;
    size_t most_actions = pass->depth + 1;
    for (size_t i = 0; i < pass->array_count; i++)
        most_actions += most_actions_for(&pass->arrays[i]);
    *self = (walk){.plan = plan,
                   .actions = calloc(most_actions, sizeof *self->actions),
                   .origins = calloc(pass->array_count + 1, sizeof *self->origins),
                   .held = calloc(pass->array_count + 1, sizeof *self->held),
                   .before = calloc(pass->depth, sizeof *self->before),
                   .after = calloc(pass->depth, sizeof *self->after)};
    if (!self->actions || !self->origins || !self->held || !self->before || !self->after)
        return fail_no_memory();
    pass_progress(pass, 0, self->after);
    return SPW_OK;
}

void walk_finish(walk *self) {
    free(self->actions);
    free(self->origins);
    free(self->held);
    free(self->before);
    free(self->after);
    *self = (walk){0};
}

static action *add_action(walk *self, action_kind kind, size_t subject) {
    action *added = &self->actions[self->action_count++];
    *added = (action){kind, self->plan->device, .subject = subject};
    return added;
}

static action *add_copy(walk *self, action_kind kind, size_t index, span bytes) {
    const pass_array *array = &self->plan->pass.arrays[index];
    action *added = add_action(self, kind, index);
    added->bytes = (strided_span){bytes, array->shape.layers, array->shape.layer_bytes};
    added->offset = (uint64_t)((int64_t)bytes.begin - self->origins[index]);
    added->pitch = array->widest;
    return added;
}

uint64_t pass_array_saved_bytes(const pass_array *self) {
    if (!self->shape.periodic || !self->writes)
        return 0;
    uint64_t period = self->shape.layer_bytes;
    span beyond = {self->lead + period, self->touched.end};
    return pass_array_bytes(self, beyond, self->dead_before) ? min_u64(span_bytes(beyond), period)
                                                             : 0;
}

static void add_periodic_copies(walk *self, action_kind kind, size_t index, span bytes) {
    const pass_array *array = &self->plan->pass.arrays[index];
    uint64_t period = array->shape.layer_bytes;
    for (span part = bytes; part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        uint64_t begin = (part.begin % period + period - array->lead % period) % period;
        part.end = min_u64(part.end, part.begin + period - begin);
        action *added = add_copy(self, kind, index, part);
        added->bytes.first = (span){begin, begin + span_bytes(part)};
        added->from_saved_start = array->writes && part.begin >= array->lead + period;
    }
}

static void add_copies(walk *self, action_kind kind, size_t array, span bytes, span dead) {
    span live[2];
    span_without(bytes, dead, live);
    for (size_t i = 0; i < 2; i++) {
        if (self->plan->pass.arrays[array].shape.periodic)
            add_periodic_copies(self, kind, array, live[i]);
        else if (!span_is_empty(live[i]))
            add_copy(self, kind, array, live[i]);
    }
}

static void move_frame(walk *self) {
    const pass *pass = &self->plan->pass;
    const framing *framing = &pass->framing;
    uint64_t needed = pass_rows(pass, pass->windows).begin;
    if (needed == UINT64_MAX)
        return;
    self->first_row = round_down(subtract_or_zero(needed, framing->pad), framing->step);
    if (!framing->wraps)
        self->first_row = min_u64(self->first_row, framing->total - framing->length);
}

frame walk_frame(const walk *self, const launch *launch, span groups) {
    const extent *extent = &launch->extent;
    if (!launch->reshaped && extent_reshapes(extent))
        return (frame){0, extent->length};
    if (extent->layered)
        return (frame){self->first_row / extent->rows_a_group, self->plan->pass.framing.length};
    return extent_frame(extent, &launch->grid, groups);
}

static int64_t origin_for(const walk *self, const pass_array *array, span window) {
    if (array->in_place)
        return -(int64_t)array->place->resident.margin;
    if (array->shape.layers > 1)
        return (int64_t)(self->first_row * array->shape.row_bytes) -
               (int64_t)round_up(array->margin, ALIGNMENT);
    int64_t lowest = (int64_t)min_u64(window.begin, INT64_MAX / 2) - (int64_t)array->margin;
    return lowest - (lowest % ALIGNMENT + ALIGNMENT) % ALIGNMENT;
}

static void slide(walk *self, size_t index, span window) {
    const pass_array *array = &self->plan->pass.arrays[index];
    span held = self->held[index], carried = span_overlap(held, window);
    int64_t origin = origin_for(self, array, window), distance = origin - self->origins[index];
    self->origins[index] = origin;
    self->held[index] = window;
    if (!span_is_empty(carried) && distance)
        add_copy(self, ACTION_SHIFT, index, carried)->distance = (uint64_t)distance;
    span added = {max_u64(window.begin, held.end), window.end};
    add_copies(self, ACTION_FETCH, index, added, array->dead_before);
}

static void add_launches(walk *self) {
    const pass *pass = &self->plan->pass;
    const size_t *arrays = pass->array_of_use;
    for (size_t k = 0; k < pass->depth; arrays += pass->launches[k++].use_count) {
        if (self->after[k] == self->before[k])
            continue;
        action *added = add_action(self, ACTION_LAUNCH, k);
        added->groups = (span){self->before[k], self->after[k]};
        added->arrays = arrays;
    }
}

bool walk_next(walk *self) {
    pass *pass = &self->plan->pass;
    if (self->rounds_done == pass->rounds)
        return false;
    uint64_t *spare = self->before;
    self->before = self->after;
    self->after = spare;
    pass_progress(pass, ++self->rounds_done, self->after);
    self->action_count = 0;

    pass_windows(pass, self->before, self->after, pass->windows);
    move_frame(self);
    for (size_t i = 0; i < pass->array_count; i++)
        slide(self, i, pass->windows[i]);
    add_launches(self);

    pass_windows(pass, self->after, self->after, pass->windows);
    for (size_t i = 0; i < pass->array_count; i++) {
        const pass_array *array = &pass->arrays[i];
        span passed = span_overlap(self->held[i], (span){0, pass->windows[i].begin});
        add_copies(self, ACTION_WRITE_BACK, i, span_overlap(passed, array->written),
                   array->dead_after);
    }
    return true;
}

void walk_suspend(walk *self, size_t launch, uint64_t group) {
    const pass *pass = &self->plan->pass;
    self->after[launch] = group;
    for (size_t k = launch + 1; k < pass->depth; k++)
        self->after[k] = self->before[k];
    self->action_count = 0;
    /* Bytes that were never fetched go too, but the launch that fills them will still do so. */
    for (size_t i = 0; i < pass->array_count; i++)
        add_copies(self, ACTION_WRITE_BACK, i, span_overlap(self->held[i], pass->arrays[i].written),
                   (span){0, 0});
}

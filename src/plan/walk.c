#include "plan/walk.h"

#include <stdlib.h>

#include "plan/invariants.h"

/* A round has a shift, and a write-back on each side of the dead bytes. It has a fetch on each side
 * too, for every period of the array that the window covers. */
static size_t most_copies(const pass_array *array) {
    return 3 + 2 * (array->shape.periodic ? array->widest / array->shape.layer_bytes + 2 : 1);
}

spw_status walk_init(walk *self, pass *pass) {
    size_t most_actions = pass->depth + 1;
    for (const pass_array *array = pass->arrays; array < pass_arrays_end(pass); array++)
        most_actions += most_copies(array);
    *self = (walk){.pass = pass,
                   .actions = calloc(most_actions, sizeof *self->actions),
                   .origins = calloc(pass->array_count + 1, sizeof *self->origins),
                   .held = calloc(pass->array_count + 1, sizeof *self->held),
                   .before = pass->before,
                   .after = pass->after};
    if (!self->actions || !self->origins || !self->held)
        return fail_no_memory();
    pass_progress(pass, 0, self->after);
    return SPW_OK;
}

void walk_finish(walk *self) {
    free(self->actions);
    free(self->origins);
    free(self->held);
    *self = (walk){0};
}

static action *add_copy(walk *self, action_kind kind, size_t index, span bytes) {
    const pass_array *array = &self->pass->arrays[index];
    action *added = &self->actions[self->action_count++];
    const uint64_t start = array->shape.mapped.start;
    *added = (action){kind, index,
                      .bytes = {{start + bytes.begin, start + bytes.end},
                                array->shape.layers,
                                array->shape.layer_bytes},
                      .offset = (uint64_t)((int64_t)bytes.begin - self->origins[index]),
                      .pitch = window_pitch(array)};
    return added;
}

/* Splits the bytes of a periodic window where the layer ends, and maps each part into the layer. */
static void add_periodic_copies(walk *self, action_kind kind, size_t index, span bytes) {
    const pass_array *array = &self->pass->arrays[index];
    uint64_t period = array->shape.layer_bytes;
    for (span part = bytes; part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        uint64_t begin = (part.begin % period + period - array->start_offset % period) % period;
        part.end = min_u64(part.end, part.begin + period - begin);
        action *added = add_copy(self, kind, index, part);
        added->bytes.first = (span){begin, begin + span_bytes(part)};
        added->from_saved_start = array->writes && part.begin >= array->start_offset + period;
    }
}

static void add_copies(walk *self, action_kind kind, size_t index, span bytes, span dead) {
    span live[2];
    span_without(bytes, dead, live);
    for (size_t i = 0; i < 2; i++) {
        if (self->pass->arrays[index].shape.periodic)
            add_periodic_copies(self, kind, index, live[i]);
        else if (!span_is_empty(live[i]))
            add_copy(self, kind, index, live[i]);
    }
}

/* Moves a window on. The bytes that it has already are shifted, and the others are fetched. */
static void slide(walk *self, size_t index, span needed) {
    const pass_array *array = &self->pass->arrays[index];
    span held = self->held[index], carried = span_overlap(held, needed);
    int64_t origin = window_origin(array, needed, self->first_row);
    int64_t distance = origin - self->origins[index];
    self->origins[index] = origin;
    self->held[index] = needed;
    if (!span_is_empty(carried) && distance)
        add_copy(self, ACTION_SHIFT, index, carried)->distance = (uint64_t)distance;
    span added = {max_u64(needed.begin, held.end), needed.end};
    add_copies(self, ACTION_FETCH, index, added, array->dead_before);
}

static frame common_frame(const walk *self, const launch *launch) {
    const extent *extent = &launch->extent;
    if (!launch->streamed && extent_reshapes(extent))
        return (frame){0, extent->length};
    if (extent->layered)
        return (frame){self->first_row / extent->rows_a_group, self->pass->frame.length};
    return (frame){0};
}

bool walk_next(walk *self) {
    pass *pass = self->pass;
    if (self->rounds_done == pass->rounds)
        return false;
    uint64_t *spare = self->before;
    self->before = self->after;
    self->after = spare;
    pass_progress(pass, ++self->rounds_done, self->after);
    self->action_count = 0;

    pass_needs(pass, self->before, self->after, pass->needed);
    const shared_frame *frame = &pass->frame;
    uint64_t first_row = pass_rows(pass, pass->needed).begin;
    if (first_row != UINT64_MAX) {
        first_row = round_down(subtract_or_zero(first_row, frame->pad), frame->step);
        self->first_row =
            frame->wraps ? first_row : min_u64(first_row, frame->total - frame->length);
    }
    for (size_t i = 0; i < pass->array_count; i++)
        slide(self, i, pass->needed[i]);

    const pass_use *uses = pass->uses;
    for (size_t k = 0; k < pass->depth; uses += pass->launches[k++].use_count)
        if (self->after[k] != self->before[k])
            self->actions[self->action_count++] =
                (action){ACTION_LAUNCH, k, .groups = {self->before[k], self->after[k]},
                         .uses = uses, .frame = common_frame(self, &pass->launches[k])};

    /* Bytes are written back once the last launch has passed them. */
    pass_needs(pass, self->after, self->after, pass->carried);
    for (size_t i = 0; i < pass->array_count; i++) {
        const pass_array *array = &pass->arrays[i];
        span passed = span_overlap(self->held[i], (span){0, pass->carried[i].begin});
        add_copies(self, ACTION_WRITE_BACK, i, span_overlap(passed, array->written),
                   array->dead_after);
    }
    if (ASSERTIONS)
        invariants_of_round(self);
    return true;
}

bool walk_suspend(walk *self, size_t index, uint64_t group) {
    const pass *pass = self->pass;
    /* What a streamed pass has recomputed for a launch that wraps exists only in its windows. */
    if (pass->frame.wraps)
        return false;
    /* In core, a launch that wraps still cannot go on from the middle. */
    for (size_t k = 0; k < pass->depth; k++) {
        const launch *launch = &pass->launches[k];
        uint64_t done = k == index ? group : k < index ? self->after[k] : self->before[k];
        if (launch->extent.wraps && done != launch->first_group && done != launch->end_group)
            return false;
    }
    self->after[index] = group;
    for (size_t k = index + 1; k < pass->depth; k++)
        self->after[k] = self->before[k];
    self->action_count = 0;
    /* This includes dead bytes that were never fetched. The launch that fills them still will. */
    for (size_t i = 0; i < pass->array_count; i++)
        add_copies(self, ACTION_WRITE_BACK, i, span_overlap(self->held[i], pass->arrays[i].written),
                   (span){0, 0});
    return true;
}

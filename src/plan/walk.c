#include "plan/walk.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "plan/invariants.h"

/* A subround has a shift, and a write-back on each side of the dead bytes. It has a fetch on each
 * side too, for every period of the array that the window covers. */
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
                   .round_start = calloc(pass->depth + 1, sizeof *self->round_start),
                   .round_end = calloc(pass->depth + 1, sizeof *self->round_end),
                   .share_done = 1,
                   .before = pass->before,
                   .after = pass->after};
    if (!self->actions || !self->origins || !self->held || !self->round_start || !self->round_end)
        return fail_no_memory();
    pass_progress(pass, 0, self->after);
    return SPW_OK;
}

void walk_finish(walk *self) {
    free(self->actions);
    free(self->origins);
    free(self->held);
    free(self->round_start);
    free(self->round_end);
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

/* Moves a window to where this round needs it, with the bytes that it has already. */
static void slide(walk *self, size_t index, span needed) {
    span carried = span_overlap(self->held[index], needed);
    int64_t origin = window_origin(&self->pass->arrays[index], needed, self->first_row);
    int64_t distance = origin - self->origins[index];
    self->origins[index] = origin;
    if (!span_is_empty(carried) && distance)
        add_copy(self, ACTION_SHIFT, index, carried)->distance = (uint64_t)distance;
}

/* Once a window holds the last bytes that the pass touches, it only needs to be emptied. */
static bool can_stay(const walk *self, size_t index) {
    const pass_array *array = &self->pass->arrays[index];
    return !window_traits_of(array).is_framed && !span_is_empty(self->held[index]) &&
           self->held[index].end >= array->touched.end;
}

static void move_frame(walk *self) {
    const shared_frame *frame = &self->pass->frame;
    uint64_t first_row = pass_rows(self->pass, self->pass->needed).begin;
    if (first_row == UINT64_MAX)
        return;
    first_row = round_down(subtract_or_zero(first_row, frame->pad), frame->step);
    self->first_row = frame->wraps ? first_row : min_u64(first_row, frame->total - frame->length);
}

static void add_fetches(walk *self, bool begins_round) {
    pass *pass = self->pass;
    pass_needs(pass, pass->depth, self->before, self->after, pass->needed);
    if (begins_round)
        move_frame(self);
    for (size_t i = 0; i < pass->array_count; i++) {
        const span needed = pass->needed[i];
        if (begins_round && !can_stay(self, i))
            slide(self, i, needed);
        add_copies(self, ACTION_FETCH, i,
                   (span){max_u64(needed.begin, self->held[i].end), needed.end},
                   pass->arrays[i].dead_before);
        self->held[i] = needed;
    }
}

static frame common_frame(const walk *self, const launch *launch) {
    const extent *extent = &launch->extent;
    if (!launch->streamed && extent_reshapes(extent))
        return (frame){0, extent->length};
    if (extent->layered)
        return (frame){self->first_row / extent->rows_a_group, self->pass->frame.length};
    return (frame){0};
}

static void add_launches(walk *self, size_t first, size_t end) {
    const pass *pass = self->pass;
    const pass_use *uses = pass->uses;
    for (size_t k = 0; k < end; uses += pass->launches[k++].use_count)
        if (k >= first && self->after[k] != self->before[k])
            self->actions[self->action_count++] =
                (action){ACTION_LAUNCH, k, .groups = {self->before[k], self->after[k]},
                         .uses = uses, .frame = common_frame(self, &pass->launches[k])};
}

/* Sets where each array's bytes begin that no launch has written yet. */
static void find_unwritten(const walk *self, span *unwritten) {
    const pass *pass = self->pass;
    for (size_t i = 0; i < pass->array_count; i++)
        unwritten[i] = (span){0, UINT64_MAX};
    const pass_use *use = pass->uses;
    for (size_t k = 0; k < pass->depth; k++) {
        const launch *launch = &pass->launches[k];
        for (size_t u = 0; u < launch->use_count; u++, use++)
            if (launch->uses[u].writes && self->after[k] > launch->first_group)
                unwritten[use->array].begin =
                    max_u64(unwritten[use->array].begin,
                            affine_range_end(launch, &use->range, WRITTEN, self->after[k]));
    }
}

/* Bytes are written back once the last launch has passed them, or before a provisional launch
 * writes them. This lists what is passed between two progresses, for one of those two kinds of
 * array. Without `to` it lists all the rest, with the dead bytes, as far as any has been written.
 * An output's store takes each byte only once, so it must get no unfinished ones. */
static void add_write_backs(walk *self, bool provisional, const uint64_t *from,
                            const uint64_t *to) {
    pass *pass = self->pass;
    const size_t depth = provisional ? pass->first_provisional : pass->depth;
    pass_needs(pass, depth, from, from, pass->needed);
    if (to)
        pass_needs(pass, depth, to, to, pass->carried);
    else
        find_unwritten(self, pass->carried);
    for (size_t i = 0; i < pass->array_count; i++) {
        const pass_array *array = &pass->arrays[i];
        const span passed = {pass->needed[i].begin, pass->carried[i].begin};
        if (array->is_provisional == provisional)
            add_copies(self, ACTION_WRITE_BACK, i,
                       span_overlap(span_overlap(passed, self->held[i]), array->written),
                       to ? array->dead_after : (span){0, 0});
    }
}

/* How many equal subrounds the rest of the round should have. Each takes at least a group. */
static double subrounds_left(const walk *self) {
    const pass *pass = self->pass;
    double in_round = (double)pass->subrounds;
    if (self->tile_bytes) {
        double in_pass = fmin((double)pass_swept_bytes(pass) / (double)self->tile_bytes,
                              (double)pass_most_rounds(pass));
        in_round = fmax(in_round, in_pass / (double)pass->sweep_rounds);
    }
    return fmax(round((1 - self->share_done) * in_round), 1);
}

static void advance(walk *self) {
    pass *pass = self->pass;
    const size_t progress_bytes = pass->depth * sizeof *self->after;
    uint64_t *spare = self->before;
    self->before = self->after;
    self->after = spare;
    if (walk_has_ended_round(self)) {
        memcpy(self->round_start, self->before, progress_bytes);
        pass_progress(pass, ++self->round, self->round_end);
        self->share_done = 0;
    }
    double left = subrounds_left(self), share = (1 - self->share_done) / left;
    self->share = share / (double)pass->sweep_rounds;
    self->share_done = left > 1 ? self->share_done + share : 1;
    if (left > 1) {
        pass_progress_within(pass, self->round_start, self->round_end, self->share_done,
                             self->after);
        pass_put_off_small_launches(pass, self->before, self->after);
    } else {
        memcpy(self->after, self->round_end, progress_bytes);
    }
}

bool walk_next(walk *self) {
    const pass *pass = self->pass;
    bool begins_round = walk_has_ended_round(self);
    if (begins_round && self->round == pass->rounds)
        return false;
    advance(self);
    self->action_count = 0;
    add_fetches(self, begins_round);
    add_launches(self, 0, pass->first_provisional);
    if (pass->first_provisional < pass->depth) {
        add_write_backs(self, true, self->before, self->after);
        add_launches(self, pass->first_provisional, pass->depth);
    }
    add_write_backs(self, false, self->before, self->after);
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
    add_write_backs(self, false, self->before, NULL);
    add_write_backs(self, true, index < pass->first_provisional ? self->before : self->after, NULL);
    return true;
}

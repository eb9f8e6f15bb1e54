/* How far each launch has come after each round, and how wide that makes the windows. */
#include <math.h>
#include <string.h>

#include "plan/dependence.h"

enum {
    /* How far back to look for the same launch in the loop's previous step. */
    MOST_LAUNCHES_A_STEP = 8
};

uint64_t pass_most_rounds(const pass *self) {
    uint64_t most = 1;
    if (self->is_staggered)
        return self->depth;
    for (size_t k = 0; k < self->depth; k++) {
        const launch *launch = &self->launches[k];
        most = max_u64(most, launch->end_group - launch->first_group);
    }
    return most;
}

static uint64_t bytes_before(const launch *launch, uint64_t group) {
    uint64_t bytes = 0;
    for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (!use->whole)
            bytes += span_bytes((span){use_begin(launch, use, TOUCHED, launch->first_group),
                                       use_end(launch, use, TOUCHED, group)});
    return bytes;
}

/* The first group by which the launch has touched this share of its bytes. */
static uint64_t group_at_share(const launch *launch, double share) {
    double wanted = share * (double)bytes_before(launch, launch->end_group);
    uint64_t low = launch->first_group, high = launch->end_group;
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if ((double)bytes_before(launch, middle) < wanted)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The first group that lies ahead of the sweep over the use's array, after so many rounds. The
 * search tries the hint and the group before it first. */
static uint64_t group_ahead_of_sweep(const pass *self, const launch *launch, const pass_use *use,
                                     uint64_t rounds_done, uint64_t hint) {
    span swept = self->arrays[use->array].touched;
    double share = (double)rounds_done / (double)self->sweep_rounds;
    uint64_t reached = swept.begin + (uint64_t)(share * (double)span_bytes(swept));
    uint64_t low = launch->first_group, high = launch->end_group;
    while (low < high) {
        uint64_t middle = low <= hint && hint < high ? hint
                          : hint == high             ? hint - 1
                                                     : low + (high - low) / 2;
        if (affine_range_begin(launch, &use->range, TOUCHED, middle) < reached)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* How far the launch would come in so many rounds if no earlier launch held it back. */
static uint64_t sweep_target(const pass *self, size_t index, uint64_t rounds_done, uint64_t hint) {
    const launch *launch = &self->launches[index];
    if (self->is_staggered)
        return index * self->sweep_rounds < self->depth * rounds_done ? launch->end_group
                                                                      : launch->first_group;
    if (self->local_uses[index] && rounds_done && rounds_done < self->sweep_rounds)
        return group_ahead_of_sweep(self, launch, self->local_uses[index], rounds_done, hint);
    /* Where groups differ in size, each round takes the same bytes, unless rounds are single
     * groups. */
    if (launch->irregular && rounds_done && rounds_done < self->sweep_rounds &&
        self->sweep_rounds < launch->end_group - launch->first_group)
        return group_at_share(launch, (double)rounds_done / (double)self->sweep_rounds);
    /* Neither factor is much above 2^31. */
    uint64_t share = (launch->end_group - launch->first_group) * rounds_done;
    return launch->first_group + divide_up(share, self->sweep_rounds);
}

/* The launches that would end in the sweep's last round end one after another from then on. Until
 * its turn, each keeps a group back, and so keeps the later launches at their distance. */
static uint64_t target_group(const pass *self, size_t index, uint64_t rounds_done, uint64_t hint) {
    if (rounds_done < self->sweep_rounds)
        return sweep_target(self, index, rounds_done, hint);
    uint64_t turns = self->rounds - self->sweep_rounds + 1,
             turn = rounds_done - self->sweep_rounds + 1;
    uint64_t end = self->launches[index].end_group;
    bool waits = (index + 1) * turns > self->depth * turn;
    return waits && sweep_target(self, index, self->sweep_rounds - 1, hint) < end ? end - 1 : end;
}

/* The launches of a loop have the same targets, and knowing that spares a division for each. */
static bool has_same_targets(const pass *self, size_t index) {
    const launch *a = &self->launches[index - 1], *b = a + 1;
    return !self->is_staggered && !a->irregular && !b->irregular && !self->local_uses[index - 1] &&
           !self->local_uses[index] && a->first_group == b->first_group &&
           a->end_group == b->end_group;
}

/* What was found for the latest launch with as many groups, or 0. */
static uint64_t hint_for(const pass *self, const uint64_t *groups, size_t index) {
    for (size_t k = index; k && index - k < MOST_LAUNCHES_A_STEP; k--)
        if (self->launches[k - 1].end_group == self->launches[index].end_group)
            return groups[k - 1];
    return 0;
}

/* Holds each launch back from its target, which `groups` has on entry, as far as earlier launches
 * require. */
static void obey_dependences(pass *self, uint64_t *groups) {
    for (size_t i = 0; i < self->array_count; i++)
        self->frontiers[i] =
            frontier_open(FORWARD, access_accumulates(self->arrays[i].accumulates));
    const pass_use *uses = self->uses;
    for (size_t k = 0; k < self->depth; uses += self->launches[k++].use_count) {
        const launch *launch = &self->launches[k];
        groups[k] =
            dependence_limit(self, FORWARD, launch, uses, groups[k], hint_for(self, groups, k));
        dependence_stop(self, FORWARD, launch, uses, groups[k]);
    }
}

void pass_progress(pass *self, uint64_t rounds_done, uint64_t *groups) {
    for (size_t k = 0; k < self->depth; k++)
        groups[k] = k && rounds_done < self->sweep_rounds && has_same_targets(self, k)
                        ? groups[k - 1]
                        : target_group(self, k, rounds_done, hint_for(self, groups, k));
    obey_dependences(self, groups);
}

/* Small launches go as far as they may, and others round up, so that they hold nothing back. */
void pass_progress_within(pass *self, const uint64_t *start, const uint64_t *end, double share,
                          uint64_t *groups) {
    for (size_t k = 0; k < self->depth; k++)
        groups[k] = self->is_small[k]
                        ? end[k]
                        : start[k] + (uint64_t)ceil(share * (double)(end[k] - start[k]));
    obey_dependences(self, groups);
}

/* A receiver can often wait, since its place is not overwritten until two steps later. That spares
 * tiles whose whole cost is their command. */
void pass_put_off_small_launches(pass *self, const uint64_t *before, uint64_t *after) {
    if (self->large_launches == self->depth)
        return;
    for (size_t k = 0; k < self->depth; k++)
        self->trial[k] = self->is_small[k] ? before[k] : after[k];
    obey_dependences(self, self->trial);
    for (size_t k = 0; k < self->depth; k++)
        if (!self->is_small[k] && self->trial[k] != after[k])
            return;
    memcpy(after, self->trial, self->depth * sizeof *after);
}

void pass_needs(const pass *self, size_t depth, const uint64_t *before, const uint64_t *after,
                span *needed) {
    for (size_t i = 0; i < self->array_count; i++)
        needed[i] = (span){UINT64_MAX, 0};
    const pass_use *use = self->uses;
    for (size_t k = 0; k < depth; k++) {
        const launch *launch = &self->launches[k];
        for (size_t u = 0; u < launch->use_count; u++, use++) {
            span *bytes = &needed[use->array];
            const affine_range *range = &use->range;
            bytes->begin =
                min_u64(bytes->begin, affine_range_begin(launch, range, TOUCHED, before[k]));
            if (after[k] > launch->first_group)
                bytes->end =
                    max_u64(bytes->end, affine_range_end(launch, range, TOUCHED, after[k]));
        }
    }
}

uint64_t pass_swept_bytes(const pass *self) {
    uint64_t bytes = 0;
    for (const pass_array *array = self->arrays; array < pass_arrays_end(self); array++)
        bytes += array->whole ? 0 : pass_array_bytes(array, array->touched, (span){0, 0});
    return bytes;
}

span pass_rows(const pass *self, const span *needed) {
    span rows = {UINT64_MAX, 0};
    for (size_t i = 0; self->frame.step && i < self->array_count; i++) {
        uint64_t row_bytes = self->arrays[i].shape.row_bytes;
        if (!window_traits_of(&self->arrays[i]).is_framed || needed[i].begin == UINT64_MAX)
            continue;
        rows.begin = min_u64(rows.begin, needed[i].begin / row_bytes);
        rows.end = max_u64(rows.end, divide_up(needed[i].end, row_bytes));
    }
    return rows;
}

/* The frame always begins at a whole step, and in its last position it must end where the extent
 * does. So its length leaves the same remainder as the extent. */
static void size_frame(pass *self, uint64_t rows) {
    shared_frame *frame = &self->frame;
    frame->length = 0;
    for (pass_array *array = self->arrays; frame->step && array < pass_arrays_end(self); array++) {
        if (!window_traits_of(array).is_framed)
            continue;
        uint64_t odd = frame->total % frame->step;
        uint64_t needed = rows + 2 * frame->pad + frame->step - 1;
        frame->length = round_up(needed - odd, frame->step) + odd;
        if (!frame->wraps)
            frame->length = min_u64(frame->length, frame->total);
        array->widest = frame->length * array->shape.row_bytes;
    }
}

/* If the later launches caught up in a single round, its downloads would overlap no kernel, and an
 * array that only one of them writes would need a window as wide as that launch's lag. So the lag
 * gets as many rounds as the sweep would take for it. */
static void set_rounds(pass *self, uint64_t sweep_rounds) {
    self->rounds = self->sweep_rounds = sweep_rounds;
    if (sweep_rounds == 1 || self->depth == 1 || self->is_staggered || !self->launches[0].streamed)
        return;
    self->rounds += self->depth;
    pass_progress(self, sweep_rounds, self->after);
    pass_needs(self, self->depth, self->after, self->after, self->needed);
    double lag = 0;
    for (size_t i = 0; i < self->array_count; i++) {
        const pass_array *array = &self->arrays[i];
        if (!array->whole)
            lag +=
                (double)pass_array_bytes(array, array->touched, (span){0, self->needed[i].begin});
    }
    double more = lag / (double)(pass_swept_bytes(self) + 1) * (double)sweep_rounds;
    self->rounds = sweep_rounds + min_u64((uint64_t)more, self->depth - 1);
}

void pass_measure(pass *self, uint64_t sweep_rounds, uint64_t samples) {
    set_rounds(self, sweep_rounds);
    const uint64_t rounds = self->rounds;
    for (size_t i = 0; i < self->array_count; i++)
        self->arrays[i].widest = self->arrays[i].advance = 0;
    samples = min_u64(samples, rounds);
    uint64_t rows = 0;
    for (uint64_t i = 0, reached = UINT64_MAX; i < samples; i++) {
        uint64_t round = i ? i * (rounds - 1) / (samples - 1) : 0;
        if (round != reached)
            pass_progress(self, round, self->before);
        pass_progress(self, round + 1, self->after);
        pass_needs(self, self->depth, self->before, self->before, self->carried);
        pass_needs(self, self->depth, self->before, self->after, self->needed);
        for (size_t a = 0; a < self->array_count; a++) {
            pass_array *array = &self->arrays[a];
            span added = {max_u64(self->carried[a].begin, self->carried[a].end),
                          self->needed[a].end};
            array->widest = max_u64(array->widest, span_bytes(self->needed[a]));
            array->advance = max_u64(array->advance, span_bytes(added));
        }
        /* If the next sample is the next round, it starts from this round's progress. */
        uint64_t *spare = self->before;
        self->before = self->after;
        self->after = spare;
        rows = max_u64(rows, span_bytes(pass_rows(self, self->needed)));
        reached = round + 1;
    }
    size_frame(self, rows);
}

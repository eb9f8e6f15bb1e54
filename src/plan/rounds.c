/* How far each launch has come after each round, and the windows that this takes. */
#include "plan/pass.h"

uint64_t pass_most_rounds(const pass *self) {
    uint64_t most = 1;
    if (self->marches)
        return self->depth;
    for (size_t k = 0; k < self->depth; k++) {
        const launch *launch = &self->launches[k];
        most = max_u64(most, launch->end_group - launch->first_group);
    }
    return most;
}

/* Whether the launch may run its groups before `group`, given what earlier ones have left to do. */
static inline bool may_reach(const pass *self, const launch *launch, const size_t *arrays,
                             uint64_t group) {
    const affine_range *ranges = self->ranges + (arrays - self->array_of_use);
    for (size_t u = 0; u < launch->use_count; u++) {
        front front = self->fronts[arrays[u]];
        if (affine_range_end(launch, &ranges[u], TOUCHED, group) > front.written ||
            affine_range_end(launch, &ranges[u], WRITTEN, group) > front.touched)
            return false;
    }
    return true;
}

/* The furthest that it may reach up to `target`. That is usually just behind `hint`. */
static uint64_t furthest_group(const pass *self, const launch *launch, const size_t *arrays,
                               uint64_t target, uint64_t hint) {
    if (may_reach(self, launch, arrays, target))
        return target;
    uint64_t good = launch->first_group, bad = target;
    for (unsigned tries = 0; good + 1 < bad; tries++) {
        bool use_hint = tries < 4 && hint - tries > good && hint - tries < bad;
        uint64_t group = use_hint ? hint - tries : good + (bad - good) / 2;
        *(may_reach(self, launch, arrays, group) ? &good : &bad) = group;
    }
    return good;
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

static uint64_t target_group(const pass *self, size_t index, uint64_t rounds_done) {
    const launch *launch = &self->launches[index];
    if (self->marches)
        return index * self->rounds < self->depth * rounds_done ? launch->end_group
                                                                : launch->first_group;
    /* Where groups differ, rounds take equal bytes, until they are down to single groups. */
    if (launch->irregular && rounds_done && rounds_done < self->rounds &&
        self->rounds < launch->end_group - launch->first_group)
        return group_at_share(launch, (double)rounds_done / (double)self->rounds);
    /* Neither factor is much above 2^31. */
    uint64_t share = (launch->end_group - launch->first_group) * rounds_done;
    return launch->first_group + divide_up(share, self->rounds);
}

/* Spares a division for each launch of a loop. */
static bool has_same_targets(const pass *self, const launch *a, const launch *b) {
    return !self->marches && !a->irregular && !b->irregular && a->first_group == b->first_group &&
           a->end_group == b->end_group;
}

void pass_progress(pass *self, uint64_t rounds_done, uint64_t *groups) {
    for (size_t i = 0; i < self->array_count; i++)
        self->fronts[i] = (front){UINT64_MAX, UINT64_MAX};
    const size_t *arrays = self->array_of_use;
    uint64_t target = 0;
    for (size_t k = 0; k < self->depth; k++) {
        const launch *launch = &self->launches[k];
        if (!k || !has_same_targets(self, launch - 1, launch))
            target = target_group(self, k, rounds_done);
        groups[k] = furthest_group(self, launch, arrays, target, k ? groups[k - 1] : 0);
        for (size_t u = 0; u < launch->use_count; u++, arrays++) {
            if (access_accumulates(self->arrays[*arrays].accumulates))
                continue;
            front *front = &self->fronts[*arrays];
            const affine_range *range = &self->ranges[arrays - self->array_of_use];
            front->touched =
                min_u64(front->touched, affine_range_begin(launch, range, TOUCHED, groups[k]));
            front->written =
                min_u64(front->written, affine_range_begin(launch, range, WRITTEN, groups[k]));
        }
    }
}

void pass_windows(const pass *self, const uint64_t *before, const uint64_t *after, span *windows) {
    for (size_t i = 0; i < self->array_count; i++)
        windows[i] = (span){UINT64_MAX, 0};
    const size_t *slot = self->array_of_use;
    const affine_range *range = self->ranges;
    for (size_t k = 0; k < self->depth; k++) {
        const launch *launch = &self->launches[k];
        for (size_t u = 0; u < launch->use_count; u++, range++) {
            span *window = &windows[*slot++];
            window->begin =
                min_u64(window->begin, affine_range_begin(launch, range, TOUCHED, before[k]));
            if (after[k] > launch->first_group)
                window->end =
                    max_u64(window->end, affine_range_end(launch, range, TOUCHED, after[k]));
        }
    }
}

span pass_rows(const pass *self, const span *windows) {
    span rows = {UINT64_MAX, 0};
    for (size_t i = 0; i < self->array_count; i++) {
        layering shape = self->arrays[i].shape;
        if (shape.layers == 1 || windows[i].begin == UINT64_MAX)
            continue;
        rows.begin = min_u64(rows.begin, windows[i].begin / shape.row_bytes);
        rows.end = max_u64(rows.end, divide_up(windows[i].end, shape.row_bytes));
    }
    return rows;
}

/* Its last place must end where the extent does, and begin at a whole step. */
static void size_frame(pass *self, uint64_t rows) {
    framing *framing = &self->framing;
    framing->length = 0;
    for (pass_array *array = self->arrays; array < self->arrays + self->array_count; array++) {
        if (array->shape.layers == 1)
            continue;
        uint64_t odd = framing->total % framing->step;
        uint64_t needed = rows + 2 * framing->pad + framing->step - 1;
        framing->length = round_up(needed - odd, framing->step) + odd;
        if (!framing->wraps)
            framing->length = min_u64(framing->length, framing->total);
        array->widest = framing->length * array->shape.row_bytes;
    }
}

/* Expects the progress before the round in `before`, and leaves there the progress after it. */
static void measure_round(pass *self, uint64_t round) {
    pass_progress(self, round + 1, self->after);
    pass_windows(self, self->before, self->before, self->windows);
    for (size_t i = 0; i < self->array_count; i++)
        self->fronts[i].touched = max_u64(self->windows[i].begin, self->windows[i].end);
    pass_windows(self, self->before, self->after, self->windows);
    for (size_t i = 0; i < self->array_count; i++) {
        pass_array *array = &self->arrays[i];
        span added = {self->fronts[i].touched, self->windows[i].end};
        array->widest = max_u64(array->widest, span_bytes(self->windows[i]));
        array->advance = max_u64(array->advance, span_bytes(added));
    }
    uint64_t *spare = self->before;
    self->before = self->after;
    self->after = spare;
}

void pass_measure(pass *self, uint64_t rounds, uint64_t samples) {
    self->rounds = rounds;
    for (size_t i = 0; i < self->array_count; i++)
        self->arrays[i].widest = self->arrays[i].advance = 0;
    samples = min_u64(samples, rounds);
    uint64_t rows = 0;
    for (uint64_t i = 0, reached = UINT64_MAX; i < samples; i++) {
        uint64_t round = i ? i * (rounds - 1) / (samples - 1) : 0;
        if (round != reached)
            pass_progress(self, round, self->before);
        measure_round(self, round);
        rows = max_u64(rows, span_bytes(pass_rows(self, self->windows)));
        reached = round + 1;
    }
    size_frame(self, rows);
}

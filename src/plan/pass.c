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
            (lane){.array = array, .in_host = array->home.form == HOME_WHOLE_IN_HOST};
    return index;
}

spw_status pass_init(pass *self, chain chain, size_t most_depth) {
    size_t uses = 0;
    for (size_t k = 0; k < most_depth; k++)
        uses += chain.launches[k]->use_count;
    size_t lanes = min_u64(uses, MOST_FUSED_ARRAYS + 2 * MAX_ARGUMENTS) + 1;
    *self = (pass){.chain = chain,
                   .lanes = calloc(lanes, sizeof *self->lanes),
                   .lane_of_use = calloc(uses + 1, sizeof *self->lane_of_use),
                   .fronts = calloc(lanes, sizeof *self->fronts),
                   .before = calloc(most_depth + 1, sizeof *self->before),
                   .after = calloc(most_depth + 1, sizeof *self->after),
                   .windows = calloc(lanes, sizeof *self->windows)};
    if (!self->lanes || !self->lane_of_use || !self->fronts || !self->before || !self->after ||
        !self->windows)
        return fail_no_memory();
    size_t *slot = self->lane_of_use;
    for (size_t k = 0; k < most_depth; k++) {
        const launch *launch = chain.launches[k];
        for (size_t u = 0; u < launch->use_count; u++)
            *slot++ = find_or_add_lane(self, launch->uses[u].array);
        /* What a kernel prints must not be shuffled with what another does. */
        if (k &&
            (self->lane_count > MOST_FUSED_ARRAYS || launch->prints || chain.launches[0]->prints))
            break;
        self->most_depth = k + 1;
    }
    return SPW_OK;
}

void pass_finish(pass *self) {
    free(self->lanes);
    free(self->lane_of_use);
    free(self->fronts);
    free(self->before);
    free(self->after);
    free(self->windows);
    *self = (pass){0};
}

static void open_lane(lane *self, const launch *launch, const use *use) {
    *self = (lane){.array = use->array,
                   .name = use->name,
                   .in_host = self->in_host,
                   .accumulates = use->accumulates,
                   .dead_before = use_filled(launch, use)};
}

static void join_lane(lane *self, const launch *launch, const use *use) {
    self->whole |= use->whole;
    self->constant |= use->constant;
    self->writes |= use->writes;
    if (self->accumulates != use->accumulates)
        self->accumulates = ACCESS_READ;
    self->margin = max_u64(self->margin, use->margin);
    self->touched = span_hull(self->touched, use_span(launch, use, TOUCHED));
    self->written = span_hull(self->written, use_span(launch, use, WRITTEN));
    self->in_place = self->whole;
}

static bool must_wait_for_lane(const lane *self, const use *use) {
    bool commutes = access_accumulates(use->accumulates) && use->accumulates == self->accumulates;
    return (self->whole || use->whole) && (self->writes || use->writes) && !commutes;
}

/* Returns the first launch that must wait for all of an earlier one, or `depth`. */
static size_t describe_lanes(pass *self, size_t depth) {
    size_t first_to_wait = depth;
    const size_t *slot = self->lane_of_use;
    self->lane_count = 0;
    for (size_t k = 0; k < depth; k++) {
        const launch *launch = self->chain.launches[k];
        for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++, slot++) {
            if (*slot == self->lane_count)
                open_lane(&self->lanes[self->lane_count++], launch, use);
            else if (k < first_to_wait && must_wait_for_lane(&self->lanes[*slot], use))
                first_to_wait = k;
            join_lane(&self->lanes[*slot], launch, use);
        }
    }
    self->depth = depth;
    return first_to_wait;
}

size_t pass_fusable_depth(pass *self) {
    return describe_lanes(self, self->most_depth);
}

static bool is_written_later(chain chain, size_t start, const placement *array) {
    for (size_t k = start; k < chain.count; k++) {
        const use *use = launch_use_of(chain.launches[k], array);
        if (use && use->writes)
            return true;
    }
    return false;
}

void pass_set_depth(pass *self, size_t depth) {
    describe_lanes(self, depth);
    for (lane *lane = self->lanes; lane < self->lanes + self->lane_count; lane++) {
        lane->next_use = chain_next_use(self->chain, depth, lane->array);
        lane->dead_after = chain_dead_bytes(self->chain, lane->next_use, lane->array);
        lane->sends_home = lane->writes && lane->array->wanted &&
                           !is_written_later(self->chain, lane->next_use, lane->array);
    }
}

uint64_t pass_most_rounds(const pass *self) {
    uint64_t most = 1;
    for (size_t k = 0; k < self->depth; k++) {
        const launch *launch = self->chain.launches[k];
        most = max_u64(most, launch_groups(launch) - launch->first_group);
    }
    return most;
}

/* Whether the launch may run its groups before `group`, given what earlier ones have left to do. */
static bool may_reach(const pass *self, const launch *launch, const size_t *lanes, uint64_t group) {
    for (size_t u = 0; u < launch->use_count; u++) {
        const use *use = &launch->uses[u];
        front front = self->fronts[lanes[u]];
        if (use_end(launch, use, TOUCHED, group) > front.written ||
            use_end(launch, use, WRITTEN, group) > front.touched)
            return false;
    }
    return true;
}

/* The furthest that it may reach up to `target`. That is usually just behind `hint`. */
static uint64_t furthest_group(const pass *self, const launch *launch, const size_t *lanes,
                               uint64_t target, uint64_t hint) {
    if (may_reach(self, launch, lanes, target))
        return target;
    uint64_t good = launch->first_group, bad = target;
    for (unsigned tries = 0; good + 1 < bad; tries++) {
        bool use_hint = tries < 4 && hint - tries > good && hint - tries < bad;
        uint64_t group = use_hint ? hint - tries : good + (bad - good) / 2;
        *(may_reach(self, launch, lanes, group) ? &good : &bad) = group;
    }
    return good;
}

void pass_progress(pass *self, uint64_t rounds_done, uint64_t *groups) {
    for (size_t i = 0; i < self->lane_count; i++)
        self->fronts[i] = (front){UINT64_MAX, UINT64_MAX};
    const size_t *lanes = self->lane_of_use;
    for (size_t k = 0; k < self->depth; k++) {
        const launch *launch = self->chain.launches[k];
        /* Both factors are below 2^31. */
        uint64_t share = (launch_groups(launch) - launch->first_group) * rounds_done;
        uint64_t target = launch->first_group + divide_up(share, self->rounds);
        groups[k] = furthest_group(self, launch, lanes, target, k ? groups[k - 1] : 0);
        for (size_t u = 0; u < launch->use_count; u++, lanes++) {
            if (access_accumulates(self->lanes[*lanes].accumulates))
                continue;
            front *front = &self->fronts[*lanes];
            const use *use = &launch->uses[u];
            front->touched = min_u64(front->touched, use_begin(launch, use, TOUCHED, groups[k]));
            front->written = min_u64(front->written, use_begin(launch, use, WRITTEN, groups[k]));
        }
    }
}

void pass_windows(const pass *self, const uint64_t *before, const uint64_t *after, span *windows) {
    for (size_t i = 0; i < self->lane_count; i++)
        windows[i] = (span){UINT64_MAX, 0};
    const size_t *slot = self->lane_of_use;
    for (size_t k = 0; k < self->depth; k++) {
        const launch *launch = self->chain.launches[k];
        for (const use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
            span *window = &windows[*slot++];
            window->begin = min_u64(window->begin, use_begin(launch, use, TOUCHED, before[k]));
            if (after[k] > launch->first_group)
                window->end = max_u64(window->end, use_end(launch, use, TOUCHED, after[k]));
        }
    }
}

/* Expects the progress before the round in `before`, and leaves there the progress after it. */
static void measure_round(pass *self, uint64_t round) {
    pass_progress(self, round + 1, self->after);
    pass_windows(self, self->before, self->before, self->windows);
    for (size_t i = 0; i < self->lane_count; i++)
        self->fronts[i].touched = max_u64(self->windows[i].begin, self->windows[i].end);
    pass_windows(self, self->before, self->after, self->windows);
    for (size_t i = 0; i < self->lane_count; i++) {
        lane *lane = &self->lanes[i];
        span added = {self->fronts[i].touched, self->windows[i].end};
        lane->widest = max_u64(lane->widest, span_bytes(self->windows[i]));
        lane->advance = max_u64(lane->advance, span_bytes(added));
    }
    uint64_t *spare = self->before;
    self->before = self->after;
    self->after = spare;
}

void pass_measure(pass *self, uint64_t rounds, uint64_t samples) {
    self->rounds = rounds;
    for (size_t i = 0; i < self->lane_count; i++)
        self->lanes[i].widest = self->lanes[i].advance = 0;
    samples = min_u64(samples, rounds);
    for (uint64_t i = 0, reached = UINT64_MAX; i < samples; i++) {
        uint64_t round = i ? i * (rounds - 1) / (samples - 1) : 0;
        if (round != reached)
            pass_progress(self, round, self->before);
        measure_round(self, round);
        reached = round + 1;
    }
}

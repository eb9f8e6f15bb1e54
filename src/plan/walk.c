#include "plan/walk.h"

#include <stdlib.h>

enum {
    /* A shift, and a fetch and a store on each side of what is dead. */
    MOST_ACTIONS_A_LANE = 5
};

spw_status walk_init(walk *self, plan *plan) {
    pass *pass = &plan->pass;
    size_t most_actions = pass->depth + MOST_ACTIONS_A_LANE * pass->lane_count;
    *self = (walk){.plan = plan,
                   .actions = calloc(most_actions, sizeof *self->actions),
                   .origins = calloc(pass->lane_count + 1, sizeof *self->origins),
                   .held = calloc(pass->lane_count + 1, sizeof *self->held),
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

static action *add_action(walk *self, action_kind kind, size_t subject, span bytes) {
    action *added = &self->actions[self->action_count++];
    *added = (action){kind, self->plan->device, subject, .bytes = {.first = bytes, .count = 1}};
    return added;
}

static void add_copies(walk *self, action_kind kind, size_t lane, span bytes, span dead) {
    span live[2];
    span_without(bytes, dead, live);
    for (size_t i = 0; i < 2; i++)
        if (!span_is_empty(live[i]))
            add_action(self, kind, lane, live[i]);
}

static int64_t origin_for(const lane *lane, span window) {
    if (lane->in_place)
        return -(int64_t)lane->array->home.margin;
    int64_t lowest = (int64_t)min_u64(window.begin, lane->array->bytes) - (int64_t)lane->margin;
    return lowest - (lowest % ALIGNMENT + ALIGNMENT) % ALIGNMENT;
}

static void slide(walk *self, size_t index, span window) {
    const lane *lane = &self->plan->pass.lanes[index];
    span held = self->held[index], carried = span_overlap(held, window);
    int64_t origin = origin_for(lane, window);
    if (!span_is_empty(carried) && origin != self->origins[index])
        add_action(self, ACTION_SHIFT, index, carried)->distance =
            (uint64_t)(origin - self->origins[index]);
    self->origins[index] = origin;
    self->held[index] = window;
    span added = {max_u64(window.begin, held.end), window.end};
    add_copies(self, ACTION_FETCH, index, added, lane->dead_before);
}

static void add_launches(walk *self) {
    const pass *pass = &self->plan->pass;
    const size_t *lanes = pass->lane_of_use;
    for (size_t k = 0; k < pass->depth; lanes += pass->chain.launches[k++]->use_count) {
        if (self->after[k] == self->before[k])
            continue;
        action *added = add_action(self, ACTION_LAUNCH, k, (span){0, 0});
        added->groups = (span){self->before[k], self->after[k]};
        added->lanes = lanes;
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
    for (size_t i = 0; i < pass->lane_count; i++)
        slide(self, i, pass->windows[i]);
    add_launches(self);

    pass_windows(pass, self->after, self->after, pass->windows);
    for (size_t i = 0; i < pass->lane_count; i++) {
        const lane *lane = &pass->lanes[i];
        span passed = span_overlap(self->held[i], (span){0, pass->windows[i].begin});
        add_copies(self, ACTION_STORE, i, span_overlap(passed, lane->written), lane->dead_after);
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
    for (size_t i = 0; i < pass->lane_count; i++)
        add_copies(self, ACTION_STORE, i, span_overlap(self->held[i], pass->lanes[i].written),
                   (span){0, 0});
}

/* The dependence test: how far a launch may go, given the groups that earlier launches have left.
 *
 * Launches are taken in order. Each array has a frontier, at which the reach of the groups that are
 * left begins. A launch may run the groups that neither touch what those groups will write, nor
 * write what they will touch. Its own remaining groups then join the frontiers.
 *
 * Rounds go forward from the first group. A border is the place where two devices' slabs meet
 * (slabs.h). The slab on its left is found forward too, and the slab on its right backward from the
 * last group. The functions are inline because planning spends its time here. */
#ifndef SPW_PLAN_DEPENDENCE_H
#define SPW_PLAN_DEPENDENCE_H

#include "plan/pass.h"

enum {
    /* How many groups a search tries before it bisects, in doubling steps down from the hint. */
    HINTED_TRIES = 5
};

typedef enum direction {
    FORWARD,
    BACKWARD
} direction;

typedef struct frontier {
    uint64_t touched, written;
    bool commutes; /* launches combine into the array in any order, so it holds none back */
} frontier;

/* The frontier before any launch has left groups. */
static inline frontier frontier_open(direction direction, bool commutes) {
    uint64_t far = direction == FORWARD ? UINT64_MAX : 0;
    return (frontier){far, far, commutes};
}

/* Whether the launch may run its groups before `group`, or going backward those from `group` on. */
static inline bool dependence_allows(const pass *self, direction direction, const launch *launch,
                                     const pass_use *uses, uint64_t group) {
    for (const pass_use *use = uses; use < uses + launch->use_count; use++) {
        const frontier *at = &self->frontiers[use->array];
        const affine_range *range = &use->range;
        if (use->is_apart)
            continue;
        if (direction == FORWARD
                ? affine_range_end(launch, range, TOUCHED, group) > at->written ||
                      affine_range_end(launch, range, WRITTEN, group) > at->touched
                : affine_range_begin(launch, range, TOUCHED, group) < at->written ||
                      affine_range_begin(launch, range, WRITTEN, group) < at->touched)
            return false;
    }
    return true;
}

/* How far the launch may go towards `target`. Going forward, the answer usually lies just below the
 * progress of the latest launch with as many groups, which is given as `hint`. A hint of 0 is never
 * used. */
static inline uint64_t dependence_limit(const pass *self, direction direction, const launch *launch,
                                        const pass_use *uses, uint64_t target, uint64_t hint) {
    if (dependence_allows(self, direction, launch, uses, target))
        return target;
    uint64_t low = direction == FORWARD ? launch->first_group : target;
    uint64_t high = direction == FORWARD ? target : launch->end_group;
    for (unsigned tries = 0; low + 1 < high; tries++) {
        uint64_t group = low + (high - low) / 2;
        const uint64_t below = tries < HINTED_TRIES ? (UINT64_C(1) << tries) - 1 : hint;
        if (low + below < hint && hint - below < high)
            group = hint - below;
        /* The allowed groups lie below the limit going forward, and above it going backward. */
        bool is_allowed = dependence_allows(self, direction, launch, uses, group);
        bool is_below_limit = direction == FORWARD ? is_allowed : !is_allowed;
        if (is_below_limit)
            low = group;
        else
            high = group;
    }
    return direction == FORWARD ? low : high;
}

/* Adds to the frontiers the groups that the launch leaves when it stops at `group`. */
static inline void dependence_stop(pass *self, direction direction, const launch *launch,
                                   const pass_use *uses, uint64_t group) {
    for (const pass_use *use = uses; use < uses + launch->use_count; use++) {
        frontier *at = &self->frontiers[use->array];
        const affine_range *range = &use->range;
        if (at->commutes)
            continue;
        if (direction == FORWARD) {
            at->touched = min_u64(at->touched, affine_range_begin(launch, range, TOUCHED, group));
            at->written = min_u64(at->written, affine_range_begin(launch, range, WRITTEN, group));
        } else {
            at->touched = max_u64(at->touched, affine_range_end(launch, range, TOUCHED, group));
            at->written = max_u64(at->written, affine_range_end(launch, range, WRITTEN, group));
        }
    }
}

#endif

/* One slab on one member. */
#ifndef SPW_RUNTIME_TEAM_PART_H
#define SPW_RUNTIME_TEAM_PART_H

#include "runtime/team/members.h"

typedef struct part {
    member *member;
    const slabs *slabs;
    device_program *const *programs; /* the member's, by launch */
    slab slab;
    /* By array. */
    footprint *footprints;
    array_state **views;
    accumulator *accumulators;
    sequel *sequels;
    /* The slab's launches, on the member's views. */
    launch *launches;
    use *uses;
    launch **order; /* what the chain points to */
    chain chain;
    bool in_place;
    bool repeatable; /* a failure at any point leaves all that another member needs to run it */
    double launches_before, seconds;
    failure outcome;
} part;

/* Takes the slab's bytes from the other members. Set the first four fields and zero the rest.
 * Finish it, failed or not. */
MUST_CHECK spw_status part_prepare(part *self);
/* Sets `outcome` and `seconds`. Parts of different members may run at once, the lead's on the
 * caller's thread. Nothing else may happen to the team meanwhile. */
void part_run(part *self);
/* After it has run well. */
MUST_CHECK spw_status part_merge(part *self);
/* After its device failed, if it is repeatable. */
MUST_CHECK spw_status part_undo(part *self);
/* Keeps the first four fields and `seconds`. */
void part_finish(part *self);

#endif

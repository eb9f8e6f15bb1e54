/* Dividing fused launches among devices, along the cut.
 *
 * At a border, each launch stops on the left as far short as it must to depend on nothing beyond,
 * and starts on the right likewise. Slabs are therefore trapezoids that can run at once, and none
 * touches what another writes. The seam between two runs after both. No group runs twice.
 *
 *     launch 1   .... slab ........|........ slab ....
 *     launch 2   .... slab ......| seam |..... slab ....
 *     launch 3   .... slab ....|   seam   |... slab ....
 */
#ifndef SPW_PLAN_SLABS_H
#define SPW_PLAN_SLABS_H

#include "plan/plan.h"

/* For each launch, the groups of the seam. */
typedef struct border {
    span seam[MOST_DEPTH];
} border;

/* For each launch, the groups that one device runs in one go. */
typedef struct slab {
    span groups[MOST_DEPTH];
} slab;

typedef struct slabs {
    pass pass;         /* tells the depth and the arrays */
    double seam_share; /* the most of a launch that a seam takes */
    bool has_borders;  /* else there is only the whole, which needs no private accumulators */
} slabs;

/* A slab's dealings with one array's array. */
typedef struct claim {
    placement *array;
    span touched, written;
    span filled;        /* replaced before it is read */
    span dead;          /* afterwards, whatever other slabs and seams have yet to do */
    bool written_later; /* by a launch behind these */
    /* An accumulator that all groups reach: the slab needs one of its own. */
    const launch *accumulates;
} claim;

/* Whether all groups combine into the same bytes. */
bool use_is_shared_accumulator(const use *self);
/* The use that keeps all of the launch's groups on one device, or NULL. */
const use *launch_binding_use(const launch *self);

/* Takes as many of the chain's due launches as fuse, and leave seams that are small
 * beside the slabs of so many devices. None may have a binding use or reshape its arrays, unless it
 * is one launch for one device. Finish it, failed or not. */
MUST_CHECK spw_status slabs_init(slabs *self, chain chain, size_t devices);
void slabs_finish(slabs *self);

/* The border at this share of the way, from 0 to 1. */
void slabs_border(slabs *self, double at, border *result);
/* Returns false if the seams overlap, so that the borders cannot both be used. */
bool slabs_between(const slabs *self, const border *low, const border *high, slab *result);
void slabs_seam(const slabs *self, const border *border, slab *result);

/* How many launches' worth of groups it has. */
double slabs_launches(const slabs *self, const slab *slab);
/* Fills in one claim for each array. */
void slabs_claim(const slabs *self, const slab *slab, claim *claims);

#endif

/* Dividing fused launches among devices by trapezoidal split tiling.
 *
 * At a border, each launch stops on the left as far short as it must to depend on nothing beyond
 * the border, and starts on the right as far beyond. The slabs are therefore trapezoids that can
 * run at once, and no slab touches what another writes. The seam between two slabs runs after both
 * of them. No group runs twice.
 *
 *     launch 1   .... slab ........|........ slab ....
 *     launch 2   .... slab ......| seam |..... slab ....
 *     launch 3   .... slab ....|   seam   |... slab ....
 */
#ifndef SPW_PLAN_SLABS_H
#define SPW_PLAN_SLABS_H

#include "plan/plan.h"

/* For each launch, the groups that one device runs in one go. */
typedef struct slab {
    span groups[MOST_DEPTH];
} slab;

typedef struct slabs {
    pass pass;         /* has the depth and the arrays */
    double seam_share; /* the largest share of a launch's groups that a seam takes */
    bool has_borders;  /* otherwise there is one slab, which needs no private accumulators */
} slabs;

/* What a slab does to one array. */
typedef struct footprint {
    placement *array;
    span touched, written;
    span filled;        /* replaced before it is read */
    span dead;          /* after the slab, whatever other slabs and the seams have yet to do */
    bool written_later; /* by a launch after the fused launches */
    /* If all groups combine into the array, this is a launch that does so. The slab then gets a
     * private accumulator, and the spans are empty. */
    const launch *accumulates;
} footprint;

/* Whether all groups combine into the same bytes. */
bool use_is_shared_accumulator(const use *self);
/* A use through which all groups write the same bytes without combining, or NULL. Such a launch
 * must run on one device. */
const use *launch_indivisible_use(const launch *self);

/* Takes as many of the chain's due launches as fuse and leave seams that are small beside the slabs
 * of so many devices. Unless there is one launch and one device, no launch may have an indivisible
 * use or reshape its arrays. Finish the slabs, failed or not. */
MUST_CHECK spw_status slabs_init(slabs *self, chain chain, size_t devices);
void slabs_finish(slabs *self);

/* Finds the seam at a border, which is given as a share of the groups from 0 to 1. */
void slabs_seam(slabs *self, double at, slab *seam);
/* Finds the slab between two seams. Returns false if the seams overlap. */
bool slabs_between(const slabs *self, const slab *low, const slab *high, slab *result);

/* How many launches' worth of groups the slab has. */
double slabs_launches(const slabs *self, const slab *slab);
/* Fills in a footprint for each array. */
void slabs_footprints(const slabs *self, const slab *slab, footprint *footprints);

#endif

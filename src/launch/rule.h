/* A rule is a clause of the access model that has a range, with a call's arguments filled in. */
#ifndef SPW_LAUNCH_RULE_H
#define SPW_LAUNCH_RULE_H

#include "launch/bound.h"
#include "launch/call.h"

typedef struct rule {
    bound low, high;
    uint64_t layers, row_bytes;
    bool writes;
    const clause *clause;
    bool inferred; /* the clause has EVIDENCE_INFERRED */
} rule;

/* The work-items along the cut. Those past `real` only fill the last group, and the kernel or its
 * guard turns them away. */
typedef struct items {
    uint64_t real, padded, group_size;
    unsigned dimension;
    uint64_t range[3]; /* the grid's `global` */
} items;

/* The same along any dimension. */
items items_along(const grid *grid, unsigned dimension);

static inline items items_of(const grid *grid) {
    return items_along(grid, grid->cut);
}

/* Fails unless both bounds can be computed and move the same way throughout. There must be at
 * least one work-item. */
MUST_CHECK spw_status rule_init(rule *self, const call *call, const clause *clause, items items);

/* Counts in `served` the real work-items for which the array holds the centre of their range. A
 * halo may lie outside the array. Fails if a bound is looked up outside its table. */
MUST_CHECK spw_status rule_count_served(const rule *self, const call *call, items items,
                                        uint64_t *served);
/* Fails with a message that the array is too short, since it serves only `served` work-items. */
MUST_CHECK spw_status rule_refuse_length(const rule *self, const call *call, items items,
                                         uint64_t served);

/* Whether the range depends on arguments alone, and so is the same for every work-item. */
static inline bool rule_is_fixed(const rule *self) {
    return bound_is_constant(&self->low) && bound_is_constant(&self->high);
}

/* Whether the range moves towards the array's start as the work-items go on. */
static inline bool rule_falls(const rule *self) {
    return self->low.falls;
}

/* How many rows the array needs for the ranges of all real work-items. */
uint64_t rule_rows(const rule *self, items items);
/* Whether some rows may lie between the ranges of two neighbouring work-items. */
bool rule_has_gaps(const rule *self, items items);
/* How many spare bytes round a window keep a stray access from faulting. */
uint64_t rule_margin(const rule *self, items items, uint64_t array_bytes);

#endif

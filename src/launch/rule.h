/* A clause of the declaration, with a launch's arguments filled in. */
#ifndef SPW_LAUNCH_RULE_H
#define SPW_LAUNCH_RULE_H

#include "launch/bound.h"
#include "launch/call.h"

typedef struct rule {
    bound low, high;
    uint64_t layers, row_bytes;
    bool writes;
} rule;

/* The work-items along the cut. Those past `real` only pad, and guard themselves. */
typedef struct items {
    uint64_t real, padded, group_size;
} items;

items items_of(const grid *grid);

/* Fails unless both bounds can be computed and never decrease. There must be an item. */
MUST_CHECK spw_status rule_init(rule *self, const call *call, const clause *clause, items items);

/* Fails if a bound is looked up outside its array. Else `served` is the number of real items for
 * which the array has the centre of the range. */
MUST_CHECK spw_status rule_count_served(const rule *self, const call *call, const clause *clause,
                                        items items, uint64_t *served);
/* Says that the array serves too few items. */
MUST_CHECK spw_status rule_refuse_length(const rule *self, const call *call, const clause *clause,
                                         items items, uint64_t served);

/* Whether it is the same for every item: a window that depends on arguments alone. */
static inline bool rule_is_fixed(const rule *self) {
    return bound_is_constant(&self->low) && bound_is_constant(&self->high);
}

/* How many rows, from the first, the real items reach. */
uint64_t rule_rows(const rule *self, items items);
/* Whether rows between those of two items may belong to neither. */
bool rule_has_gaps(const rule *self, items items);
/* The spare bytes that keep a stray access from faulting. */
uint64_t rule_margin(const rule *self, items items, uint64_t array_bytes);

#endif

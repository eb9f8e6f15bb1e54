/* One end of a declared range, as a function of the work-item. */
#ifndef SPW_LAUNCH_BOUND_H
#define SPW_LAUNCH_BOUND_H

#include "access/expression.h"

typedef struct bound {
    const expression *formula;
    const int64_t *values;
    const table *tables;
    bool falls; /* it is meant never to rise; any other bound is meant never to fall */
    /* Nearly every bound is linear, and plans evaluate them by the million. The terms wrap modulo
     * 2^64, which gives the true value wherever that fits. */
    bool linear;
    uint64_t constant, per_item, per_group;
    const table *listed; /* set if the bound is just the work-item's own entry of this table */
} bound;

/* The formula, the values and the tables must outlive the bound. */
bound bound_make(const expression *formula, const int64_t *values, const table *tables);

static inline bool bound_is_constant(const bound *self) {
    return self->linear && self->per_item == 0 && self->per_group == 0;
}

/* Fails unless the bound can be computed and keeps its direction over `items` work-items. The
 * message is a sentence without its subject, such as "divides by zero ...". */
MUST_CHECK spw_status bound_check(const bound *self, uint64_t items, uint64_t group_size);

/* The item must be among those that bound_check has accepted. */
static inline int64_t bound_at(const bound *self, uint64_t item, uint64_t group) {
    if (self->linear)
        return (int64_t)(self->constant + self->per_item * item + self->per_group * group);
    if (self->listed)
        return table_entry(self->listed, (int64_t)item);
    int64_t value = 0;
    expression_inputs inputs = {self->values, (int64_t)item, (int64_t)group, self->tables, NULL};
    return expression_evaluate(self->formula, inputs, &value, NULL) ? value : 0;
}

#endif

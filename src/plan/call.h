/* A kernel with its bindings, before it is a launch. */
#ifndef SPW_PLAN_CALL_H
#define SPW_PLAN_CALL_H

#include "kernel/kernel.h"
#include "memory/placement.h"

typedef struct call {
    const kernel *kernel;
    const int64_t *values;    /* for the declaration's expressions */
    placement *const *arrays; /* by parameter; NULL where none is bound */
    const spw_launch_options *options;
} call;

const spw_parameter *call_parameter(const call *self, const clause *clause);

/* A row's extent in each inner bracket, and their product, in elements. */
typedef struct row_shape {
    uint64_t extents[MOST_INNER_BRACKETS];
    uint64_t elements;
} row_shape;

MUST_CHECK spw_status call_row_shape(const call *self, const clause *clause, row_shape *row);

#endif

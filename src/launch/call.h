/* A kernel with its bindings, before it is a launch. */
#ifndef SPW_LAUNCH_CALL_H
#define SPW_LAUNCH_CALL_H

#include "access/description.h"
#include "array/layout.h"
#include "array/placement.h"

typedef struct call {
    const kernel_description *kernel;
    const int64_t *values;    /* for the declaration's expressions */
    placement *const *arrays; /* by parameter; NULL where none is bound */
    const spw_launch_options *options;
    const table *tables;          /* by parameter, for those that bounds look up */
    const layout *const *layouts; /* of `arrays` */
} call;

const spw_parameter *call_parameter(const call *self, const clause *clause);

/* The lengths of a clause's plain brackets, with the products of the outer and the inner ones. */
typedef struct row_shape {
    uint64_t lengths[MOST_PLAIN_BRACKETS];
    uint64_t layers, elements;
} row_shape;

MUST_CHECK spw_status call_row_shape(const call *self, const clause *clause, row_shape *row);

#endif

/* A call is a kernel with its arguments and launch options. Checking a call gives a launch. */
#ifndef SPW_LAUNCH_CALL_H
#define SPW_LAUNCH_CALL_H

#include "access/description.h"
#include "array/layout.h"
#include "array/placement.h"

typedef struct call {
    const kernel_description *kernel;
    const access_model *access; /* the declared model, or the one that inference made of it */
    const int64_t *values;      /* by parameter: the integer arguments */
    placement *const *arrays;   /* by parameter; NULL where none is bound */
    const spw_launch_options *options;
    const table *tables;          /* by parameter, for those that bounds look up */
    const layout *const *layouts; /* by parameter, like `arrays` */
    const uint64_t *starts;       /* by parameter: the byte at which its pointer points; or NULL */
    uint64_t offset[3];           /* as in a grid */
} call;

static inline uint64_t call_start(const call *self, size_t parameter) {
    return self->starts ? self->starts[parameter] : 0;
}

static inline const spw_parameter *call_parameter(const call *self, const clause *clause) {
    return &self->kernel->parameters[clause->parameter].info;
}

/* The lengths of a clause's plain brackets. `layers` is the product of those before the cut
 * bracket, and `elements` of those behind it. */
typedef struct row_shape {
    uint64_t lengths[MOST_PLAIN_BRACKETS];
    uint64_t layers, elements;
} row_shape;

/* `range` is the launch's `global`, which a bracket such as the last in `c[i1][i0]` stands for. */
MUST_CHECK spw_status call_row_shape(const call *self, const clause *clause,
                                     const uint64_t range[3], row_shape *row);

#endif

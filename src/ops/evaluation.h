/* What map and reduce share: the steps from the caller's formula to a kernel with its inputs bound.
 */
#ifndef SPW_OPS_EVALUATION_H
#define SPW_OPS_EVALUATION_H

#include "ops/formula.h"
#include "runtime/runtime.h"

typedef struct evaluation {
    spw_context *context;
    spw_formula asked;
    kernel_target target;
    formula formula;
    space shape; /* that the operands are broadcast to; the formula has it simplified */
    uint64_t count;
    axis_set axes;    /* of `shape`, that the caller names */
    axis_set reduced; /* the same among the axes of the formula's space */
    uint64_t into_first;
    /* By input: NULL, or a copy that stands in for its array. */
    spw_array *copies[MOST_INPUTS];
} evaluation;

/* Checks the operands, opens a device if none is open, and parses the expression. Finish the
 * evaluation, failed or not. */
MUST_CHECK spw_status evaluation_init(evaluation *self, spw_context *context,
                                      const spw_formula *given);
void evaluation_finish(evaluation *self);

/* ---- shapes.c */

/* Broadcasts the operands, whose inputs the formula has. This sets `shape`, `count`, the axes, and
 * where the inputs and `into` start. */
MUST_CHECK spw_status evaluation_find_shape(evaluation *self);
/* Gives the parsed formula its space, and renumbers the inputs' repeats to suit that. */
void evaluation_simplify(evaluation *self);

/* ---- segments.c: keeping launches within the budget. No choice here changes a result. */

/* Chooses the formula's split, and records copies of operands that cannot share a window. */
MUST_CHECK spw_status evaluation_prepare(evaluation *self);
/* Whether the formula's split may be this axis at some budget. */
bool evaluation_may_split(const evaluation *self, size_t axis);
/* How many elements a segment should have, if its launch moves so many bytes for each beside those
 * of the formula's arrays. It is a multiple of every pack. */
uint64_t evaluation_segment_elements(const evaluation *self, uint64_t more_bytes);

/* A segment is what one launch takes of `count` units of work, which form runs of equal length. It
 * is a part of one run, and the same part of every run comes before the next part of any. So a part
 * of a large broadcast operand serves all of its launches while it is on the device. */
typedef struct segment {
    uint64_t count, run, most;
    uint64_t start, end;
} segment;

/* Moves on to the next segment, from 0 and 0 at first. Returns false if there is none. */
bool segment_next(segment *self);

/* ---- evaluation.c: kernels */

/* Calls kernel_generate. Only a compiled kernel tells how large its groups may be. If the target's
 * groups are too large, they are made smaller and `kernel` is set to NULL, so that the caller
 * writes the kernel again. */
MUST_CHECK spw_status evaluation_load(evaluation *self, generated_kernel *written,
                                      spw_kernel **kernel);

typedef struct named_size {
    const char *name;
    uint64_t value;
} named_size;

/* Binds `out`, the origin and the sizes, for a launch whose first element is `start`. If `in` is
 * NULL, the formula's inputs take its place. */
MUST_CHECK spw_status evaluation_bind(const evaluation *self, spw_kernel *kernel, uint64_t start,
                                      spw_array *in, spw_array *out, const named_size *sizes,
                                      size_t size_count);

#endif

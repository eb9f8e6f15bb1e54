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
    const layout *model; /* of the array that gives the shape, or NULL if there is none */
    uint64_t count;
} evaluation;

/* Checks the operands, opens a device if none is open, and parses the expression. Finish the
 * evaluation's formula, failed or not. */
MUST_CHECK spw_status evaluation_init(evaluation *self, spw_context *context,
                                      const spw_formula *given);

/* Calls kernel_generate. Only a compiled kernel tells how large its groups may be. If the target's
 * groups are too large, they are made smaller and `kernel` is set to NULL, so that the caller
 * writes the kernel again. */
MUST_CHECK spw_status evaluation_load(evaluation *self, generated_kernel *written,
                                      spw_kernel **kernel);

typedef struct named_size {
    const char *name;
    uint64_t value;
} named_size;

/* Binds `out`, the origin and the sizes. If `in` is NULL, the formula's inputs take its place. */
MUST_CHECK spw_status evaluation_bind(const evaluation *self, spw_kernel *kernel, spw_array *in,
                                      spw_array *out, const named_size *sizes, size_t size_count);

#endif

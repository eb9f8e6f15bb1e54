/* What map and reduce share: from the caller's formula to a bound kernel. */
#ifndef SPW_OPS_TASK_H
#define SPW_OPS_TASK_H

#include "ops/formula.h"
#include "runtime/runtime.h"

typedef struct task {
    spw_context *context;
    spw_formula asked;
    kernel_target target;
    formula formula;
    const layout *model; /* of the array that gives the shape, or NULL if there is none */
    uint64_t count;
} task;

/* Checks the operands, opens a device if none is open, and parses the expression. Finish it, failed
 * or not. */
MUST_CHECK spw_status task_init(task *self, spw_context *context, const spw_formula *given);
void task_finish(task *self);

/* Calls kernel_generate. Only a compiled kernel tells how large its groups may be. If the target's
 * groups are too large, they are made smaller and `kernel` is set to NULL, so that the caller
 * writes the kernel again. */
MUST_CHECK spw_status task_load(task *self, generated_kernel *written, spw_kernel **kernel);

MUST_CHECK spw_status task_bind_inputs(const task *self, spw_kernel *kernel);

#endif

/* What a dry context adds to a real one. */
#ifndef SPW_RUNTIME_DRY_RUN_H
#define SPW_RUNTIME_DRY_RUN_H

#include "runtime/calls.h"

typedef struct dry_run {
    bool skip_sample, is_recorded;
    device_list recorded;
    bool knows_programs; /* the device that compiles can also load them */
    spw_plan plan;
    spw_kernel_plan **kernels;
    size_t kernel_capacity;
} dry_run;

/* NULL is allowed. */
void dry_run_destroy(dry_run *self);

/* Chooses a device as a real run would, and opens a dry one that stands for it. */
MUST_CHECK spw_status dry_run_open(spw_context *context, language language, device **opened);
device *dry_run_compiler(const spw_context *context);

/* Both do nothing in a real run. */
MUST_CHECK spw_status dry_run_describe(spw_kernel *kernel, const bound_call *call,
                                       const program *program);
void dry_run_begin_pass(spw_context *context, const plan *plan);

#endif

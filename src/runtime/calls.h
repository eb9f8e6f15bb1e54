/* A kernel's present bindings as the planner takes them. */
#ifndef SPW_RUNTIME_CALLS_H
#define SPW_RUNTIME_CALLS_H

#include "plan/call.h"
#include "runtime/runtime.h"

typedef struct bound_call {
    call call; /* points into the fields below */
    placement *arrays[MAX_ARGUMENTS];
    spw_launch_options options;
    grid grid;
} bound_call;

/* Everything must be bound, except arrays unless `with_arrays`. */
MUST_CHECK spw_status bound_call_init(bound_call *self, const spw_kernel *kernel,
                                      const spw_launch_options *options, bool with_arrays);

#endif

/* A kernel's present bindings as the planner takes them. */
#ifndef SPW_RUNTIME_CALLS_H
#define SPW_RUNTIME_CALLS_H

#include "launch/call.h"
#include "runtime/runtime.h"

typedef struct bound_call {
    call call; /* points into the fields below */
    placement *arrays[MAX_ARGUMENTS];
    const layout *layouts[MAX_ARGUMENTS];
    table tables[MAX_ARGUMENTS];
    spw_launch_options options;
    grid grid;
} bound_call;

/* Everything must be bound, except arrays unless `with_arrays`. It runs the launches that write an
 * array that bounds look up. Finish it, failed or not. */
MUST_CHECK spw_status bound_call_init(bound_call *self, const spw_kernel *kernel,
                                      const spw_launch_options *options, bool with_arrays);
void bound_call_finish(bound_call *self);

/* Checks the launch and copies its bindings. It neither checks that the launch fits the budget nor
 * adds the launch to the chain. */
MUST_CHECK spw_status record_create(spw_kernel *kernel, const bound_call *call, record **result);

/* Opens a view of the array as a table, if it is sorted. */
MUST_CHECK spw_status table_open(spw_array *array, const char *name, table *result);

#endif

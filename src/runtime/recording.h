/* The steps by which a kernel and its arguments become a checked record. */
#ifndef SPW_RUNTIME_RECORDING_H
#define SPW_RUNTIME_RECORDING_H

#include "launch/call.h"
#include "runtime/runtime.h"

/* A kernel with its arguments, in the form from which launch_init makes a launch. */
typedef struct bound_call {
    call call; /* points into the fields below */
    spw_kernel *kernel;
    const engine_argument *arguments;
    spw_launch_options options;
    grid grid;
    corrections corrections;
    call_model *model; /* NULL without inference */
    record *record;    /* once the call is checked; finishing the call frees it */
    int64_t values[MAX_ARGUMENTS];
    placement *arrays[MAX_ARGUMENTS];
    const layout *layouts[MAX_ARGUMENTS];
    table tables[MAX_ARGUMENTS];
    uint64_t starts[MAX_ARGUMENTS];
} bound_call;

/* Makes the call of a kernel with its bound arguments. Finish the call even after a failure. */
MUST_CHECK spw_status bound_call_from_bindings(bound_call *self, spw_kernel *kernel,
                                               const spw_launch_options *given);
/* Opens the call's tables and chooses its grid and its model. No argument may be missing, except
 * arrays if `with_arrays` is false. If bounds look entries up in an array, the launches that write
 * that array run first. */
MUST_CHECK spw_status bound_call_resolve(bound_call *self, bool with_arrays);
void bound_call_finish(bound_call *self);

/* ---- hazards.c */

/* Notes the likely mistakes in a launch that is not empty, and the arrays that stay whole. */
void hazards_note(const bound_call *call);
/* Notes a launch that only repeats a recorded one. The record must not be in the chain yet. */
void hazards_note_repeat(const record *record);

/* ---- sampling.c. The call has its record, whose grid is not empty. */

/* Samples the declaration if it is unproved and has not passed before, and then records in each
 * array how its access is known. A false declaration is SPW_ERROR_DECLARATION. */
MUST_CHECK spw_status sampling_admit(const bound_call *call);
/* The thorough test that spw_verify makes. */
MUST_CHECK spw_status sampling_verify(const bound_call *call);

/* ---- budget.c. `verified` is the launch's call if the samples of a verification must fit too, and
 * otherwise NULL. A launch that fits only without some inferred ranges loses those ranges. */

/* Gives 0 if the launch fits the budget, and otherwise the least `memory` option that would do. */
MUST_CHECK spw_status budget_least_for(spw_context *context, launch *launch, const call *verified,
                                       uint64_t *memory);
/* As engine_check_streaming. */
MUST_CHECK spw_status budget_check_streaming(const spw_context *context, const launch *launch,
                                             uint64_t budget);
/* Refuses a launch that does not fit, with SPW_ERROR_DEVICE_MEMORY. */
MUST_CHECK spw_status budget_check_launch(spw_context *context, launch *launch,
                                          const call *verified);

#endif

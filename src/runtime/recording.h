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
    bool wants_panels; /* as in an inference_request */
    call_model *model; /* NULL without inference */
    record *record;    /* once the call is checked; finishing the call frees it */
    int64_t values[MAX_ARGUMENTS];
    placement *arrays[MAX_ARGUMENTS];
    const layout *layouts[MAX_ARGUMENTS];
    table tables[MAX_ARGUMENTS];
    uint64_t starts[MAX_ARGUMENTS];
} bound_call;

/* Makes a call without options. The arguments must outlive it. */
void bound_call_init(bound_call *self, spw_kernel *kernel, const engine_argument *arguments);
/* Makes the call of a kernel with its bound arguments. Finish the call even after a failure. */
MUST_CHECK spw_status bound_call_from_bindings(bound_call *self, spw_kernel *kernel,
                                               const spw_launch_options *given);
/* Opens the call's tables and chooses its grid and its model. No argument may be missing, except
 * arrays if `with_arrays` is false. If bounds look entries up in an array, the launches that write
 * that array run first. */
MUST_CHECK spw_status bound_call_resolve(bound_call *self, bool with_arrays);
/* Makes the record of a resolved call, in place of any that it has. */
MUST_CHECK spw_status bound_call_make_record(bound_call *call, const program **program);
void bound_call_finish(bound_call *self);

/* ---- panels.c. The call has its record, whose grid is not empty. */

typedef enum panel_need {
    PANELS_NOT_NEEDED,
    PANELS_IF_FASTER, /* without them, kernels would use some array in host memory */
    PANELS_NEEDED
} panel_need;

MUST_CHECK spw_status panels_check_need(const bound_call *call, panel_need *need);
/* Whether the call's model lets panels divide some array. The next two need that. */
bool panels_are_possible(const bound_call *call);
/* Gives the record its panels, or else its `least_in_panels`, or neither if panels would be slower.
 */
MUST_CHECK spw_status panels_cut(const bound_call *call, panel_need need);

/* The launch's groups along the second dimension. */
uint64_t panels_groups_across(const bound_call *call);

typedef spw_status (*panel_visitor)(const bound_call *panel, bool is_last, void *user);
/* Visits a few panels of one group, each as a call with its record, on which a test may sample. */
MUST_CHECK spw_status panels_visit_samples(const bound_call *call, panel_visitor visit, void *user);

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
/* Gives 0 if that test and the launch fit the budget, and otherwise the least `memory` option. */
MUST_CHECK spw_status sampling_least_budget(const bound_call *call, uint64_t *memory);

/* ---- budget.c. `verified` is the launch's call if the samples of a verification must fit too, and
 * otherwise NULL. Each launch is a record's. A launch that fits only without some inferred ranges
 * loses those ranges. */

/* Gives 0 if the launch fits the budget, and otherwise the least `memory` option that would do. */
MUST_CHECK spw_status budget_least_for(spw_context *context, launch *launch, const call *verified,
                                       uint64_t *memory);
/* The same without any array in host memory. It changes nothing. */
MUST_CHECK spw_status budget_least_on_device(spw_context *context, const launch *launch,
                                             uint64_t *memory);
/* Refuses a launch that needs this `memory` option, with SPW_ERROR_DEVICE_MEMORY. */
MUST_CHECK spw_status budget_refuse(const spw_context *context, const launch *launch,
                                    uint64_t memory);
/* As engine_check_streaming. */
MUST_CHECK spw_status budget_check_streaming(const spw_context *context, const launch *launch,
                                             uint64_t budget);
/* Refuses a launch that does not fit, with SPW_ERROR_DEVICE_MEMORY. */
MUST_CHECK spw_status budget_check_launch(spw_context *context, launch *launch,
                                          const call *verified);

#endif

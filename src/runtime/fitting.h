/* Whether a launch fits the budget, and if not, which budget to name. */
#ifndef SPW_RUNTIME_FITTING_H
#define SPW_RUNTIME_FITTING_H

#include "runtime/calls.h"

/* As spw_least_budget. `verified` is the launch's call if the samples of a verification must fit
 * too, and else NULL. */
MUST_CHECK spw_status fitting_least_budget(spw_context *context, const launch *launch,
                                           const call *verified, uint64_t *memory);

/* Refuses a launch that does not fit, with SPW_ERROR_DEVICE_MEMORY. */
MUST_CHECK spw_status fitting_check(spw_context *context, const launch *launch,
                                    const call *verified);

#endif

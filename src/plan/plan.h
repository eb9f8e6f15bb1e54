/* The planner. From a device's limits and a chain it makes the next pass, and it calls no device.
 */
#ifndef SPW_PLAN_PLAN_H
#define SPW_PLAN_PLAN_H

#include "plan/residency.h"

enum {
    /* The most launches in a pass. It is far more than hides any bus, and bounds the planning time.
     */
    MOST_DEPTH = 512
};

typedef struct plan {
    pass pass;
    staging_plan staging;
    resident_changes changes; /* to be made before the first round */
    forecast forecast;
} plan;

/* Plans the first of the passes that run the chain's due launches. Finish the plan, failed or not.
 */
MUST_CHECK spw_status plan_make(plan *self, chain chain, const limits *limits,
                                resident_set residents);
void plan_finish(plan *self);

/* Fails as planning the launch would, with SPW_ERROR_DEVICE_MEMORY if it does not fit. `least` is
 * then the smallest budget that would do, or UINT64_MAX if none would. */
MUST_CHECK spw_status plan_check(const launch *launch, const limits *limits, uint64_t *least);
/* Says that the launch does not fit, and adds the `remedy` unless `least` is UINT64_MAX. */
MUST_CHECK spw_status plan_refuse(const launch *launch, const limits *limits, uint64_t least,
                                  const char *remedy);

#endif

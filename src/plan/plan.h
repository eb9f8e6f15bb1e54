/* The planner: limits and a chain in; the next pass out. It calls no device. */
#ifndef SPW_PLAN_PLAN_H
#define SPW_PLAN_PLAN_H

#include "plan/residency.h"

enum {
    /* Far past what hides any bus, and it bounds the time that a plan takes. */
    MOST_DEPTH = 512
};

typedef struct plan {
    unsigned device;
    pass pass;
    staging_plan staging;
    resident_changes changes; /* to be made before the first round */
    forecast forecast;
} plan;

/* Plans the first of the passes that run the chain's due launches. Finish the plan, failed or not.
 */
MUST_CHECK spw_status plan_make(plan *self, chain chain, const limits *limits,
                                population population);
void plan_finish(plan *self);

/* Fails as planning the launch would, with SPW_ERROR_DEVICE_MEMORY if it does not fit. `least` is
 * then the smallest budget that would do, or UINT64_MAX if none would. */
MUST_CHECK spw_status plan_check(const launch *launch, const limits *limits, uint64_t *least);
/* Says that the launch does not fit, with the `remedy` unless `least` is UINT64_MAX. */
MUST_CHECK spw_status plan_refuse(const launch *launch, const limits *limits, uint64_t least,
                                  const char *remedy);

#endif

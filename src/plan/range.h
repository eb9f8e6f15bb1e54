/* Inferring a launch's range from its arrays. */
#ifndef SPW_PLAN_RANGE_H
#define SPW_PLAN_RANGE_H

#include "plan/call.h"

/* Sets `dimensions` and `global`, or asks for them: a guess could leave work undone in silence. */
MUST_CHECK spw_status range_infer(const call *call, grid *result);

#endif

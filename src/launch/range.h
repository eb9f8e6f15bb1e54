/* Inferring a launch's range from its arrays. */
#ifndef SPW_LAUNCH_RANGE_H
#define SPW_LAUNCH_RANGE_H

#include "launch/call.h"

/* Sets `dimensions` and `global`, or asks for them: a guess could leave work undone in silence. */
MUST_CHECK spw_status range_infer(const call *call, grid *result);

#endif

/* Failing calls that no closer check has explained. */
#ifndef SPW_LAYER_CHECK_FAILURES_H
#define SPW_LAYER_CHECK_FAILURES_H

#include "check/calls.h"

void explain_failure(const call *failed, cl_int code);

#endif

/* Failing calls that no closer check has explained. */
#ifndef SPW_INTERPOSE_CHECK_FAILURES_H
#define SPW_INTERPOSE_CHECK_FAILURES_H

#include "interpose/check/calls.h"

void explain_failure(const call *failed, cl_int code);

#endif

/* Whether an argument suits its parameter. */
#ifndef SPW_INTERPOSE_CHECK_ARGUMENTS_H
#define SPW_INTERPOSE_CHECK_ARGUMENTS_H

#include "interpose/check/kernels.h"

/* Each reports what is wrong, and returns the error for a call that the driver must not see. */
cl_int check_argument(kernel *owner, cl_uint index, size_t bytes, const void *value);
cl_int check_shared_argument(kernel *owner, cl_uint index, const void *pointer);

void report_refused_argument(const kernel *owner, cl_uint index, size_t bytes, cl_int code);

/* The value as a handle; NULL if it cannot be one. */
void *handle_in(size_t bytes, const void *value);

#endif

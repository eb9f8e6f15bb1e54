/* Reading one parameter of a kernel. */
#ifndef SPW_KERNEL_PARAMETER_H
#define SPW_KERNEL_PARAMETER_H

#include "kernel/signature.h"

/* From `result->first` up to `end`. */
MUST_CHECK spw_status parameter_read(const outline *outline, const token *end, parameter *result);

#endif

/* Reading one parameter of a kernel. */
#ifndef SPW_SOURCE_PARAMETER_H
#define SPW_SOURCE_PARAMETER_H

#include "source/signature.h"

/* From `result->first` up to `end`. */
MUST_CHECK spw_status parameter_read(const outline *outline, const token *end,
                                     source_parameter *result);

#endif

/* How a kernel computes its indices from its position along the cut, as far as its text shows. */
#ifndef SPW_SOURCE_INDICES_H
#define SPW_SOURCE_INDICES_H

#include "access/description.h"
#include "source/signature.h"

/* Sets the hazards of a description that has its parameters and its access model. */
MUST_CHECK spw_status indices_read(const outline *outline, const signature *kernel,
                                   kernel_description *result);

#endif

/* The variables outside functions that a CUDA kernel uses. */
#ifndef SPW_SOURCE_VARIABLES_H
#define SPW_SOURCE_VARIABLES_H

#include "source/signature.h"

/* Adds the __constant__ ones to the signature, as scalars whose types are still to be resolved.
 * Refuses those in which a kernel could keep state. */
MUST_CHECK spw_status variables_add(const outline *outline, signature *kernel);

#endif

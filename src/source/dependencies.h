/* What a kernel depends on: the functions, types and variables that it names, directly or not. */
#ifndef SPW_SOURCE_DEPENDENCIES_H
#define SPW_SOURCE_DEPENDENCIES_H

#include "source/signature.h"

/* Marks the entities that the kernel or the text of its declaration may need. In CUDA the other
 * entities are set aside, since they may be host types, or kernels that NVRTC cannot compile. */
MUST_CHECK spw_status dependencies_mark(outline *outline, const signature *kernel,
                                        const char *declaration);

/* Adds the __constant__ variables that a CUDA kernel needs to its signature, as scalars whose types
 * are still to be resolved. Refuses variables in which the kernel could keep state. */
MUST_CHECK spw_status dependencies_add_variables(const outline *outline, signature *kernel);

#endif

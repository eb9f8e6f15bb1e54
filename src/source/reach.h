/* Following names from a kernel to all that it needs. */
#ifndef SPW_SOURCE_REACH_H
#define SPW_SOURCE_REACH_H

#include "source/signature.h"

/* Marks the entities that the kernel or the text of its declaration may need. In CUDA the others
 * are set aside: they may be the host's types, or kernels that NVRTC cannot compile. */
MUST_CHECK spw_status reach_from_kernel(outline *outline, const signature *kernel,
                                        const char *declaration);

#endif

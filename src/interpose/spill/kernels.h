/* Kernels remember their memory arguments, which are set again when a buffer has moved. */
#ifndef SPW_INTERPOSE_SPILL_KERNELS_H
#define SPW_INTERPOSE_SPILL_KERNELS_H

#include "interpose/opencl/opencl.h"

/* If the handle is a kernel, gives the driver its arguments and anchors them for good, because an
 * extension is about to use it. Takes the lock itself. */
cl_int kernel_anchor_arguments(void *handle);

#endif

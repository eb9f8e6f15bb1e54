/* A device whose compiler accepts everything at once, so that only Spillway's own reading counts.
 * It takes every conditional, leaves macros as they are, and gives every unknown type 4 bytes. */
#ifndef SPW_TESTS_ECHO_DEVICE_H
#define SPW_TESTS_ECHO_DEVICE_H

#include "source/kernel.h"

/* Finish the kernel, failed or not. */
spw_status echo_read_kernel(kernel_description *self, const char *path, const char *name,
                            const char *source, const char *access);

#endif

/* A kernel, read and compiled. */
#ifndef SPW_SOURCE_KERNEL_H
#define SPW_SOURCE_KERNEL_H

#include "access/declaration.h"
#include "source/compiler.h"
#include "source/indices.h"

typedef struct kernel {
    compiler compiler;
    source source;
    outline outline;
    signature signature;
    traits traits;
    indices indices;
    declaration declaration;
    int64_t *macro_values;
    bool never_strays; /* the library wrote it, so its arrays need no margins */
    /* By the grid's `guarded`. The first always exists; the others are made when needed. */
    program programs[8];
    text remark; /* a note on a comment that looks like its declaration, but is not read */
} kernel;

/* Finish it, failed or not. */
MUST_CHECK spw_status kernel_init(kernel *self, compiler compiler, const char *path,
                                  const char *name, const spw_kernel_options *options);
void kernel_finish(kernel *self);

/* The type in which copies of an accumulator can be combined; SPW_TYPE_STRUCT if only the kernel
 * knows.
 */
spw_type kernel_accumulator_type(const kernel *self, size_t parameter);

MUST_CHECK spw_status kernel_program(kernel *self, unsigned guarded, const program **result);

#endif

/* Kernel sources, each kept once for as long as the process runs. */
#ifndef SPW_INTERPOSE_CHECK_SOURCE_H
#define SPW_INTERPOSE_CHECK_SOURCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct source {
    const char *code, *options;
} source;

/* NULL without memory. */
const source *source_keep(const char *code, const char *options);

/* False only if every use of the parameter in the kernel plainly reads one element. */
bool source_may_write(const source *self, const char *kernel, const char *parameter);

#endif

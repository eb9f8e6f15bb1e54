/* Neither OpenCL nor NVRTC hands out preprocessed text. A probe is the source's directives with,
 * in place of its code, strings that say which branches are taken and what each macro use expands
 * to. The compiler's preprocessor fills them in, and they are read back as constant data. */
#ifndef SPW_SOURCE_PROBE_H
#define SPW_SOURCE_PROBE_H

#include "source/compiler.h"

typedef struct probe {
    text transcript;
    /* By raw token. For the '#' of a conditional, not NULL if the lines behind it count. For a
     * macro use or a computed include, its expansion. NULL for all that is left out. */
    const char **answers;
} probe;

/* Finish it, failed or not. */
MUST_CHECK spw_status probe_run(const compiler *compiler, const source *source, probe *self);
void probe_finish(probe *self);

bool probe_is_conditional(const token *at);
bool probe_is_pragma(const token *at, const char *names);
/* The token behind the macro use that starts at `at`, or `at` if none does. */
const token *probe_behind_use(const source *source, const token *at);

#endif

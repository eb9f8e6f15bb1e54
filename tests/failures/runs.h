/* Typical runs: a stencil with a header and a macro, streamed, with several steps a pass. */
#ifndef SPW_TESTS_RUNS_H
#define SPW_TESTS_RUNS_H

#include <stdbool.h>

/* The file to which `stderr` appends. */
#define MESSAGES "messages"

/* Writes the inputs, and stale outputs, into the current folder. */
void runs_prepare(void);

/* Each returns whether it succeeded, having required the right result or else a clean failure. */
bool run_library(void);
bool run_command(void);

#endif

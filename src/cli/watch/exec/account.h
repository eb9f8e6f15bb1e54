/* The account of a program's memory: the JSON document of `exec --report`, from which the summary
 * and the page are made too. */
#ifndef SPW_CLI_WATCH_EXEC_ACCOUNT_H
#define SPW_CLI_WATCH_EXEC_ACCOUNT_H

#include "cli/watch/exec/meters.h"
#include "cli/watch/program.h"

typedef struct run_facts {
    const watched_program *program;
    const journal *journals;
    const meters *meters;
    uint64_t budget; /* zero for none */
} run_facts;

/* Lists at most `most_buffers`, the largest first. NULL without memory. */
json_t *account_create(const run_facts *facts, size_t most_buffers);

#endif

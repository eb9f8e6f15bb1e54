/* `--verify`. */
#ifndef SPW_CLI_JOB_VERIFYING_H
#define SPW_CLI_JOB_VERIFYING_H

#include "cli/job/job.h"

/* Whether anything on the command line mentions @step. */
bool changes_with_step(const request *asked);

/* A kernel is due at the first step and, if anything on the command line changes with @step, at the
 * last of the `steps` too. */
bool verify_is_due(const job *job, uint64_t steps);

/* Call just before each launch. */
outcome verify_if_due(const job *job, const stage *kernel, const spw_launch_options *options,
                      uint64_t steps);

#endif

/* The loop of a run. Each step binds and launches every kernel, and --swap acts between steps. */
#ifndef SPW_CLI_JOB_STEPS_H
#define SPW_CLI_JOB_STEPS_H

#include "cli/job/job.h"

/* Checks --steps and --swap, and gives the number of steps. */
outcome steps_count(job *job, uint64_t *steps);

/* Evaluates --global, --local and the like for one kernel, as of the present step. */
outcome steps_read_options(job *job, const job_kernel *kernel, spw_launch_options *options);

/* Binds those of the kernel's arrays that exist. */
outcome steps_bind_arrays(const job *job, const job_kernel *kernel);

/* Records every launch, tells the library which results are wanted, and runs them all. On
 * the way it saves the snapshots and the checkpoints. */
outcome steps_run(job *job, uint64_t steps, bool will_save);

/* The whole work of `run` or `plan`: opens the arrays, and counts and runs the steps. */
outcome steps_perform(job *job, bool will_save);

#endif

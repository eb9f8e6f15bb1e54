/* The loop of a run: bind, launch, swap. */
#ifndef SPILLWAY_CLI_STEPS_H
#define SPILLWAY_CLI_STEPS_H

#include "job.h"

/* Checks --steps and --swap, and gives the number of steps. */
outcome steps_count(job *job, uint64_t *steps);

/* Records every launch, tells the library which results are wanted, and runs them all. */
outcome steps_run(job *job, uint64_t steps, bool will_save);

#endif

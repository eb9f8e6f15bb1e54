/* The loop of a run: bind, launch, swap. */
#ifndef SPILLWAY_CLI_STEPS_H
#define SPILLWAY_CLI_STEPS_H

#include "job.h"

/* Checks --steps and --swap, and gives the number of steps. */
outcome steps_count(job *job, uint64_t *steps);

/* Records every launch. The library runs the older ones meanwhile if there are many. */
outcome steps_record(job *job, uint64_t steps);

#endif

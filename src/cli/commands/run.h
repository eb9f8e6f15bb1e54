/* The course of a command that computes: a context, the work, its outputs and its report. */
#ifndef SPW_CLI_COMMANDS_RUN_H
#define SPW_CLI_COMMANDS_RUN_H

#include "cli/job/job.h"
#include "cli/output/progress.h"

/* The parts in which the commands differ. */
typedef struct procedure {
    outcome (*init)(job *job, const request *request, spw_context *context);
    outcome (*compute)(job *job, progress_bar *bar);
    outcome (*deliver)(const job *job);
} procedure;

outcome run_procedure(form form, char **words, const procedure *parts);

/* Opens the arrays of `run` or `plan`, and gives the number of steps. */
outcome prepare_steps(job *job, uint64_t *steps);

#endif

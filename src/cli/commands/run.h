/* The course of a command that computes: a context, the work, its outputs and its report. */
#ifndef SPW_CLI_COMMANDS_RUN_H
#define SPW_CLI_COMMANDS_RUN_H

#include "cli/job/job.h"
#include "cli/output/progress.h"

typedef struct procedure {
    outcome (*init)(job *job, const request *request, spw_context *context);
    outcome (*compute)(job *job, progress *bar);
    outcome (*deliver)(const job *job);
} procedure;

/* On all ranks of a job but the first, this drops the report, the trace and the notes. */
outcome run_procedure(request *asked, const procedure *steps);

#endif

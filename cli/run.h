/* The course of a command that computes: a context, the work, its outputs and its report. */
#ifndef SPILLWAY_CLI_RUN_H
#define SPILLWAY_CLI_RUN_H

#include "job.h"
#include "progress.h"

typedef struct procedure {
    outcome (*init)(job *job, const request *request, spw_context *context);
    outcome (*compute)(job *job, progress *bar);
    outcome (*deliver)(const job *job);
} procedure;

/* On all ranks of a job but the first, this drops the report, the trace and the notes. */
outcome run_procedure(request *asked, const procedure *steps);

#endif

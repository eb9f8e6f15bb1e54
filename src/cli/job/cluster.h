/* The command as one rank of an MPI job. Without --mpi, each function serves a lone process. */
#ifndef SPW_CLI_JOB_CLUSTER_H
#define SPW_CLI_JOB_CLUSTER_H

#include <jansson.h>

#include "cli/job/request.h"

/* Joins the job if the words ask for it. Until cluster_leave, standard error is held back, so that
 * one rank alone explains a failure. Only the first rank keeps its standard output. */
outcome cluster_join(char **words);
/* Gives every rank the same outcome. */
outcome cluster_leave(outcome own);

/* Whether this process is to write reports, traces and notes. */
bool cluster_leads(void);
/* Whether another rank has failed. */
bool cluster_should_stop(void);

const char *cluster_device(const request *asked);
outcome cluster_attach(spw_context *context);
void cluster_detach(void);

outcome cluster_save(const spw_output *outputs, size_t count);

/* Every rank calls cluster_collect. The two functions below it then show each rank's figures. */
outcome cluster_collect(void);
json_t *cluster_with_ranks(json_t *report);
void cluster_summarize(void);

#endif

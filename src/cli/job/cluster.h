/* `--mpi`: this process as one of the ranks of a job. Without it, all of these do the plain thing.
 */
#ifndef SPW_CLI_JOB_CLUSTER_H
#define SPW_CLI_JOB_CLUSTER_H

#include <jansson.h>

#include "cli/job/request.h"

/* Joins the job if the words ask for it. Until it leaves, standard error is held back, so that a
 * failure is explained by one rank alone; and only the first rank has a standard output. */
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

/* Every rank calls the first, after which the others add each rank's figures. */
outcome cluster_collect(void);
json_t *cluster_with_ranks(json_t *report);
void cluster_summarize(void);

#endif

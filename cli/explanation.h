/* What `spillway plan` prints, once the job has run in a dry context. */
#ifndef SPILLWAY_CLI_EXPLANATION_H
#define SPILLWAY_CLI_EXPLANATION_H

#include "job.h"

outcome explanation_print(const job *job);
outcome explanation_print_json(const job *job);

#endif

/* What `spillway plan` prints, once the job has run in a dry context. */
#ifndef SPW_CLI_OUTPUT_EXPLANATION_H
#define SPW_CLI_OUTPUT_EXPLANATION_H

#include "cli/job/job.h"

outcome explanation_print(const job *job);
outcome explanation_print_json(const job *job);

#endif

/* The work of `map` and `reduce`. No kernel tells the types of their bindings, so the values do. */
#ifndef SPW_CLI_JOB_FORMULAS_H
#define SPW_CLI_JOB_FORMULAS_H

#include "cli/job/job.h"

/* Loads the arrays. The job has no kernel, and its last binding is RESULT_NAME, which holds nothing
 * until formula_compute. Free the job after a failure too. */
outcome formula_init(job *self, const request *request, spw_context *context);
outcome formula_compute(job *job);

/* Skips the prefix TYPE: if the value has one. */
const char *operand_without_type(const char *value);

#endif

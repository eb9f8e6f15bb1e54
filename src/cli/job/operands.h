/* The bindings of `map` and `reduce`, whose values give their types since no kernel does. */
#ifndef SPW_CLI_JOB_OPERANDS_H
#define SPW_CLI_JOB_OPERANDS_H

#include "cli/job/job.h"

/* Loads the arrays. The job has no kernel, and its last binding is RESULT_NAME, which holds nothing
 * yet. Free the job after a failure too. */
outcome operands_init(job *self, const request *request, spw_context *context);

/* A scalar's value goes into `room`, to which the operand then points. */
outcome operand_of(job *job, const job_binding *source, uint64_t *room, spw_operand *operand);

/* Skips the prefix TYPE: if the value has one. */
const char *operand_without_type(const char *value);

/* Reads a name such as float32, or C's float. */
outcome read_type(const char *subject, const char *name, spw_type *type);

#endif

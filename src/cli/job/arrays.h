/* Turning the values of array bindings into arrays. */
#ifndef SPW_CLI_JOB_ARRAYS_H
#define SPW_CLI_JOB_ARRAYS_H

#include "cli/job/job.h"

/* Loads or creates the holder's array, once. One that is unbound stays NULL: its size comes from
 * the first launch. */
outcome array_open(job *job, binding *holder);
outcome arrays_open_all(job *job);

/* Loads FILE or raw:FILE with the type of the binding's parameter. */
outcome array_load(const job *job, const binding *source, spw_array **array);

/* The path in FILE or raw:FILE, and the format that the value asks for. */
const char *file_of_value(const char *value, spw_format *format);

/* Whether a value has the form of an array's file, and so is no number. Case does not matter. */
bool names_a_file(const char *value);

#endif

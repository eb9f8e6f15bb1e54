/* A job's fingerprint: all that decides its results, other than the number of steps. It is a JSON
 * object of strings, whose keys name things as the user knows them. Checkpoints store it, so keys
 * and hashes must stay as they are. */
#ifndef SPW_CLI_JOB_CHECKPOINT_FINGERPRINT_H
#define SPW_CLI_JOB_CHECKPOINT_FINGERPRINT_H

#include <jansson.h>

#include "cli/job/job.h"

/* The job's inputs must be open, and no launch recorded. Free the result after a failure too. */
outcome fingerprint_take(const job *job, json_t **fingerprint);
/* Appends a line for each difference. */
void fingerprint_compare(json_t *saved, json_t *present, text *differences);

phrase hash_phrase(uint64_t hash);
/* Hashes an array's type, shape and values. It also writes the values into `copy`, if given. */
outcome hash_array(spw_array *array, spw_array *copy, uint64_t *hash);

#endif

/* Integer expressions over the bindings. Names are looked up when they are met, so the order of
 * the command line does not matter. */
#ifndef SPW_CLI_JOB_EXPRESSIONS_H
#define SPW_CLI_JOB_EXPRESSIONS_H

#include "cli/job/job.h"

typedef struct scope {
    job *job;
    const stage *stage;  /* whose own bindings come first; may be NULL */
    const char *subject; /* the binding or option that messages blame */
} scope;

/* `rounded`, if given, tells whether a division left a remainder. */
outcome evaluate(const scope *where, const char *expression, int64_t *value, bool *rounded);

/* One value of at least `least`. */
outcome evaluate_count(const scope *where, const char *expression, int64_t least, uint64_t *value);

/* Up to `most` such values, between commas. */
outcome evaluate_counts(const scope *where, const char *list, int64_t least, size_t most,
                        uint64_t *values, size_t *count);

#endif

/* Threads that share one large copy: a single core moves a fraction of what the bus takes. */
#ifndef SPW_BASE_WORKERS_H
#define SPW_BASE_WORKERS_H

#include "base/status.h"

typedef struct workers workers;

/* Does the units [first, first + count) of a job. */
typedef spw_status (*work_function)(void *job, uint64_t first, uint64_t count);

/* Threads start with the first job that is worth sharing. */
MUST_CHECK spw_status workers_create(workers **self);
void workers_destroy(workers *self);

/* Hands [0, units) to the threads, the caller's included, `share` at a time, and waits for all of
 * it. Returns one of the failures, with its message. */
MUST_CHECK spw_status workers_run(workers *self, work_function work, void *job, uint64_t units,
                                  uint64_t share);

#endif

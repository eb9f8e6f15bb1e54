/* The library's threads. They inherit their starter's caller (see settings.h), and take none of
 * the program's signals. */
#ifndef SPW_BASE_THREADS_H
#define SPW_BASE_THREADS_H

#include "base/status.h"

/* A thread that does one task while its starter does others. */
typedef struct task_thread task_thread;

MUST_CHECK spw_status task_thread_start(void (*work)(void *job), void *job, task_thread **thread);
/* Returns true, and frees the thread, if the task ends within `seconds`, which is less than 1. */
bool task_thread_wait(task_thread *self, double seconds);

/* Threads that share one large copy, since a single core moves a fraction of what the bus takes. */
typedef struct workers workers;

/* Does the units [first, first + count) of a job. */
typedef spw_status (*work_function)(void *job, uint64_t first, uint64_t count);

/* Threads start with the first job that is worth sharing. */
MUST_CHECK spw_status workers_create(workers **self);
void workers_destroy(workers *self);

/* Hands [0, units) to the threads, the caller's included, `share` at a time, and waits until all
 * units are done. Returns one of the failures, with its message. */
MUST_CHECK spw_status workers_run(workers *self, work_function work, void *job, uint64_t units,
                                  uint64_t share);

#endif

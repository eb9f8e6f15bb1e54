/* A thread that does one thing while its starter does others. */
#ifndef SPW_BASE_TASK_THREAD_H
#define SPW_BASE_TASK_THREAD_H

#include "base/status.h"

typedef struct task_thread task_thread;

/* The thread takes none of the program's signals. */
MUST_CHECK spw_status task_thread_start(void (*work)(void *job), void *job, task_thread **thread);
/* Returns true, and frees the thread, if it ends within this time, which is under a second. */
bool task_thread_wait(task_thread *self, double seconds);

#endif

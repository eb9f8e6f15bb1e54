/* Which of the program's commands are known to be over.
 *
 * An event for each command would slow every launch. Instead commands are numbered, and a queue is
 * only waited for when a buffer that it used has to move. */
#ifndef SPW_INTERPOSE_SPILL_QUEUES_H
#define SPW_INTERPOSE_SPILL_QUEUES_H

#include "interpose/opencl/opencl.h"

/* The commands that have used something: none is later than `tick`, or on other queues. */
typedef struct usage {
    uint64_t tick;
    uint64_t queue_bits;
} usage;

#define ALL_USAGE ((usage){UINT64_MAX, UINT64_MAX})

/* The number of the latest command. */
uint64_t queues_tick(void);

/* Numbers a command that the driver has accepted. `began` is the tick before it was handed over.
 * No queue bits come back if the queue cannot be followed. */
usage queues_count_command(cl_command_queue handle, uint64_t began, bool blocking);

bool queues_known_idle(usage used);

/* Waits for those commands. False if that could last forever, because they may depend on a user
 * event that is not set yet. */
bool queues_settle(usage used);

#endif

/* Which of the program's commands are known to be over.
 *
 * An event for each command would slow every launch. Instead each command gets a number, its tick,
 * and a queue is waited for only when a buffer that the queue used has to move. */
#ifndef SPW_INTERPOSE_SPILL_QUEUES_H
#define SPW_INTERPOSE_SPILL_QUEUES_H

#include "interpose/opencl/front.h"

/* Bounds a set of commands: none is later than `tick`, and each is in a queue whose bit is set. */
typedef struct queue_usage {
    uint64_t tick;
    uint64_t queue_bits;
} queue_usage;

#define ALL_USAGE ((queue_usage){UINT64_MAX, UINT64_MAX})

typedef struct queue_state {
    object *next;
    uint64_t bit; /* shared by every 64th queue */
    uint64_t last_tick, finished_tick;
    cl_event marker; /* follows the commands up to `marker_tick` */
    uint64_t marker_tick;
} queue_state;

void queue_added(object *queue);
void queue_ended(object *queue);

/* The tick of the latest command. */
uint64_t queues_tick(void);

/* Numbers a command that the driver has accepted. No queue bits come back if its queue cannot be
 * followed. */
queue_usage queues_count_command(const submission *call);

/* Stands in for clFinish, and needs no lock. */
cl_int queues_finish(cl_command_queue queue);
/* A command may be waiting for a command of another queue that the program has yet to flush. */
void queues_flush(void);

bool queues_known_idle(queue_usage used);

/* Waits for those commands. False if the wait could last forever, for example because the commands
 * may depend on a user event that is not set yet. */
bool queues_settle(queue_usage used);
/* Does the same for one event. It is also false if the event has failed. */
bool queues_await(cl_event event);

#endif

/* The user events that the program has yet to set, and the queues that they hold up. */
#ifndef SPW_INTERPOSE_SPILL_USER_EVENTS_H
#define SPW_INTERPOSE_SPILL_USER_EVENTS_H

#include "interpose/opencl/opencl.h"

bool user_events_are_unset(void);

/* Whether a command of the queue is known to wait for an unset user event, directly or through
 * other commands. False proves nothing: the commands of extensions, for one, are not followed. */
bool user_events_block(cl_command_queue queue);

#endif

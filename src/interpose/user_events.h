/* The user events that the program has yet to set, and the queues that wait for them. Waiting for
 * such a queue would be waiting for the program itself. */
#ifndef SPW_INTERPOSE_USER_EVENTS_H
#define SPW_INTERPOSE_USER_EVENTS_H

#include <stdbool.h>
#include <stddef.h>

/* False without memory. */
bool user_event_add(void *event);
/* False if the event was not an unset user event. */
bool user_event_remove(void *event);

/* Notes a command that waits for the events in `waits`. `event` is its own, or NULL. */
void user_events_follow(void *queue, void *const *waits, size_t wait_count, void *event);

/* Needs no lock. */
bool user_events_are_unset(void);

/* Whether a command of the queue is known to wait for an unset user event, directly or through
 * other commands. False proves nothing, since the commands of extensions are not followed. */
bool user_events_block(const void *queue);

#endif

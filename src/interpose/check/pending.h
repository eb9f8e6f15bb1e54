/* Non-blocking transfers, from their start until the program can know that they have ended. What
 * counts is what it waited for, not how fast the driver happened to be. */
#ifndef SPW_INTERPOSE_CHECK_PENDING_H
#define SPW_INTERPOSE_CHECK_PENDING_H

#include "interpose/check/objects.h"

typedef enum host_role {
    HOST_SENDS,
    HOST_RECEIVES,
    HOST_RECEIVES_MAPPING
} host_role;

/* The call in progress uses this host memory. `memory` may be NULL. */
void pending_add(host_role direction, const object *memory, const void *start, size_t bytes);

/* A command will write there, which is no change by the host. */
void pending_excuse_senders(const void *start, size_t bytes);
/* Stops watching whatever overlaps. */
void pending_drop(const void *start, size_t bytes);

/* The command at `waiter` waits for `event`, which may be NULL. */
void pending_follow(const object *event, position waiter);
void pending_note_release(const object *released);

/* The program knows that this command has ended. Both take the lock themselves. */
void pending_settle(position ended);
void pending_settle_event(const void *event);

/* Whether waiting for a queue could wait for the program itself. */
bool pending_user_events(void);

#endif

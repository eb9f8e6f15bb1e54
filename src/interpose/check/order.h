/* The order among a program's commands that OpenCL promises: by queues, wait lists, markers and
 * barriers, and by what the host has waited for. How fast the driver happened to be does not count.
 *
 * Commands are numbered from 1. A command is *open* until the program can know that it has ended.
 * Only the latest ORDER_WINDOW commands are followed. Older ones count as ended, which can only
 * hide a mistake. */
#ifndef SPW_INTERPOSE_CHECK_ORDER_H
#define SPW_INTERPOSE_CHECK_ORDER_H

#include "interpose/check/objects.h"

enum {
    ORDER_WINDOW = 1024
};

typedef struct order_request {
    object *queue; /* NULL if it is unknown */
    void *const *waits;
    size_t wait_count;
    bool is_marker;  /* without a wait list, it waits for all earlier commands of its queue */
    bool is_barrier; /* all later commands of its queue wait for it */
} order_request;

void order_add_queue(const object *queue);
void order_release_queue(const object *queue);

/* Returns the new command's number. */
uint64_t order_add(const order_request *request);
/* The driver has refused the command. */
void order_withdraw(uint64_t command);
/* The program knows that the command has ended, and so has all that it waited for. */
void order_end(uint64_t command);
void order_end_queue(const object *queue);

bool order_is_open(uint64_t command);
bool order_is_idle(void);
/* Whether the program has two queues, or has had one that is out of order. */
bool order_has_choices(void);

/* Steps through the open commands that may run at the same time as `command`, the newest first.
 * Start with an `other` of 0.
 *
 * A command is *gated* while it waits for a user event, since the host may yet wait for any other
 * command before it sets that event. A gated command runs at the same time as none. */
bool order_next_concurrent(uint64_t command, uint64_t *other);
/* Ends the gating of the oldest gated command, and returns that command, or 0 if there is none. */
uint64_t order_ungate(void);

#endif

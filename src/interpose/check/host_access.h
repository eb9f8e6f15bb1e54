/* Noticing when the program touches host memory that it must leave alone.
 *
 * Watchpoints are the processor's four debug registers, on the calling thread. Unlike page
 * protection they are exact, and change nothing for the driver or for system calls; but they cover
 * only a few words of each range.
 *
 * A non-blocking transfer is pending from its start until the program can know that it has ended.
 * What counts is what the program waited for, not how fast the driver happened to be. */
#ifndef SPW_INTERPOSE_CHECK_HOST_ACCESS_H
#define SPW_INTERPOSE_CHECK_HOST_ACCESS_H

#include "interpose/check/objects.h"

typedef struct watched_range {
    const void *owner;
    span addresses;
    bool writes_only;
    /* Dormant findings, which an access or a call of `free` proves. `freed` may be NULL. */
    finding_record *touched, *freed;
} watched_range;

/* Watchpoints cost system calls, so a site is watched the first few times and ever more rarely. */
bool watchpoint_is_due(finding_record *alarm);
/* Programs with hundreds of sites are rationed by time as well. */
bool watchpoints_affordable(void);
/* May displace older watchpoints. False, with a note, if the system offers no debug registers. */
bool watchpoints_set(const watched_range *what);
void watchpoints_clear(const void *owner);

typedef enum host_role {
    HOST_SENDS,
    HOST_RECEIVES,
    HOST_RECEIVES_MAPPING
} host_role;

/* The call in progress uses these host addresses. `memory` may be NULL. */
void pending_add(host_role direction, const object *memory, span addresses);
/* A command will write to these addresses, which is no change by the host. */
void pending_excuse_senders(span addresses);
/* Stops watching the transfers that overlap these addresses. */
void pending_drop(span addresses);
void pending_note_release(const object *released);

/* The program knows that this command, which may be 0, has ended. Both take the lock themselves. */
void pending_settle(uint64_t ended);
void pending_settle_event(const void *event);

#endif

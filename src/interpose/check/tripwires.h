/* Noticing when the program touches host memory that it must leave alone.
 *
 * This uses the processor's four debug registers, on the calling thread. Unlike page protection
 * they are exact, and change nothing for the driver or for system calls; but they cover only a few
 * words of each range. */
#ifndef SPW_INTERPOSE_CHECK_TRIPWIRES_H
#define SPW_INTERPOSE_CHECK_TRIPWIRES_H

#include "interpose/check/findings.h"

typedef struct watch {
    const void *owner;
    const void *start;
    size_t bytes;
    bool writes_only;
    /* Dormant findings, to be woken. `freed` may be NULL. */
    finding_record *touched, *freed;
} watch;

/* Laying costs system calls, so a site is watched the first few times and ever more rarely. */
bool tripwire_is_due(finding_record *alarm);

/* Programs with hundreds of sites are rationed by time as well. */
bool tripwires_affordable(void);

/* May displace older ones. False, with a note, if the system offers no debug registers. */
bool tripwires_lay(const watch *what);
void tripwires_lift(const void *owner);

#endif

/* Which arrays keep a resident buffer on the device between passes, and how large it is.
 *
 * A streamed array keeps one fixed part. Evicting the least recently used would drop each part of a
 * repeated sweep just before it is needed again, whereas a fixed part is hit every time. */
#ifndef SPW_PLAN_RESIDENCY_H
#define SPW_PLAN_RESIDENCY_H

#include "plan/sizing.h"

/* The arrays that have a resident buffer when a pass is planned. It may list others too. */
typedef struct resident_set {
    placement *const *arrays;
    size_t count;
    uint64_t pass_number;
} resident_set;

typedef struct resident_change {
    placement *array;
    resident_buffer resident; /* that the array is to have */
    span dead;                /* bytes that need not be written back if they lose their room */
} resident_change;

typedef struct resident_changes {
    resident_change *items;
    size_t count;
} resident_changes;

/* How much memory would be worth giving to resident buffers during this pass. */
uint64_t residency_demand(const pass *pass, const limits *limits, resident_set residents);

/* Gives the arrays that are used in place their resident buffers, and shares `room` among the other
 * arrays. The caller frees the items. */
MUST_CHECK spw_status residency_share(const pass *pass, const limits *limits,
                                      resident_set residents, uint64_t room,
                                      resident_changes *changes);

#endif

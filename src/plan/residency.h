/* Which arrays keep room on the device between passes.
 *
 * A streamed array keeps one fixed part. Evicting the least recently used would drop each part of a
 * repeated sweep just before it is needed again; a fixed part is hit every time. */
#ifndef SPW_PLAN_RESIDENCY_H
#define SPW_PLAN_RESIDENCY_H

#include "plan/sizing.h"

typedef struct population {
    placement *const *arrays; /* at least all that have a resident buffer */
    size_t count;
    uint64_t pass_number;
} population;

typedef struct resident_change {
    placement *array;
    resident_buffer resident;
    span dead; /* need not be saved if it loses its room */
} resident_change;

typedef struct resident_changes {
    resident_change *items;
    size_t count;
} resident_changes;

/* How much memory would be worth giving to residents during this pass. */
uint64_t residency_demand(const pass *pass, const limits *limits, population population);

/* Gives arrays that are used in place their resident buffers, and shares `room` among the rest. The
 * caller frees the items. */
MUST_CHECK spw_status residency_share(const pass *pass, const limits *limits, population population,
                                      uint64_t room, resident_changes *changes);

#endif

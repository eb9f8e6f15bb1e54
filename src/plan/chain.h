/* The launches that wait to run, and what they tell of each array's future. */
#ifndef SPW_PLAN_CHAIN_H
#define SPW_PLAN_CHAIN_H

#include "launch/launch.h"

/* A sequel tells what becomes of an array after a chain's due launches. A chain needs sequels if it
 * holds only one device's slab, since other devices and the seams then go on with its arrays. */
typedef struct sequel {
    const placement *place;
    span dead;       /* bytes whose values nobody will read */
    bool is_written; /* by a later launch */
} sequel;

/* Launches that have not run to their end, oldest first. */
typedef struct chain {
    launch *const *launches;
    size_t count;
    /* How many of the oldest launches are to run now. The others only tell what is needed next. */
    size_t due;
    /* An array that has a sequel is next used right after the due launches, as the sequel says. */
    const sequel *sequels;
    size_t sequel_count;
    /* The host waits only for the wanted arrays, so due launches that do not use those may stay. */
    bool pauses;
} chain;

/* The index of the next use of an array that the chain does not use again. */
#define NEVER_USED SIZE_MAX

/* The index of the first launch from `start` on that uses the array. */
size_t chain_next_use(const chain *self, size_t start, const placement *place);
/* The bytes whose values before launch `start` nobody can ever read. */
span chain_dead_bytes(const chain *self, size_t start, const placement *place);
/* Whether any launch from `start` on writes the array. */
bool chain_writes(const chain *self, size_t start, const placement *place);

#endif

/* Testing a declaration against what its kernel does. A few groups run again and again in scratch
 * buffers, while everything that the declaration says should not matter is varied. */
#ifndef SPW_VERIFY_VERIFY_H
#define SPW_VERIFY_VERIFY_H

#include "launch/launch.h"
#include "stream/pool.h"

/* What a verification may use, and how strict it is. */
typedef struct verify_site {
    pool *pool;
    uint64_t host_room; /* the bytes that buffers in host memory may take */
    /* A lenient test finds only what would make a run differ from a plain launch. It overlooks
     * accesses outside an array and the padding of elements. */
    bool is_lenient;
    /* Copies out some of an array's values, which must stay the same throughout the test. In a dry
     * run it is NULL, and a screening then only takes its buffers. */
    spw_status (*read)(void *user, placement *array, span bytes, char *to);
    /* Called before each trial. It cancels by failing. */
    spw_status (*proceed)(void *user);
    void *user;
} verify_site;

/* The thorough test. `model` is the call's launch, complete and not empty. Samples take only the
 * device memory that is free or idle, and without room the status is SPW_ERROR_DEVICE_MEMORY. A
 * false declaration is SPW_ERROR_DECLARATION, and a true declaration gets a note. `faulted` always
 * tells whether the device is lost. */
MUST_CHECK spw_status verify(const verify_site *site, const call *call, const launch *model,
                             const notes *notes, bool *faulted);

typedef enum suspicion {
    SUSPICION_NONE,
    SUSPICION_MADE_UP, /* the declaration seems false, but only with made-up values */
    SUSPICION_REAL
} suspicion;

/* A quick test, which only tells whether the thorough test is worth making. It varies everything at
 * once, and makes fewer trials the larger the samples are. It fails as `verify` does, but a fault
 * is its only SPW_ERROR_DECLARATION. */
MUST_CHECK spw_status verify_screen(const verify_site *site, const call *call, const launch *model,
                                    suspicion *result, bool *faulted);

/* The budget that verifying the call's launch needs: 0 if its samples fit the limits and the host's
 * room, and UINT64_MAX if no budget would do. */
MUST_CHECK spw_status verify_least_budget(const call *call, const launch *model,
                                          const limits *limits, uint64_t host_room,
                                          uint64_t *least);

#endif

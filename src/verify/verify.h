/* Testing a declaration against what its kernel does. A few groups run again and again in scratch
 * buffers, while everything that the declaration says should not matter is varied. */
#ifndef SPW_VERIFY_VERIFY_H
#define SPW_VERIFY_VERIFY_H

#include "launch/launch.h"
#include "stream/pool.h"

/* What a verification may use. `proceed` is called before each trial, and cancels by failing. */
typedef struct verify_site {
    pool *pool;
    uint64_t host_room; /* the bytes that buffers in host memory may take */
    spw_status (*proceed)(void *user);
    void *user;
} verify_site;

/* `model` is the call's launch, complete and not empty. The host must have the values of all its
 * arrays, and the pool must hold only idle buffers. A false declaration is SPW_ERROR_DECLARATION,
 * and a true declaration gets a note. `faulted` always tells whether the device is lost. */
MUST_CHECK spw_status verify(const verify_site *site, const call *call, const launch *model,
                             const notes *notes, bool *faulted);

/* The budget that verifying the call's launch needs: 0 if its samples fit the limits and the host's
 * room, and UINT64_MAX if no budget would do. */
MUST_CHECK spw_status verify_least_budget(const call *call, const launch *model,
                                          const limits *limits, uint64_t host_room,
                                          uint64_t *least);

#endif

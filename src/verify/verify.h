/* Testing a declaration against what its kernel does, by running a few groups in scratch buffers
 * again and again while everything that should not matter is varied. */
#ifndef SPW_VERIFY_VERIFY_H
#define SPW_VERIFY_VERIFY_H

#include "verify/sample.h"

/* `model` is the call's launch, complete and not empty. The host must have all its arrays' values,
 * and the pool hold only idle buffers. A false declaration is SPW_ERROR_DECLARATION; a true one
 * gets a note. Either way, `faulted` tells whether the device is lost. */
MUST_CHECK spw_status verify(const site *site, const call *call, const launch *model,
                             const notes *notes, bool *faulted);

/* The budget that verifying the call's launch needs: 0 if its samples fit the limits and the host's
 * room, and UINT64_MAX if no budget would do. */
MUST_CHECK spw_status verify_least_budget(const call *call, const launch *model,
                                          const limits *limits, uint64_t host_room,
                                          uint64_t *least);

#endif

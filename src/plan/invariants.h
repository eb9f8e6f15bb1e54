/* What must hold of every plan, however it was found. Call these only if ASSERTIONS is set. Each
 * aborts at the first invariant that is broken. */
#ifndef SPW_PLAN_INVARIANTS_H
#define SPW_PLAN_INVARIANTS_H

#include "base/invariant.h"
#include "plan/slabs.h"
#include "plan/walk.h"

/* All buffers together fit the budget, and each new buffer is one that the device can give. */
void invariants_of_plan(const plan *plan, const limits *limits, resident_set residents);

/* In the walk's latest round, every group runs once, after the groups that it depends on, and finds
 * its bytes in the windows. Windows and copies stay aligned, and inside their buffers. */
void invariants_of_round(const walk *walk);

/* Neither of two slabs that run at once touches what the other writes. */
void invariants_of_slabs(const footprint *some, const footprint *others, size_t array_count);

#endif

/* Parts that run at the same time, each on its member's own thread. */
#ifndef SPW_RUNTIME_TEAM_BATCH_H
#define SPW_RUNTIME_TEAM_BATCH_H

#include "runtime/team/part.h"

/* Prepares, runs, merges and finishes parts of different members. Where a device fails and its part
 * is repeatable, that is no failure: the member is lost, and its part has still to run. */
MUST_CHECK spw_status batch_run(team *team, part *parts, size_t count);

#endif

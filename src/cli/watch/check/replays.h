/* Replaying captured launches on Oclgrind, one process at a time, beside the running program. */
#ifndef SPW_CLI_WATCH_CHECK_REPLAYS_H
#define SPW_CLI_WATCH_CHECK_REPLAYS_H

#include <limits.h>
#include <sys/types.h>

#include "cli/watch/check/log.h"

typedef struct replays {
    const char *folder;
    json_t *items;
    char oclgrind[PATH_MAX], helper[PATH_MAX];
    uint64_t count;
    bool failed; /* memory ran out */
    bool interrupted;
    /* The replay in progress. */
    const capture *launch;
    char path[PATH_MAX + NAME_MAX + 2];
    replay_scope part;
    bool with_races, with_unset_values;
    pid_t process;
} replays;

/* False if Oclgrind is not installed. */
bool replays_find_oclgrind(replays *self);

/* Starts what can be started, without waiting. */
void replays_advance(void *self);

/* Waits for all, unless the user interrupts. Needs signals blocked, as `program_run` leaves them.
 */
void replays_finish(replays *self);

#endif

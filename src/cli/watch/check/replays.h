/* Replaying captured launches on Oclgrind, one process at a time, beside the running program. */
#ifndef SPW_CLI_WATCH_CHECK_REPLAYS_H
#define SPW_CLI_WATCH_CHECK_REPLAYS_H

#include <sys/types.h>

#include "cli/watch/check/oclgrind.h"

typedef struct replays {
    const char *folder;
    json_t *items;
    char oclgrind[PATH_MAX], helper[PATH_MAX];
    uint64_t count; /* of launches that have been replayed */
    bool failed;    /* memory ran out */
    bool interrupted;
    /* The replay in progress. */
    const capture *launch;
    char path[PATH_MAX];
    replay_scope part;
    bool with_races, with_unset_values;
    pid_t process;
} replays;

/* False if Oclgrind is not installed. */
bool replays_find_oclgrind(replays *self);

/* Starts what can be started, without waiting. */
void replays_advance(replays *self);

/* Waits for all replays, unless the user interrupts. program_watch must have blocked signals. */
void replays_finish(replays *self);

#endif

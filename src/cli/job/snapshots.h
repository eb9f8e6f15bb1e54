/* The snapshots of --every: their names, and when each is recorded and put in place. */
#ifndef SPW_CLI_JOB_SNAPSHOTS_H
#define SPW_CLI_JOB_SNAPSHOTS_H

#include <jansson.h>

#include "cli/job/job.h"

enum {
    /* Each holds a file open. They are enough for two passes, since a pass has at most 64 arrays.
     */
    MOST_PENDING_SNAPSHOTS = 128
};

/* A snapshot whose copy is recorded, and whose file is not in place yet. */
typedef struct pending_snapshot {
    spw_snapshot *handle; /* the context owns it */
    const pair *output;
    uint64_t step, launch;
} pending_snapshot;

typedef struct snapshots {
    job *job;
    uint64_t every;        /* 0 without --every */
    json_t *reserved;      /* by destination: the run's other files. NULL in a plan */
    bool has_shared_files; /* several series are datasets of the same files */
    pending_snapshot pending[MOST_PENDING_SNAPSHOTS]; /* oldest first */
    size_t pending_count;
} snapshots;

/* Evaluates --every and, if files will be written, checks the names that are to come. Finish the
 * snapshots after a failure too. */
outcome snapshots_init(snapshots *self, job *job, uint64_t steps, bool will_save);
void snapshots_finish(snapshots *self);

/* Takes the snapshots that are due once so many steps are recorded, and puts in place those whose
 * pass has run. */
outcome snapshots_after_step(snapshots *self, uint64_t done);
/* Puts all in place, which runs their launches. */
outcome snapshots_flush(snapshots *self);
/* The last step gets its snapshots whether or not --every divides it. */
outcome snapshots_take_last(snapshots *self, uint64_t steps);

#endif

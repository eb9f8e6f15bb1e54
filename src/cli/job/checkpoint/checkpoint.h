/* Saving a run's state in a folder, and resuming from it. docs/long-runs.md gives the format.
 *
 * The folder has two slots for arrays, and one JSON file that names the current slot. A new
 * checkpoint fills the other slot, and then replaces the JSON file. That rename is the only moment
 * at which the checkpoint changes, so a kill leaves the old checkpoint or the new one. */
#ifndef SPW_CLI_JOB_CHECKPOINT_CHECKPOINT_H
#define SPW_CLI_JOB_CHECKPOINT_CHECKPOINT_H

#include "cli/job/job.h"

typedef struct checkpointer checkpointer;

/* Makes and locks the folder of --checkpoint, and reads the JSON file if there is one. Close the
 * result after a failure too; NULL is allowed. */
outcome checkpoint_open(const request *asked, checkpointer **opened);
void checkpoint_close(checkpointer *self);

/* Fails if checkpoints would replace or delete the file at this absolute `destination`. */
outcome checkpoint_check_path(const checkpointer *self, const char *path, const char *destination);

/* Takes the job's fingerprint, which reads all inputs. If the folder has a checkpoint, this refuses
 * a job that differs from it, and sets the job's first step. Call it before any launch. */
outcome checkpoint_match(job *job, uint64_t steps);
/* Gives the arrays their saved values and places. Every array of the job must exist. */
outcome checkpoint_restore(job *job);

/* Starts the clock, and defers SIGTERM. */
void checkpoint_start(checkpointer *self);
/* Runs the `done` steps that are recorded if they make a batch, and tells whether to save now. */
outcome checkpoint_after_step(job *job, uint64_t done, bool *is_due);
/* After a SIGTERM, success is INTERRUPTED. */
outcome checkpoint_save(job *job, uint64_t done);

#endif

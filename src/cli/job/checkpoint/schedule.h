/* When a run with checkpoints stops to look at the clock, and when it saves.
 *
 * In the middle of a pass, each part of an array is at another step, so nothing can be saved. The
 * steps therefore run in batches that are short enough to finish after a SIGTERM. */
#ifndef SPW_CLI_JOB_CHECKPOINT_SCHEDULE_H
#define SPW_CLI_JOB_CHECKPOINT_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

/* Times are seconds on one clock. */
typedef struct schedule {
    uint64_t batch_steps; /* the most in a batch */
    double started, batch_started, next_save;
    double shortest_batch, last_save; /* how long they took; infinite before the first */
} schedule;

/* The first batch is one step, and a checkpoint follows it. That shows early whether the disk has
 * room, and what a checkpoint costs. */
void schedule_init(schedule *self, double now);
/* A batch of so many steps has just run. */
void schedule_end_batch(schedule *self, uint64_t steps, bool streams, double now);
/* A checkpoint has just been saved. */
void schedule_end_save(schedule *self, double began, double now);

#endif

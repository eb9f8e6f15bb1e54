#include "cli/job/checkpoint/schedule.h"

#include <math.h>

#define BATCH_SECONDS 5.0
#define TRIPS_A_BATCH 8.0
#define MOST_GROWTH 256.0
#define MOST_BATCH_STEPS 1e9
#define LONGEST_INTERVAL_SECONDS 600.0
/* Checkpoints take about a twentieth of the time at most. */
#define WORK_A_SAVE 20.0

void schedule_init(schedule *self, double now) {
    *self = (schedule){1, now, now, now, INFINITY, INFINITY};
}

/* Each batch of a streamed run takes the data over the bus once more, so it must last several times
 * as long as that trip. Neither a batch nor a checkpoint is much quicker than the trip. */
void schedule_end_batch(schedule *self, uint64_t steps, bool streams, double now) {
    double seconds = now - self->batch_started;
    self->batch_started = now;
    self->shortest_batch = fmin(self->shortest_batch, seconds);
    double trip = streams ? fmin(self->shortest_batch, self->last_save) : 0;
    double target = fmax(BATCH_SECONDS, TRIPS_A_BATCH * trip);
    /* A batch that a checkpoint cut short cannot tell whether a whole one is too long. */
    if (steps < self->batch_steps && seconds <= target)
        return;
    double growth = seconds > target / MOST_GROWTH ? target / seconds : MOST_GROWTH;
    self->batch_steps = (uint64_t)fmin(fmax((double)steps * growth, 1), MOST_BATCH_STEPS);
}

/* Until the interval is at its longest, a kill loses about half of the work at most. */
void schedule_end_save(schedule *self, double began, double now) {
    self->last_save = now - began;
    self->batch_started = now;
    self->next_save = now + fmax(fmin(now - self->started, LONGEST_INTERVAL_SECONDS),
                                 WORK_A_SAVE * self->last_save);
}

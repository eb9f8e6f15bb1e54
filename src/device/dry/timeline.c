/* A command never starts before the host has queued it. So whenever the host's clock moves, all
 * that the device does meanwhile is known, and the time can be divided among the parts at once. */
#include "device/dry/timeline.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

void timeline_finish(timeline *self) {
    for (int queue = 0; queue < QUEUE_COUNT; queue++)
        free(self->queues[queue].commands);
}

/* Returns the queue's first command that ends after `now`, or NULL, and forgets those before it. */
static const timed_command *next_command(timed_queue *self, double now) {
    while (self->first < self->count && self->commands[self->first].end <= now)
        self->first++;
    return self->first < self->count ? &self->commands[self->first] : NULL;
}

static void advance(timeline *self, double until, time_part host_work) {
    while (self->now < until) {
        time_part part = host_work;
        double change = until;
        for (int queue = 0; queue < QUEUE_COUNT; queue++) {
            const timed_command *next = next_command(&self->queues[queue], self->now);
            if (!next)
                continue;
            bool is_running = next->start <= self->now;
            if (is_running && next->part < part)
                part = next->part;
            change = fmin(change, is_running ? next->end : next->start);
        }
        self->parts[part] += change - self->now;
        self->now = change;
    }
}

void timeline_pass(timeline *self, time_part part, double seconds) {
    advance(self, self->now + seconds, part);
}

void timeline_spend(timeline *self, time_part part, double seconds) {
    timeline_pass(self, part, seconds);
    self->host_seconds += seconds;
}

/* A queued command waits only for other commands, so one of them runs throughout, and the host's
 * part gets nothing. */
void timeline_wait(timeline *self, double until) {
    advance(self, until, PART_QUEUEING);
}

spw_status timeline_queue(timeline *self, device_queue queue, timed_command command) {
    timed_queue *own = &self->queues[queue];
    /* The queue of a long run may never be empty, so the room of ended commands is used again. */
    if (own->first > own->count / 2) {
        own->count -= own->first;
        memmove(own->commands, own->commands + own->first, own->count * sizeof command);
        own->first = 0;
    }
    if (!APPEND(own->commands, own->count, own->capacity, command))
        return fail_no_memory();
    own->end = command.end;
    return SPW_OK;
}

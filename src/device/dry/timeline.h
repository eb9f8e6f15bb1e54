/* The clocks of a dry run: when the host and each queue would be done with what they were given. */
#ifndef SPW_DEVICE_DRY_TIMELINE_H
#define SPW_DEVICE_DRY_TIMELINE_H

#include "device/timing.h"

/* Bytes a second, unless said otherwise. */
typedef struct speeds {
    bus_rates bus;
    double copy;
    double command;         /* seconds */
    double allocate;        /* seconds */
    double pin, pin_unused; /* the second for pages that nothing has touched */
} speeds;

/* Those of a present-day GPU. */
#define NOMINAL_SPEEDS ((speeds){{50e9, 50e9, 42e9}, 1500e9, 5e-6, 2e-4, 30e9, 2e9})

typedef struct timeline {
    speeds speeds;
    bool serial;    /* a CPU device: the host and all queues share its cores */
    bool elsewhere; /* a recorded device: this host's speeds say nothing */
    double now;     /* the host's */
    double queue_ends[QUEUE_COUNT];
    double up_end, down_end;
    /* Busy times. */
    double kernel_seconds, up_seconds, down_seconds, host_seconds;
    double input_seconds; /* the part of the host's that reads input files */
} timeline;

/* Work of the host's own. */
void timeline_spend(timeline *self, double seconds);
/* Queues a command that may start at `after`, and returns when it ends. `kernel_seconds` is what a
 * launch takes beyond any command's cost. */
double timeline_queue(timeline *self, const command *command, double after, double kernel_seconds);
void timeline_wait(timeline *self, double until);
void timeline_drain(timeline *self);

#endif

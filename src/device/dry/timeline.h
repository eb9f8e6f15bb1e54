/* The clocks of a dry run, and the parts into which they divide its time. */
#ifndef SPW_DEVICE_DRY_TIMELINE_H
#define SPW_DEVICE_DRY_TIMELINE_H

#include "device/device.h"

/* Speeds are bytes a second, unless a comment says otherwise. */
typedef struct dry_speeds {
    bus_rates bus;
    double copy;
    double command;         /* seconds */
    double allocate;        /* seconds */
    double pin, pin_unused; /* `pin_unused` is for pages that nothing has touched */
} dry_speeds;

/* The speeds of a present-day GPU, and the rate at which the cores of a server copy together. */
#define NOMINAL_SPEEDS ((dry_speeds){{50e9, 50e9, 42e9}, 1500e9, 5e-6, 2e-4, 30e9, 2e9})
#define NOMINAL_HOST_RATE 50e9

/* Each moment of a run counts once, to the first of these that is under way. */
typedef enum time_part {
    PART_KERNELS,
    PART_TRANSFERS,
    PART_COPYING, /* within the device */
    /* The rest is the host's work. */
    PART_STAGING,
    PART_PINNING,
    PART_ALLOCATING,
    PART_QUEUEING,
    PART_COUNT
} time_part;

typedef struct timed_command {
    double start, end;
    time_part part;
} timed_command;

typedef struct timed_queue {
    timed_command *commands; /* those before `first` have ended */
    size_t first, count, capacity;
    double end; /* of the last command */
} timed_queue;

/* When the host and each queue would be done with their work. */
typedef struct timeline {
    dry_speeds speeds;
    bool serial;              /* a CPU device: the host and all queues share its cores */
    bool elsewhere;           /* a recorded device: this host's speeds say nothing */
    double now;               /* the host's clock */
    double parts[PART_COUNT]; /* their sum is `now` */
    timed_queue queues[QUEUE_COUNT];
    double up_end, down_end;
    /* Busy times. */
    double kernel_seconds, up_seconds, down_seconds, host_seconds;
    double input_seconds; /* the part of `host_seconds` that reads input files */
    double host_rate;     /* of the fastest timed read of host memory, or 0 */
} timeline;

void timeline_finish(timeline *self);

/* Only these three move the host's clock. timeline_pass adds the time of a call of the driver.
 * timeline_spend adds the host's work on the data, and also counts it among `host_seconds`.
 * timeline_wait lets the host idle until the given time. */
void timeline_pass(timeline *self, time_part part, double seconds);
void timeline_spend(timeline *self, time_part part, double seconds);
void timeline_wait(timeline *self, double until);

/* The command must start neither before `now` nor before the queue's end. */
MUST_CHECK spw_status timeline_queue(timeline *self, device_queue queue, timed_command command);

#endif

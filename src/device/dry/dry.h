/* A back end that allocates and moves nothing. It takes the very commands that a device would get,
 * so whatever plans and streams do is counted exactly, and works out how long they would take. */
#ifndef SPW_DEVICE_DRY_DRY_H
#define SPW_DEVICE_DRY_DRY_H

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

/* The clocks of a dry run: when the host and each queue would be done with their work. */
typedef struct timeline {
    dry_speeds speeds;
    bool serial;    /* a CPU device: the host and all queues share its cores */
    bool elsewhere; /* a recorded device: this host's speeds say nothing */
    double now;     /* the host's clock */
    double queue_ends[QUEUE_COUNT];
    double up_end, down_end;
    /* Busy times. */
    double kernel_seconds, up_seconds, down_seconds, host_seconds;
    double input_seconds; /* the part of `host_seconds` that reads input files */
    double host_rate;     /* of the fastest timed read of host memory, or 0 */
} timeline;

/* Charges work that the host does. */
void timeline_spend(timeline *self, double seconds);

typedef struct dry_device {
    device base;
    backend hooks;
    timeline timeline;
    /* Compiles and loads the programs. Unless the timeline is `elsewhere`, it is the very device
     * that this one stands for. */
    device *real;
    uint64_t free_bytes; /* before any sample, for which a driver may keep memory */
    /* For the pass under way. */
    bool may_sample;
    double guessed_seconds_an_item;
    bool has_guessed;
    struct kernel_sample *samples;
    size_t sample_count, sample_capacity;
} dry_device;

/* Takes `real` over, failed or not. `recorded` is NULL to stand for `real` itself. */
MUST_CHECK spw_status dry_device_open(device *real, const device_facts *recorded, device **opened);

/* Runs trials on the real device. If that has no room, the speeds stay as they are. */
MUST_CHECK spw_status sample_speeds(device *real, dry_speeds *result);

#endif

/* A back end that allocates and moves nothing. It takes the very commands that a device would get,
 * so whatever plans and streams do is counted exactly, and works out how long they would take. */
#ifndef SPW_DEVICE_DRY_DRY_H
#define SPW_DEVICE_DRY_DRY_H

#include "device/dry/timeline.h"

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

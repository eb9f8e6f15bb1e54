/* A back end that allocates and moves nothing. It takes the very commands that a device would get,
 * so whatever plans and streams do is counted exactly, and works out how long they would take. */
#ifndef SPW_DEVICE_DRY_DRY_H
#define SPW_DEVICE_DRY_DRY_H

#include "device/dry/timeline.h"

typedef struct dry_buffer {
    uint64_t bytes;
    bool in_host;
    device_buffer *real; /* during a sample */
} dry_buffer;

typedef struct kernel_sample {
    const device_program *program;
    double tile_items; /* of the tile that was sampled */
    double seconds_an_item;
    bool is_final; /* it took long enough to stand for larger tiles too */
} kernel_sample;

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
    kernel_sample *samples;
    size_t sample_count, sample_capacity;
} dry_device;

/* Takes `real` over, failed or not. `recorded` is NULL to stand for `real` itself. */
MUST_CHECK spw_status dry_device_open(device *real, const device_facts *recorded, device **opened);

/* A device that only serves the compiler, for the architecture that the facts name. */
MUST_CHECK spw_status cuda_open_compiler_only(const device_facts *facts, device **opened);

/* Work-items of so many groups along the cut. */
double grid_items(const grid *grid, uint64_t groups);

/* These use the real device. If it has no room, the speeds stay as they are, and the tile's time is
 * guessed. */
MUST_CHECK spw_status sample_speeds(device *real, speeds *result);
MUST_CHECK spw_status sample_tile(dry_device *self, const device_tile *tile, double *seconds);

#endif

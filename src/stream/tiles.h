/* Queueing some groups of a launch as tiles. */
#ifndef SPW_STREAM_TILES_H
#define SPW_STREAM_TILES_H

#include "stream/pool.h"

/* Where a tile finds an array. */
typedef struct tile_buffer {
    device_buffer *buffer;
    int64_t origin; /* the array's byte at the start of the buffer; it may be negative */
} tile_buffer;

typedef struct tile_request {
    const launch *launch;
    const tile_buffer *buffers; /* one for each of the launch's uses */
    /* What a kernel with an extent is shown. If its length is 0, each tile gets its own frame. */
    frame frame;
    device_fence *done; /* optional */
    bool is_brief;      /* as in a command */
    /* If not 0, a tile of planes runs in panels, each with about this many of a group's bytes. */
    uint64_t panel_bytes;
} tile_request;

/* Queues the groups as one tile, which the report does not count. */
MUST_CHECK spw_status tile_submit(pool *pool, const tile_request *request, span groups);
/* Queues the groups in as few tiles as the device and the kernel's indices allow. Failed or not,
 * `reached` gets the first group that was not queued. */
MUST_CHECK spw_status tiles_queue(pool *pool, const tile_request *request, span groups,
                                  uint64_t *reached);

#endif

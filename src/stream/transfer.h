/* Copies between an array on the host and device buffers that the compute queue owns.
 *
 * The copies take effect in the compute queue's order, yet the bus runs beside that queue. Bytes
 * cross the bus into or out of a device staging buffer, and a fast copy on the device does the
 * rest. Files, and memory that the device cannot reach, also go through pinned host staging
 * buffers. */
#ifndef SPW_STREAM_TRANSFER_H
#define SPW_STREAM_TRANSFER_H

#include "array/array_state.h"
#include "stream/pool.h"

enum {
    HOST_STAGING_BUFFERS = 4 /* in each direction */
};

/* Some bytes of an array, and where they lie on the device. */
typedef struct array_copy {
    array_state *state;
    strided_span bytes;
    device_address address; /* of the first span */
    uint64_t pitch;         /* between spans on the device */
} array_copy;

/* In both kinds of staging buffer, `pending` is a download that has come this far and has yet to
 * reach its array. Its state is NULL if there is no such download. */
typedef struct device_staging {
    device_buffer *buffer;
    device_fence *filled, *emptied;
    array_copy pending;
} device_staging;

typedef struct host_staging {
    char *memory;
    device_pin *pin;
    device_fence *done;
    array_copy pending;
} host_staging;

/* The staging buffers of one direction, which are used in turn. */
typedef struct route {
    device_staging on_device[MOST_DEVICE_STAGING_BUFFERS];
    size_t device_count, next_on_device;
    host_staging on_host[HOST_STAGING_BUFFERS];
    size_t next_on_host;
} route;

typedef struct transfers {
    pool *pool;
    uint64_t device_staging_bytes;
    route up, down;
    bool downloads_directly;  /* the present pass downloads some array into pinned memory */
    double best_staging_rate; /* in bytes a second; delays only ever make a rate seem lower */
    uint64_t staging_samples;
} transfers;

void transfers_finish(transfers *self);

/* Takes the device staging buffers for a pass. Without any, transfers run in the compute queue
 * itself. Close the staging, failed or not, and only when the transfers are drained. */
MUST_CHECK spw_status transfers_open_staging(transfers *self, staging_plan staging);
void transfers_close_staging(transfers *self);

/* Several short spans cross the bus packed together. An array has the bytes of a download only once
 * the transfers are drained. */
MUST_CHECK spw_status transfers_upload(transfers *self, array_copy copy);
MUST_CHECK spw_status transfers_download(transfers *self, array_copy copy);

/* Moves bytes within their buffer, from `distance` bytes further on to the copy's address. */
MUST_CHECK spw_status transfers_shift(transfers *self, array_copy copy, uint64_t distance);

/* Returns when no command is running. Given a failure, it drops the pending downloads, and returns
 * that failure unless the device has a worse one. */
MUST_CHECK spw_status transfers_drain(transfers *self, spw_status status);

/* Gives pinned memory, as large as the limits' `transfer`, that no command uses. */
MUST_CHECK spw_status transfers_borrow_staging(transfers *self, char **memory);

#endif

/* Copies between an array's storage and device buffers that the compute queue owns.
 *
 * They take effect in the compute queue's order, yet the bus runs beside it: bytes cross into or
 * out of a box, and a fast copy on the device does the rest. Memory that the device cannot reach,
 * and files, are staged through pinned slots. */
#ifndef SPW_STREAM_TRANSFER_H
#define SPW_STREAM_TRANSFER_H

#include "array/storage.h"
#include "plan/sizing.h"
#include "stream/pool.h"

enum {
    HOST_STAGING_BUFFERS = 4 /* in each direction */
};

/* Bytes on their way into an array's storage. */
typedef struct parcel {
    storage *storage; /* NULL if there are none */
    strided_span bytes;
} parcel;

typedef struct box {
    device_buffer *buffer;
    device_fence *filled, *emptied;
    parcel parcel;
} box;

typedef struct slot {
    char *memory;
    device_pin *pin;
    device_fence *done;
    parcel parcel;
} slot;

typedef struct route {
    box boxes[MOST_DEVICE_STAGING_BUFFERS];
    size_t box_count, next_box;
    slot slots[HOST_STAGING_BUFFERS];
    size_t next_slot;
} route;

typedef struct transfers {
    pool *pool;
    uint64_t box_bytes;
    route up, down;
    double best_staging_rate; /* in bytes a second; delays only ever make it seem lower */
    uint64_t staging_samples;
} transfers;

void transfers_finish(transfers *self);

/* Without boxes, transfers run in the compute queue itself. Close them, failed or not, and only
 * when drained. */
MUST_CHECK spw_status transfers_open_staging(transfers *self, staging_plan boxes);
void transfers_close_staging(transfers *self);

MUST_CHECK spw_status transfers_upload(transfers *self, storage *storage, span bytes,
                                       device_address to);
/* The storage has the bytes only once drained. */
MUST_CHECK spw_status transfers_download(transfers *self, storage *storage, span bytes,
                                         device_address from);

/* Likewise for many short spans, which cross packed. They lie `pitch` bytes apart on the device. */
MUST_CHECK spw_status transfers_upload_packed(transfers *self, storage *storage, strided_span bytes,
                                              device_address to, uint64_t pitch);
MUST_CHECK spw_status transfers_download_packed(transfers *self, storage *storage,
                                                strided_span bytes, device_address from,
                                                uint64_t pitch);

/* Returns when no command is running. Given a failure, it drops what has not arrived, and returns
 * that failure unless the device has a worse one. */
MUST_CHECK spw_status transfers_drain(transfers *self, spw_status status);

/* Pinned memory of the limits' transfer size that no command uses. */
MUST_CHECK spw_status transfers_borrow_staging(transfers *self, char **memory);

#endif

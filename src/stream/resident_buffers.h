/* The buffers that arrays keep on the device between passes. */
#ifndef SPW_STREAM_RESIDENT_BUFFERS_H
#define SPW_STREAM_RESIDENT_BUFFERS_H

#include "plan/residency.h"
#include "stream/transfer.h"

/* Where the start of `stretch`, which the resident buffer must have room for, lies. Shortens it to
 * that buffer.
 */
device_address resident_locate(const storage *storage, span *stretch);

/* Downloads what only the device has of `bytes`, and waits. Failing loses nothing. */
MUST_CHECK spw_status resident_write_back(transfers *transfers, storage *storage, span bytes);

/* Forgets that the resident buffer holds these bytes. */
MUST_CHECK spw_status resident_forget(storage *storage, span bytes);

/* Frees the buffers, whatever they hold. */
void resident_release(pool *pool, storage *storage);

/* The two halves of a change, so that all room is freed before any is taken. If the second fails,
 * the resident buffer is just smaller than planned. */
MUST_CHECK spw_status resident_shrink(transfers *transfers, const resident_change *change);
MUST_CHECK spw_status resident_grow(pool *pool, const resident_change *change);

#endif

/* The buffers that arrays keep on the device between passes. */
#ifndef SPW_STREAM_HOMES_H
#define SPW_STREAM_HOMES_H

#include "plan/residency.h"
#include "stream/transfer.h"

/* Where the start of `stretch`, which the home must have room for, lies. Shortens it to that
 * buffer.
 */
device_address home_locate(const storage *storage, span *stretch);

/* Downloads what only the device has of `bytes`, and waits. Failing loses nothing. */
MUST_CHECK spw_status home_write_back(transfers *transfers, storage *storage, span bytes);

/* Forgets that the home holds these bytes. */
MUST_CHECK spw_status home_forget(storage *storage, span bytes);

/* Frees the buffers, whatever they hold. */
void home_release(pool *pool, storage *storage);

/* The two halves of a change, so that all room is freed before any is taken. If the second fails,
 * the home is just smaller than planned. */
MUST_CHECK spw_status home_shrink(transfers *transfers, const home_change *change);
MUST_CHECK spw_status home_grow(pool *pool, const home_change *change);

#endif

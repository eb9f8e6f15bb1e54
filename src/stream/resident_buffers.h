/* The buffers that arrays keep on the device between passes. */
#ifndef SPW_STREAM_RESIDENT_BUFFERS_H
#define SPW_STREAM_RESIDENT_BUFFERS_H

#include "stream/transfer.h"

/* Finds the first byte of `stretch`, which must have room in the resident buffer. Shortens the
 * stretch to what lies in the same piece. */
device_address resident_locate(const array_state *state, span *stretch);

/* Downloads what only the device has of `bytes`, and waits. A failure loses nothing. */
MUST_CHECK spw_status resident_write_back(transfers *transfers, array_state *state, span bytes);

/* Forgets that the resident buffer holds these bytes. */
MUST_CHECK spw_status resident_forget(array_state *state, span bytes);

/* Frees the resident buffer, whatever it holds. */
void resident_release(pool *pool, array_state *state);

/* A change is made in two halves, so that all room is freed before any is taken. If growing fails,
 * the resident buffer is only smaller than planned. */
MUST_CHECK spw_status resident_shrink(transfers *transfers, const resident_change *change);
MUST_CHECK spw_status resident_grow(pool *pool, const resident_change *change);

#endif

/* The device's side of each kind of window in plan/window.h: its buffer, and the commands that move
 * its bytes. */
#ifndef SPW_STREAM_WINDOWS_H
#define SPW_STREAM_WINDOWS_H

#include "plan/walk.h"
#include "stream/transfer.h"

/* What an array has while its pass is under way. Start with a zeroed struct. */
typedef struct window_buffer {
    device_buffer *buffer; /* of an array that is used in place, this is its resident buffer */
    /* If periodic: the start of each layer as it was when the pass began. */
    array_state saved_start;
    /* If packed: the bytes of each layer that were written back. Marking them in the array round by
     * round would take too long. */
    range_set written;
} window_buffer;

/* A window goes through these steps in order. It takes its buffer once the arrays that are used in
 * place have their resident buffers, and it marks what was written once the device is drained.
 * Finish it, whichever step failed. */
MUST_CHECK spw_status window_take_buffer(window_buffer *self, const pass_array *array, pool *pool);
MUST_CHECK spw_status window_save_start(window_buffer *self, const pass_array *array,
                                        transfers *transfers);
MUST_CHECK spw_status window_copy(window_buffer *self, const pass_array *array,
                                  transfers *transfers, const action *action);
MUST_CHECK spw_status window_mark_written(const window_buffer *self, const pass_array *array);
void window_finish(window_buffer *self, const pass_array *array, pool *pool);

#endif

/* Turning a plan's actions into commands. */
#ifndef SPW_STREAM_ACTIONS_H
#define SPW_STREAM_ACTIONS_H

#include "plan/walk.h"
#include "stream/stream.h"

/* What an array has while its pass is under way. */
typedef struct window_buffer {
    device_buffer *buffer; /* its window or its whole resident buffer */
    /* If periodic: the start of each layer as it was when the pass began. */
    storage seam;
    /* If packed: what has been stored of each layer. Marking each round's would take too long. */
    range_set stored;
} window_buffer;

/* A pass under way. */
typedef struct sweep {
    stream *stream;
    walk walk;
    window_buffer *windows; /* by array */
    double launches_queued;
} sweep;

/* Before the first round. Finish the berth, failed or not. */
MUST_CHECK spw_status window_buffer_save_start(window_buffer *self, const pass_array *array,
                                               transfers *transfers);
/* After the last, once the device is drained. */
MUST_CHECK spw_status window_buffer_mark_written(const window_buffer *self,
                                                 const pass_array *array);
void window_buffer_finish(window_buffer *self, const pass_array *array);

/* Any action but a launch. */
MUST_CHECK spw_status sweep_copy(sweep *self, const action *action);

/* `reached` is the first group that was not queued, failed or not. `done` is optional. */
MUST_CHECK spw_status sweep_launch(sweep *self, const action *action, device_fence *done,
                                   uint64_t *reached);

#endif

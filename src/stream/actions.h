/* Turning a plan's actions into commands. */
#ifndef SPW_STREAM_ACTIONS_H
#define SPW_STREAM_ACTIONS_H

#include "plan/walk.h"
#include "stream/stream.h"

/* What a lane has while its pass is under way. */
typedef struct berth {
    device_buffer *buffer; /* its window or its whole resident buffer */
    /* If periodic: the start of each layer as it was when the pass began. */
    storage seam;
    /* If packed: what has been stored of each layer. Marking each round's would take too long. */
    range_set stored;
} berth;

/* A pass under way. */
typedef struct sweep {
    stream *stream;
    walk walk;
    berth *berths; /* by lane */
    double launches_queued;
} sweep;

/* Before the first round. Finish the berth, failed or not. */
MUST_CHECK spw_status berth_save_seam(berth *self, const lane *lane, transfers *transfers);
/* After the last, once the device is drained. */
MUST_CHECK spw_status berth_mark_stored(const berth *self, const lane *lane);
void berth_finish(berth *self, const lane *lane);

/* Any action but a launch. */
MUST_CHECK spw_status sweep_copy(sweep *self, const action *action);

/* `reached` is the first group that was not queued, failed or not. `done` is optional. */
MUST_CHECK spw_status sweep_launch(sweep *self, const action *action, device_fence *done,
                                   uint64_t *reached);

#endif

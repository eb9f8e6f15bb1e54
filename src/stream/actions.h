/* Turning a plan's actions into commands. */
#ifndef SPW_STREAM_ACTIONS_H
#define SPW_STREAM_ACTIONS_H

#include "plan/walk.h"
#include "stream/stream.h"

/* A pass under way. */
typedef struct sweep {
    stream *stream;
    walk walk;
    device_buffer **buffers; /* by lane: its window or its whole home */
    double launches_queued;
} sweep;

/* Any action but a launch. */
MUST_CHECK spw_status sweep_copy(sweep *self, const action *action);

/* `reached` is the first group that was not queued, failed or not. `done` is optional. */
MUST_CHECK spw_status sweep_launch(sweep *self, const action *action, device_fence *done,
                                   uint64_t *reached);

#endif

/* Carries plans out on one device: upload, compute and download at once. */
#ifndef SPW_STREAM_STREAM_H
#define SPW_STREAM_STREAM_H

#include "plan/plan.h"
#include "stream/transfer.h"

enum {
    /* How many rounds the host may run ahead of the device. */
    CHECKPOINTS = 3
};

typedef struct checkpoint {
    device_fence *fence;
    double launches_done; /* once it is passed */
} checkpoint;

typedef struct stream {
    pool pool;
    transfers transfers;
    checkpoint checkpoints[CHECKPOINTS];
    size_t next_checkpoint;
    /* Asked between tiles whether to go on. */
    spw_status (*proceed)(void *user);
    void *user;
} stream;

/* The stream must stay where it is. Finish it, failed or not, after all resident buffers are
 * released. */
MUST_CHECK spw_status stream_init(stream *self, device *device, limits limits, spw_report *report,
                                  spw_status (*proceed)(void *user), void *user);
void stream_finish(stream *self);

/* Runs the plan and waits. If memory runs short, the pass stops early without failing, and the
 * pool's limits are lower. Either way `progress` gets each launch's first group that has not run.
 */
MUST_CHECK spw_status stream_run(stream *self, plan *plan, uint64_t *progress);

#endif

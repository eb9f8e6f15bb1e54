/* One device's executor. It plans a pass and carries the plan out, with uploads, kernels and
 * downloads running at once. */
#ifndef SPW_STREAM_STREAM_H
#define SPW_STREAM_STREAM_H

#include "stream/transfer.h"

enum {
    /* How many rounds the host may run ahead of the device. */
    CHECKPOINTS = 3
};

typedef struct checkpoint {
    device_fence *fence;
    double launches_done; /* once the fence is passed */
} checkpoint;

typedef struct stream {
    pool pool;
    transfers transfers;
    checkpoint checkpoints[CHECKPOINTS];
    size_t next_checkpoint;
    bool rates_measured;
    /* Asked between tiles whether to go on. */
    spw_status (*proceed)(void *user);
    void *user;
} stream;

/* The stream must not be moved afterwards. Finish it, failed or not, after all resident buffers are
 * released. */
MUST_CHECK spw_status stream_init(stream *self, device *device, limits limits, spw_report *report,
                                  spw_status (*proceed)(void *user), void *user);
void stream_finish(stream *self);

/* What a pass needs to know from the owner of the launches and arrays. */
typedef struct stream_client {
    void *user;
    /* Lists every array that may have a resident buffer on this device. It may return NULL. */
    array_state *(*array_at)(void *user, size_t index);
    size_t array_count;
    /* Optional. Called once the plan is made, before any of it is carried out. */
    spw_status (*before_pass)(void *user, const plan *plan);
    uint64_t pass_number; /* by which plans tell how long ago an array was used */
    bool may_measure;     /* whether the device may be timed, where that could improve the plan */
} stream_client;

typedef struct pass_outcome {
    size_t depth; /* how many launches the pass took up, and 1 if it failed before it had a plan */
    size_t ended; /* how many of the oldest launches have now run to their end */
    bool moved;   /* whether any group ran */
} pass_outcome;

/* Plans the next pass over the chain's due launches, runs it and waits. It moves each launch's
 * `first_group` on, and takes the launches that have ended off the front of the chain. Call it
 * until none is due. If memory runs short, the pass stops early without failing, and the next call
 * plans within lower limits. `outcome` is set, failed or not. */
MUST_CHECK spw_status stream_run_pass(stream *self, chain *chain, const stream_client *client,
                                      pass_outcome *outcome);

#endif

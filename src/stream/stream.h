/* One device's executor. It plans a pass and carries the plan out, with uploads, kernels and
 * downloads running at once. */
#ifndef SPW_STREAM_STREAM_H
#define SPW_STREAM_STREAM_H

#include "stream/transfer.h"
#include "stream/tuner.h"

enum {
    /* How many checkpoints the host may run ahead of the device. */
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
    tuner tuner;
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
    obstacle obstacle; /* what ended it; unless a kernel is to blame, the launch is its last */
    size_t ended;      /* how many of the oldest launches have now run to their end */
    bool moved;        /* whether any group ran, other than in a section before a launch's last */
    bool has_paused;   /* it ended with provisional launches, so none is due any more */
} pass_outcome;

/* Plans the next pass over the chain's due launches, runs it and waits. It moves each launch's
 * `first_group` on, and takes the launches that have ended off the front of the chain. Call it
 * until none is due. If memory runs short, the pass stops early without failing, and the next call
 * plans within lower limits. If the chain pauses, launches may cease to be due without having run
 * to their end, and others behind them end. `outcome` is set, failed or not. */
MUST_CHECK spw_status stream_run_pass(stream *self, chain *chain, const stream_client *client,
                                      pass_outcome *outcome);

/* ---- sweep.c: carrying a plan out */

/* Moves each launch's `first_group` on, and adds to the outcome. If the device lacks the plan's
 * memory, nothing runs and the pool's limits fall. */
MUST_CHECK spw_status sweep_run(stream *self, plan *plan, pass_outcome *outcome);

/* ---- budget.c: finding a device's limits, from the memory that is free */

/* `memory` and `host_memory` are the user's sizes, or 0 for the defaults. `for_arrays` gets what
 * the limits leave of the host's memory for arrays. */
limits budget_decide(device *device, uint64_t memory, uint64_t host_memory, uint64_t *for_arrays);

/* The host's memory for arrays while no device is open. */
uint64_t budget_for_arrays(uint64_t host_memory);

/* The most that the device may be asked for. */
uint64_t budget_ceiling(device *device);

/* ---- rates.c: timing a device */

/* Sets the pool's rates and `measured`, if the budget has room to measure in. It takes some
 * milliseconds the first time, and afterwards the rates come from the cache. */
MUST_CHECK spw_status rates_measure(transfers *transfers, bool *measured);

/* ---- zero_copy.c: running a launch on the arrays' own memory, where the device is the host's
 * processor. There is no plan: each tile borrows the exact spans that it touches as its buffers. */

/* Whether these bytes lie in the array's own memory, aligned as a kernel may assume. */
bool zero_copy_can_use(const array_state *state, span bytes, uint64_t alignment);

/* Runs the launch's groups and waits. Its arrays must be flat, and zero_copy_can_use must allow
 * them. No device may hold newer values of what the launch touches, or any values of what it
 * writes. */
MUST_CHECK spw_status zero_copy_run(stream *stream, launch *launch);

#endif

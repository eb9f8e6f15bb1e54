/* A plan spelt out as copies and launches, a round at a time, so that its size never matters. */
#ifndef SPW_PLAN_WALK_H
#define SPW_PLAN_WALK_H

#include "plan/plan.h"

typedef enum action_kind {
    ACTION_SHIFT,  /* within an array's window, to make room at its end */
    ACTION_FETCH,  /* into an array's buffer, from wherever the bytes are valid */
    ACTION_LAUNCH, /* with every array's buffer at the origin that the walk gives for this round */
    ACTION_WRITE_BACK /* out of an array's buffer: they are the array's new values */
} action_kind;

typedef struct action {
    action_kind kind;
    unsigned device;
    size_t subject; /* the array or the launch */
    /* Of a copy: the array's bytes, and where they are to be in the array's buffer. */
    strided_span bytes;
    uint64_t offset, pitch;
    uint64_t distance;     /* of a shift, towards the buffer's start */
    bool from_saved_start; /* of a fetch: the pass may have stored over these bytes already */
    /* Of a launch. */
    span groups;
    const size_t *arrays; /* one for each of its uses */
} action;

typedef struct walk {
    plan *plan;
    uint64_t rounds_done;
    action *actions; /* of the latest round */
    size_t action_count;
    int64_t *origins;   /* by array: the array's byte at the start of the buffer; may be negative */
    span *held;         /* by array: what the buffer holds during the latest round */
    uint64_t first_row; /* of the frame of arrays with layers */
    uint64_t *before, *after; /* by launch: its first group that has not run */
} walk;

/* The plan's changes of resident buffers must have been made. Finish the walk, failed or not. */
MUST_CHECK spw_status walk_init(walk *self, plan *plan);
void walk_finish(walk *self);

/* Lists the next round's actions, or returns false after the last. */
bool walk_next(walk *self);

/* What a kernel with an extent is shown when it runs these groups in the latest round. */
frame walk_frame(const walk *self, const launch *launch, span groups);

/* How many bytes from the start of each layer a periodic array fetches after it has stored there.
 */
uint64_t pass_array_saved_bytes(const pass_array *self);

/* Gives up at one of the latest round's launches, which has reached `group`. Lists the actions that
 * save all work so far, and leaves each launch's progress in `after`. */
void walk_suspend(walk *self, size_t launch, uint64_t group);

#endif

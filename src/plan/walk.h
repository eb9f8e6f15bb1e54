/* A plan spelt out as copies and launches. It is listed a subround at a time, so the list stays
 * small however many there are. */
#ifndef SPW_PLAN_WALK_H
#define SPW_PLAN_WALK_H

#include "plan/plan.h"

typedef enum action_kind {
    ACTION_SHIFT,  /* moves bytes towards the start of a window buffer, to make room at its end */
    ACTION_FETCH,  /* brings bytes into a window, from wherever they are valid */
    ACTION_LAUNCH, /* runs some groups, with each window at its origin for this round */
    ACTION_WRITE_BACK /* takes bytes out of a window as the array's new values */
} action_kind;

typedef struct action {
    action_kind kind;
    size_t subject; /* the index of the array or of the launch */
    /* A copy has the array's bytes, and where they lie in the window's buffer afterwards. */
    strided_span bytes;
    uint64_t offset, pitch;
    uint64_t distance;     /* of a shift */
    bool from_saved_start; /* the fetch reads the saved start of a periodic array */
    /* A launch has these instead. */
    span groups;
    const pass_use *uses;
    frame frame; /* that all of its tiles are shown; its length is 0 if there is no such frame */
} action;

typedef struct walk {
    pass *pass;
    /* If not 0, subrounds are made so small that they sweep about this many bytes. The caller may
     * change it between them. */
    uint64_t tile_bytes;
    uint64_t round;                    /* the latest, counted from 1 */
    uint64_t *round_start, *round_end; /* by launch: its progress before and after that round */
    double share_done;                 /* of that round */
    /* The rest describes the latest subround. */
    double share; /* of the pass */
    action *actions;
    size_t action_count;
    int64_t *origins;         /* by array: see window_origin */
    span *held;               /* by array: the bytes in the window */
    uint64_t first_row;       /* of the shared frame */
    uint64_t *before, *after; /* by launch: its first group that has not run */
} walk;

/* The plan's changes of resident buffers must have been made. The walk uses the pass's room to work
 * in, so the pass must not be measured meanwhile. Finish the walk, failed or not. */
MUST_CHECK spw_status walk_init(walk *self, pass *pass);
void walk_finish(walk *self);

/* Lists the next subround's actions, or returns false after the last. */
bool walk_next(walk *self);

static inline bool walk_has_ended_round(const walk *self) {
    return self->share_done >= 1;
}

/* Gives up at a launch of the latest subround, which has come as far as `group`. Lists the actions
 * that save all work so far, and leaves each launch's progress in `after`. If the pass could not be
 * resumed from there, it returns false and changes nothing. */
bool walk_suspend(walk *self, size_t index, uint64_t group);

#endif

/* One sweep over the data that serves several launches.
 *
 * A pass goes in rounds. In each, the first launch takes its next share of groups, and every later
 * one follows as far as it can without touching what an earlier one has yet to write, or writing
 * what an earlier one has yet to read. So launches trail each other by their halos, each group runs
 * exactly once, and each array needs only a window that slides along with them. */
#ifndef SPW_PLAN_PASS_H
#define SPW_PLAN_PASS_H

#include "plan/device_limits.h"
#include "plan/launch.h"

/* The recorded launches, oldest first. */
typedef struct chain {
    const launch *const *launches;
    size_t count;
} chain;

/* The first launch from `start` on that uses the array, or `count`. */
size_t chain_next_use(chain self, size_t start, const placement *array);
/* The bytes whose values before launch `start` nobody can ever read. */
span chain_dead_bytes(chain self, size_t start, const placement *array);

/* An array's part in a pass. */
typedef struct lane {
    placement *array;
    const char *name;
    bool whole, constant, writes;
    access_mode accumulates; /* ACCESS_READ unless every launch only combines into it, alike */
    uint64_t margin;
    span touched, written;
    span dead_before, dead_after;
    size_t next_use;  /* after the pass */
    bool sends_home;  /* the caller waits for what this pass writes */
    bool in_host;     /* if whole */
    bool in_place;    /* kernels use its whole home rather than a window */
    uint64_t widest;  /* the most bytes that one round needs */
    uint64_t advance; /* the most that one round adds */
} lane;

typedef struct front {
    uint64_t touched, written;
} front;

typedef struct pass {
    chain chain;
    size_t depth; /* how many of the chain's launches it runs */
    uint64_t rounds;
    lane *lanes; /* in order of first use, so a shallower pass has a prefix of them */
    size_t lane_count;
    size_t *lane_of_use; /* launch by launch */
    size_t most_depth;
    /* Room to work in. */
    front *fronts;
    uint64_t *before, *after;
    span *windows;
} pass;

/* Prepares for any depth up to `most_depth`, which it may lower. Finish it, failed or not. */
MUST_CHECK spw_status pass_init(pass *self, chain chain, size_t most_depth);
void pass_finish(pass *self);

/* Describes the lanes for this depth. Only `in_host` stays as it was. */
void pass_set_depth(pass *self, size_t depth);
/* How deep it can go before some launch must wait for all of an earlier one. */
size_t pass_fusable_depth(pass *self);
/* More rounds would leave some empty. */
uint64_t pass_most_rounds(const pass *self);

/* For each launch, the first group that has not run after so many rounds. */
void pass_progress(pass *self, uint64_t rounds_done, uint64_t *groups);
/* For each lane, what must be on the device while the launches go from one progress to the next. A
 * lane that is finished has a window that begins at UINT64_MAX. */
void pass_windows(const pass *self, const uint64_t *before, const uint64_t *after, span *windows);
/* Sets `rounds`, and each lane's `widest` and `advance` from at most `samples` of them. */
void pass_measure(pass *self, uint64_t rounds, uint64_t samples);

#endif

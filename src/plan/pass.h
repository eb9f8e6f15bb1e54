/* One sweep over the data that serves several launches: time skewing, also called wavefront
 * temporal blocking.
 *
 * A pass goes in rounds. In each round the first launch takes its next share of groups, and every
 * later launch follows as far as it can without touching what an earlier launch has yet to write,
 * or writing what an earlier launch has yet to read. So each launch lags the one before by its
 * halo, each group runs exactly once, and each array needs only a window that slides along with
 * them.
 *
 * The windows move once a round. A round may be divided into subrounds, each of which has its own
 * transfers and its own tiles. That needs fewer staging buffers, and small subrounds keep their
 * bytes in the device's cache from one launch to the next. */
#ifndef SPW_PLAN_PASS_H
#define SPW_PLAN_PASS_H

#include "launch/affine_range.h"
#include "plan/chain.h"
#include "plan/window.h"

/* A launch's use of an array, as the pass looks it up. */
typedef struct pass_use {
    size_t array; /* the index among the pass's arrays */
    affine_range range;
    /* It keeps clear of all that earlier launches of the pass do to the array, as when each step
     * fills a row of its own. So it waits for none of them. */
    bool is_apart;
} pass_use;

/* A kernel finds a layer by the extent's argument, so all arrays with layers share one frame. The
 * frame keeps its length, and moves by whole groups of every launch. All figures count rows. */
typedef struct shared_frame {
    uint64_t step; /* 0 if no launch of the pass has layers or wraps */
    uint64_t pad, most_length;
    uint64_t total; /* the extent */
    bool wraps;
    uint64_t length; /* as last measured; 0 if no array has layers */
} shared_frame;

typedef struct pass {
    chain chain;
    size_t depth; /* how many of the chain's launches the pass runs */
    size_t most_depth;
    /* Copies of those launches. A launch that wraps runs beyond both ends of the extent, as far as
     * later launches read. These groups are recomputed, and their results stay in the windows. */
    launch *launches;
    /* How many of `launches` need not be copied again for another depth. Adding the groups beyond
     * the ends changes the copies, and so sets this to 0. */
    size_t copied;
    /* The launches work on different parts of the arrays, so each round takes whole launches. */
    bool is_staggered;
    shared_frame frame;
    uint64_t rounds;
    /* The first launch ends after this many rounds. Any further rounds let the others catch up. */
    uint64_t sweep_rounds;
    uint64_t subrounds;       /* the fewest that a round is divided into */
    size_t first_provisional; /* the depth, if no launch is provisional */
    pass_array *arrays;       /* in order of first use, so a shallower pass has a prefix of them */
    size_t array_count;
    pass_use *uses; /* of all launches, in order */
    /* By launch, or NULL: the use by which it covers only a part of an array that the pass sweeps,
     * as a point source does. Its groups then run when the sweep passes their place. */
    const pass_use **local_uses;
    /* By launch: whether it is only a few work-items at some places, as sources and receivers are.
     */
    bool *is_small;
    size_t large_launches;
    double tiles_a_round; /* that are likely, in each subround */
    /* Room to work in, by launch and by array. */
    uint64_t *before, *after, *trial;
    struct frontier *frontiers;
    span *needed, *carried;
} pass;

static inline pass_array *pass_arrays_end(const pass *self) {
    return self->arrays + self->array_count;
}

/* Why a launch cannot share a pass with the launches before it. */
typedef enum obstacle_kind {
    OBSTACLE_NONE,
    OBSTACLE_LIMIT,   /* the pass has as many launches, arrays or recomputed rows as it may */
    OBSTACLE_BUDGET,  /* a deeper pass would not fit, or its tiles would be too small to pay */
    OBSTACLE_DRIVER,  /* the driver had no memory for the launch */
    OBSTACLE_DEVICES, /* the seams between several devices' slabs would grow too wide */
    /* The user can do something about the remaining kinds by changing a kernel. */
    OBSTACLE_ALONE,       /* the launch shares no pass */
    OBSTACLE_FRAME,       /* it and another launch differ in their extents, or in wrapping */
    OBSTACLE_LAYERS,      /* it and another launch divide the array differently */
    OBSTACLE_DEPENDENCE,  /* the use is whole or falls, and one of the launches writes the array */
    OBSTACLE_FIXED_WINDOW /* the use stays at one place while another launch sweeps the array */
} obstacle_kind;

typedef struct obstacle {
    obstacle_kind kind;
    const launch *launch; /* for the kinds that blame a kernel: that launch, or an earlier one */
    const use *use;       /* of that launch, for the last three kinds; otherwise NULL */
    bool is_in_core;      /* so a further pass costs no trip over the bus */
} obstacle;

/* ---- pass.c: which launches and arrays a pass has */

/* Prepares for any depth up to `most_depth`, which it may lower. Finish the pass, failed or not. */
MUST_CHECK spw_status pass_init(pass *self, chain chain, size_t most_depth);
void pass_finish(pass *self);

/* How many launches can stream together before one has to wait for all of an earlier launch, or
 * cuts an array differently. */
size_t pass_fusable_depth(pass *self);
/* Describes the arrays afresh for a streamed pass of this depth. Only `in_host` is kept. */
void pass_set_depth(pass *self, size_t depth);
/* Does the same with every array in place. Returns false if a kernel's indices would overflow. */
bool pass_set_in_core(pass *self, size_t depth);
/* What keeps a pass of any kind from being deeper than `most_depth`, where more launches are due.
 */
obstacle pass_limit(const pass *self);
/* What keeps the chain's next launch out of a streamed pass of the present depth. */
obstacle pass_obstacle(const pass *self);
/* The fixed range that holds this array's window open while a launch of the pass sweeps it. */
obstacle pass_fixed_window(const pass *self, const pass_array *array);

/* ---- rounds.c: how far the launches come in each round */

/* With more rounds than this, some would be empty. */
uint64_t pass_most_rounds(const pass *self);
/* Gives each launch's progress after so many rounds, as its first group that has not run. */
void pass_progress(pass *self, uint64_t rounds_done, uint64_t *groups);
/* Gives the progress at this share of the way through a round that goes from `start` to `end`. */
void pass_progress_within(pass *self, const uint64_t *start, const uint64_t *end, double share,
                          uint64_t *groups);
/* Takes the small launches back from `after` to `before`, unless that would hold up a large one. */
void pass_put_off_small_launches(pass *self, const uint64_t *before, uint64_t *after);
/* Gives the bytes of each array that must be on the device while the first `depth` launches go from
 * one progress to the next. The span of an array that they need no more begins at UINT64_MAX. */
void pass_needs(const pass *self, size_t depth, const uint64_t *before, const uint64_t *after,
                span *needed);
/* The bytes that the rounds go through, in all arrays together. */
uint64_t pass_swept_bytes(const pass *self);
/* The rows that the shared frame must cover for these needs. */
span pass_rows(const pass *self, const span *needed);
/* Sets the rounds, and goes through at most `samples` of them to find the frame's length and each
 * array's `widest` and `advance`. */
void pass_measure(pass *self, uint64_t sweep_rounds, uint64_t samples);

#endif

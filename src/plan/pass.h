/* One sweep over the data that serves several launches.
 *
 * A pass goes in rounds. In each, the first launch takes its next share of groups, and every later
 * one follows as far as it can without touching what an earlier one has yet to write, or writing
 * what an earlier one has yet to read. So launches trail each other by their halos, each group runs
 * exactly once, and each array needs only a window that slides along with them. */
#ifndef SPW_PLAN_PASS_H
#define SPW_PLAN_PASS_H

#include "plan/affine_range.h"
#include "plan/device_limits.h"

/* What becomes of an array once a slab has run. Other devices and the seams go on with the array,
 * so the slab's own launches cannot tell. */
typedef struct sequel {
    const placement *place;
    span dead;
    bool is_written;
} sequel;

/* Launches that have not run to their end, oldest first. */
typedef struct chain {
    launch *const *launches;
    size_t count;
    /* How many of the oldest launches are to run now. The others only tell what is needed next. */
    size_t due;
    /* An array that has a sequel is next used right after the due launches, as the sequel says. */
    const sequel *sequels;
    size_t sequel_count;
} chain;

/* The index of the next use of an array that the chain does not use again. */
#define NEVER_USED SIZE_MAX

/* The index of the first launch from `start` on that uses the array. */
size_t chain_next_use(const chain *self, size_t start, const placement *place);
/* The bytes whose values before launch `start` nobody can ever read. */
span chain_dead_bytes(const chain *self, size_t start, const placement *place);
/* Whether any launch from `start` on writes the array. */
bool chain_writes(const chain *self, size_t start, const placement *place);

/* An array's part in a pass. Its spans are those of one layer. */
typedef struct pass_array {
    placement *place;
    const char *name;
    layering shape;
    uint64_t lead; /* if periodic: the byte of its spans that is the layer's first */
    bool whole, constant, writes;
    access_mode accumulates; /* ACCESS_READ unless every launch only combines into it, alike */
    uint64_t margin;
    span touched, written;
    uint64_t most_in_one; /* that a single launch touches */
    span dead_before, dead_after;
    size_t next_use;  /* after the pass */
    bool is_awaited;  /* the caller waits for what this pass writes */
    bool in_host;     /* if whole */
    bool in_place;    /* kernels use its whole resident buffer rather than a window */
    uint64_t widest;  /* the most bytes of a layer that one round needs */
    uint64_t advance; /* the most that one round adds */
} pass_array;

enum {
    MOST_SEPARATE_LAYERS = 64
};

/* So many layers travel packed rather than one by one, and none stays on the device. */
static inline bool pass_array_is_packed(const pass_array *self) {
    return self->shape.layers > MOST_SEPARATE_LAYERS;
}

/* The bytes of all layers' `span`, without those in `dead`. */
static inline uint64_t pass_array_bytes(const pass_array *self, span bytes, span dead) {
    return self->shape.layers * (span_bytes(bytes) - span_bytes(span_overlap(bytes, dead)));
}

/* How many of those the set holds; an estimate unless the array is flat. */
uint64_t pass_array_bytes_in(const pass_array *self, const range_set *set, span bytes, span dead);

/* A kernel finds a layer by the extent's argument, so all arrays with layers share one frame. It
 * keeps its length, and moves by whole groups of every launch. */
typedef struct framing {
    uint64_t step; /* 0 if the pass has no such launch */
    uint64_t pad, most_length;
    uint64_t total; /* the extent */
    bool wraps;
    uint64_t length; /* as last measured; 0 without layers */
} framing;

typedef struct front {
    uint64_t touched, written;
} front;

typedef struct pass {
    chain chain;
    size_t depth; /* how many of the chain's launches it runs */
    /* Copies of those. Launches that wrap run beyond both ends of the extent, each as far as later
     * ones read. These groups are recomputed, and what they write is never stored. */
    launch *launches;
    bool marches; /* launches move along the arrays, so whole ones are dealt to the rounds */
    framing framing;
    uint64_t rounds;
    pass_array *arrays; /* in order of first use, so a shallower pass has a prefix of them */
    size_t array_count;
    size_t *array_of_use; /* launch by launch */
    affine_range *ranges; /* likewise */
    size_t most_depth;
    size_t copied; /* how many of `launches` are still true copies */
    /* Room to work in. */
    front *fronts;
    uint64_t *before, *after;
    span *windows;
} pass;

/* Prepares for any depth up to `most_depth`, which it may lower. Finish it, failed or not. */
MUST_CHECK spw_status pass_init(pass *self, chain chain, size_t most_depth);
void pass_finish(pass *self);

/* Both describe the arrays for this depth; only `in_host` stays as it was. The second uses every
 * array in place, and returns false if a kernel's indices could not reach that far. */
void pass_set_depth(pass *self, size_t depth);
bool pass_set_in_core(pass *self, size_t depth);
/* How deep it can stream before a launch must wait for all of an earlier one, or cuts differently.
 */
size_t pass_fusable_depth(pass *self);
/* More rounds would leave some empty. */
uint64_t pass_most_rounds(const pass *self);

/* For each launch, the first group that has not run after so many rounds. */
void pass_progress(pass *self, uint64_t rounds_done, uint64_t *groups);
/* For each array, what must be on the device while the launches go from one progress to the next. A
 * array that is finished has a window that begins at UINT64_MAX. */
void pass_windows(const pass *self, const uint64_t *before, const uint64_t *after, span *windows);
/* The rows that these windows of arrays with layers take. */
span pass_rows(const pass *self, const span *windows);
/* Sets `rounds`, the frame's length, and each array's `widest` and `advance` from at most `samples`
 * of them. */
void pass_measure(pass *self, uint64_t rounds, uint64_t samples);

#endif

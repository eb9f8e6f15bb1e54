/* A trial is one run of a sample's groups on the device. Before each trial the buffers get the
 * arrays' values, varied in some way that should not matter, and afterwards they are summarised so
 * that trials can be compared. */
#ifndef SPW_VERIFY_TRIAL_H
#define SPW_VERIFY_TRIAL_H

#include "verify/sample.h"

/* Values for bytes that the kernel should not read. There are several kinds, because a minimum, a
 * maximum or a threshold would each overlook some values. */
typedef enum poison {
    POISON_NONE,
    POISON_MILD, /* NaN; integers, which may be indices, get 0 or 1 */
    POISON_HIGH,
    POISON_LOW,
    POISON_MODERATE /* small enough for a sum to change it */
} poison;

typedef enum guard_side {
    SIDE_BEFORE,
    SIDE_AFTER
} guard_side;

typedef enum varied_part {
    VARY_ALL_GUARDS,
    VARY_GUARD,  /* the guard of `buffer` on `side`, except its `spared` innermost bytes */
    VARY_FILLED, /* the part of `buffer` that is declared to be overwritten */
    VARY_START   /* no poison; every number in `buffer` is set to `start` */
} varied_part;

/* How the buffers of one trial differ from the arrays. */
typedef struct variation {
    sample_frame frame;
    bool made_up;  /* featureless arrays get made-up values */
    bool prefills; /* with VARY_ALL_GUARDS: the overwritten parts of all buffers get poison too */
    poison poison;
    varied_part varied;
    const guarded_buffer *buffer;
    guard_side side;
    uint64_t spared;
    char start[sizeof(uint64_t)];
    char *result; /* optional: receives the values of a whole `buffer` after the trial */
} variation;

/* A summary of what a trial did to one buffer. No copy is kept, since a whole array may be very
 * large. */
typedef struct buffer_summary {
    uint64_t digest;
    uint64_t non_finite; /* this count and the next sum survive a reordering of float sums */
    double magnitude;
    uint64_t kept, first_kept; /* bytes that should have been overwritten, and the first one */
    spw_span strayed;          /* encloses all changes outside the written range */
} buffer_summary;

typedef struct trial {
    variation variation;
    buffer_summary summaries[MAX_ARGUMENTS]; /* by buffer */
} trial;

/* Marks the buffers whose values are featureless, and tells whether there are any. */
MUST_CHECK spw_status sample_find_featureless(sample *sample, bool *any_featureless);

MUST_CHECK spw_status trial_run(sample *sample, const variation *variation, trial *result);

/* Whether the results differ, as far as each buffer's repeatability lets them be compared. */
bool trials_differ(const sample *sample, const trial *a, const trial *b);

/* Whether the two trials differ every time. This repeats both, and lowers the repeatability of
 * buffers whose results vary by themselves. */
MUST_CHECK spw_status trials_truly_differ(sample *sample, const trial *baseline, const trial *other,
                                          bool *differ);

#endif

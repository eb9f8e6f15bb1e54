/* What a sample's buffers hold before a trial: the arrays' values, varied in one way or another. */
#ifndef SPW_VERIFY_CONTENTS_H
#define SPW_VERIFY_CONTENTS_H

#include "verify/sample.h"

/* Minima, maxima and thresholds each overlook some values, so there are several. */
typedef enum poison {
    POISON_NONE,
    POISON_MILD, /* NaN; integers, which may be indices, get 0 or 1 */
    POISON_HIGH,
    POISON_LOW,
    POISON_MODERATE /* small enough for a sum to change it */
} poison;

typedef enum side {
    SIDE_BEFORE,
    SIDE_AFTER
} side;

typedef enum target {
    TARGET_ALL_GUARDS,
    TARGET_GUARD,  /* of `window`, on `side`, but for the `spared` bytes nearest the range */
    TARGET_FILLED, /* what `window` is declared to overwrite */
    TARGET_START   /* no poison: every number of `window` is `start` */
} target;

typedef struct variation {
    view view;
    bool stirred; /* featureless arrays get made-up values */
    poison poison;
    target target;
    const window *window;
    side side;
    uint64_t spared;
    char start[sizeof(uint64_t)];
    char *result; /* if given, it receives what `window`, which must be whole, holds afterwards */
} variation;

/* Some bytes of one layer. */
typedef struct strip {
    uint64_t layer;
    zone zone;
} strip;

static inline uint64_t scramble(uint64_t value) {
    value = (value ^ value >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
    return value ^ value >> 32;
}

/* The host must have the arrays' values. */
MUST_CHECK spw_status contents_make(const window *window, const variation *variation, strip strip,
                                    char *to);

/* Marks the featureless windows, and tells whether there are any. */
MUST_CHECK spw_status contents_survey(sample *sample, bool *any_featureless);

#endif

/* Combining the accumulators of several devices or ranks into what one device would have given.
 *
 * Atomics do not reach from one device to another, so each device or rank works on a private copy.
 * combiner_start prepares the copies, and combiner_apply folds them into the result. */
#ifndef SPW_BASE_COMBINE_H
#define SPW_BASE_COMBINE_H

#include "spillway.h"

/* What a private copy is made from. */
typedef enum copy_start {
    START_FROM_ZEROS, /* for a sum, whose starting value must count only once */
    START_FROM_ARRAY  /* for a minimum or a maximum, whose starting value may count many times */
} copy_start;

typedef struct combiner {
    spw_reduction reduction;
    copy_start start;
    size_t array_bytes, element_bytes;
    bool is_signed, is_real;
    uint8_t *nan_starts; /* a bit for each element that began as NaN */
} combiner;

bool combiner_knows(spw_type type);
/* The reduction is a sum, a minimum or a maximum, of a type that is known. Finish the result. */
combiner combiner_make(spw_type type, spw_reduction reduction, size_t array_bytes);
void combiner_finish(combiner *self);

/* Whether a private copy that holds zeros, or the array's values, still needs combiner_start. */
bool combiner_needs_start(const combiner *self, copy_start held);

/* In the functions below, `values` are the bytes of the array from byte `first` on. */

/* Prepares a private copy, or returns false without memory. With START_FROM_ZEROS it fills
 * `values`. With START_FROM_ARRAY, `values` must hold the array's values, and it only notes their
 * NaNs. */
bool combiner_start(combiner *self, char *values, size_t first, size_t bytes);
/* Folds `others`, which are the same bytes of a private copy, into `values`. */
void combiner_apply(const combiner *self, char *values, const char *others, size_t first,
                    size_t bytes);

#endif

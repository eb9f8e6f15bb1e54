/* Combining the accumulators of several devices or ranks into what one device would have given.
 *
 * Atomics do not reach from one device to another, so each device or rank works on a private copy.
 * combiner_start prepares the copies, and combiner_apply folds them into the result. */
#ifndef SPW_BASE_COMBINE_H
#define SPW_BASE_COMBINE_H

#include "spillway.h"

typedef struct combiner {
    spw_reduction reduction;
    size_t array_bytes, element_bytes;
    bool is_signed, is_real;
    uint8_t *nan_starts; /* a bit for each element that began as NaN */
} combiner;

bool combiner_knows(spw_type type);
/* The reduction is a sum, a minimum or a maximum, of a type that is known. Finish the result. */
combiner combiner_make(spw_type type, spw_reduction reduction, size_t array_bytes);
void combiner_finish(combiner *self);

/* In the functions below, `values` are the bytes of the array from byte `first` on. */

/* A sum's starting value must count once, so its copies get the value that adds nothing. That of an
 * extreme may count often, so `values` must hold it, and are only looked at. Integers need no call
 * if their copies start as zero or as the array, respectively. Returns false without memory. */
bool combiner_start(combiner *self, char *values, size_t first, size_t bytes);
void combiner_apply(const combiner *self, char *values, const char *others, size_t first,
                    size_t bytes);

#endif

/* Combining the accumulators of several devices or ranks into what one device would have given.
 * The MPI library is built from this file too, so it uses nothing else of the library. */
#ifndef SPW_BASE_COMBINE_H
#define SPW_BASE_COMBINE_H

#include "spillway.h"

typedef struct combiner {
    spw_reduction reduction;
    size_t element_bytes; /* zero for a type that cannot be combined */
    bool is_signed, is_real;
    uint8_t *nan_starts; /* a bit for each element that began as NaN */
} combiner;

/* The reduction is a sum, a minimum or a maximum. Finish the result. */
combiner combiner_make(spw_type type, spw_reduction reduction);
void combiner_finish(combiner *self);

/* In the functions below, `values` are the bytes of the array from byte `first` on. */

/* Fills a sum with the value that adds nothing. */
void combiner_clear_sum(const combiner *self, char *values, size_t bytes);

/* An extreme of reals must be shown all of its starting values before anything is combined. */
bool combiner_needs_starts(const combiner *self);
/* False without memory. */
bool combiner_note_starts(combiner *self, size_t array_bytes, const char *values, size_t first,
                          size_t bytes);

void combiner_apply(const combiner *self, char *values, const char *others, size_t first,
                    size_t bytes);

#endif

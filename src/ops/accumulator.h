/* What a reduction carries up its tree, as generated source. */
#ifndef SPW_OPS_ACCUMULATOR_H
#define SPW_OPS_ACCUMULATOR_H

#include "ops/terms.h"

typedef struct accumulator {
    spw_reduction reduction;
    enum {
        KEEPS_TOTAL,
        KEEPS_TOTAL_AND_ERROR,
        KEEPS_EXTREME,
        KEEPS_EXTREME_AND_INDEX
    } keeps;
    spw_type value, held, result;
    size_t bytes; /* of its state */
} accumulator;

accumulator accumulator_for(spw_reduction reduction, spw_type value, const kernel_target *target);

/* Defines `state_t` and `result_t`, and:
 *   empty()                        the state of no elements
 *   with_value(state, value, i)    adds an element
 *   merged(state, state)
 *   finished(state, count)         the result for a lane of so many elements */
void accumulator_write(const accumulator *self, text *out);

#endif

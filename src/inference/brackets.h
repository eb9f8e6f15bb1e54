/* A fit in the terms of a declaration: rows or elements, by work-item or by group. */
#ifndef SPW_INFERENCE_BRACKETS_H
#define SPW_INFERENCE_BRACKETS_H

#include "access/description.h"
#include "inference/fit.h"
#include "inference/polynomial.h"

/* `[(step * index + low) / divisor ... (step * index + high) / divisor]`, and then a bracket for
 * each length. Unless `layers` is 0, a bracket with that length comes first. */
typedef struct brackets {
    int64_t step, low, high, divisor;
    bool by_group;
    int64_t lengths[2];
    size_t length_count;
    int64_t row_bytes, layers;
} brackets;

/* `line_bytes` is the distance between neighbours in dimension 1, or 0 if that is unknown. Written
 * ranges are not rounded to rows where neighbouring groups would then share one. */
brackets brackets_of(const fit *fitted, const grid *grid, size_t element_bytes, int64_t line_bytes,
                     bool writes);

/* Whether the two move alike, and `inner` lies within `self` for every group. */
bool brackets_hold(const brackets *self, const brackets *inner);

/* The first and the last byte that the real work-items of the whole launch reach. */
wide brackets_lowest(const brackets *self, const grid *grid);
wide brackets_highest(const brackets *self, const grid *grid);

/* Gives a clause of the named parameter its bounds, its lengths and its text. */
MUST_CHECK spw_status brackets_write(const brackets *self, const char *name, unsigned cut,
                                     clause *result);
/* Recovers all but `row_bytes` from such a clause. Returns false for a clause of another form. */
bool brackets_read(const clause *written, brackets *result);

/* Rewrites the same range in its plainest form: by group unless a group is one work-item, and with
 * one length if it is made of whole steps, or else with none. Returns false on overflow. */
bool brackets_flatten(brackets *self, int64_t group_size);

typedef enum bracket_number {
    BRACKET_STEP,
    BRACKET_LOW,
    BRACKET_HIGH,
    BRACKET_DIVISOR,
    BRACKET_LAYERS,
    BRACKET_LENGTH,
    BRACKET_NUMBERS = BRACKET_LENGTH + 2
} bracket_number;

int64_t *brackets_number(brackets *self, bracket_number which);
/* Appends the brackets, with a polynomial in the parameters in place of each number. */
void brackets_print(const brackets *self, const polynomial numbers[BRACKET_NUMBERS],
                    const parameter *parameters, unsigned cut, text *out);

#endif

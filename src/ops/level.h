/* A reduction is a tree of launches. The kernel of one level turns each block of its input into one
 * state for each lane. Blocks are counted from the array's start, and their size depends on neither
 * the budget nor the tiles, so the result does not depend on them either.
 *
 * Along an axis, the input consists of sections, one for each index of the axes before it, and the
 * axes behind it are the lanes. Each section has blocks of its own. */
#ifndef SPW_OPS_LEVEL_H
#define SPW_OPS_LEVEL_H

#include "ops/formula.h"

/* The state that a reduction carries up its tree. */
typedef struct reducer {
    spw_reduction reduction;
    enum {
        KEEPS_TOTAL,
        KEEPS_TOTAL_AND_ERROR,
        KEEPS_MOMENTS,
        KEEPS_EXTREME,
        KEEPS_EXTREME_AND_INDEX
    } keeps;
    spw_type value, held, result; /* of an element, of the numbers in a state, and of a result */
    size_t bytes;                 /* of its state */
    spw_type stored;              /* what results are converted to */
    bool gives_position; /* an index counts rows of the section, not elements of the input */
} reducer;

reducer reducer_for(spw_reduction reduction, spw_type value, const kernel_target *target);

typedef struct level {
    const kernel_target *target;
    const reducer *reducer;
    const formula *formula; /* NULL above the first level, where the input is states */
    uint64_t lanes;
    uint64_t section, count; /* elements of a section, and of all sections */
    /* A block is `rows` rows of `row` elements, and the elements of a column share their lane. */
    uint64_t rows, row;
    uint64_t block, blocks; /* the elements of a full block, and the blocks of a section */
    uint64_t pack;          /* neighbouring columns that a work-item loads at once */
    /* A row is one element of each lane, and one work-item takes all of a column. Otherwise a group
     * takes a block together. */
    bool wide;
    bool by_rows; /* the level is wide, and each launch takes one row, so tiles divide lanes */
} level;

/* No size may be 0. */
level level_make(const kernel_target *target, const reducer *reducer, const formula *formula,
                 uint64_t lanes, uint64_t section, uint64_t count);

/* The kernel's parameters are the formula's or the bytes `in`, the bytes `out`, and these longs:
 *   count, block, blocks, lanes   as in the level
 *   shortfall  the elements that the last block of a section lacks
 *   first_block, end_block   the blocks of this launch, counted through all sections
 *   width, height   the size of a group
 *   out_bytes  what a block writes
 *   total      0, or at the top, where results are written in place of states, the number of
 *              elements that all lanes of a section have combined
 *   origin     the index of the first element
 *
 * A kernel `by_rows` makes the same additions in the same order. It takes the input, the bytes
 * `before` with the states after the previous row, the bytes `out`, and these longs:
 *   first, width   the lanes of this launch
 *   start, takes   the first of these lanes takes element `start`; with `takes` 0 no lane takes any
 *   before_first   the state of `before` that belongs to lane `first`
 *   out_first      the byte of `out` where lane `first` goes
 *   each           the bytes that a lane writes
 *   resumes        0 in a block's first row, where `before` means nothing
 *   lanes, total, origin   as above */
void level_write(const level *self, generated_kernel *kernel);
/* The launch for `count` blocks or, if the level goes by rows, for `count` lanes. */
spw_launch_options level_launch(const level *self, uint64_t count);

#endif

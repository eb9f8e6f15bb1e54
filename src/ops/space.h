/* The space of a formula is the shape that its operands are broadcast to. Its elements are counted
 * in C order, and launches go through them in that order. */
#ifndef SPW_OPS_SPACE_H
#define SPW_OPS_SPACE_H

#include "array/layout.h"

/* A bit for each axis. */
typedef uint32_t axis_set;

static inline bool axis_set_has(axis_set self, size_t axis) {
    return self >> axis & 1;
}

typedef struct space {
    size_t rank;
    uint64_t lengths[SPW_MAX_RANK];
} space;

/* The product of the lengths from this axis on, without some. It is UINT64_MAX if it overflows. */
uint64_t space_elements(const space *self, size_t from, axis_set without);

/* Broadcasts the space with another shape. Returns false, and changes nothing, if NumPy would
 * refuse. */
bool space_broadcast(space *self, const layout *shape);
/* The axes along which a shape that has been broadcast into the space is repeated. */
axis_set space_repeats(const space *self, const layout *shape);

/* Drops the axes of length 1, and joins neighbours that no set tells apart, so that kernels divide
 * as seldom as they can. The sets are renumbered. At least one axis remains. */
void space_simplify(space *self, axis_set *sets, size_t set_count);

/* The element of an operand with these repeats that stands at this element of the space. */
uint64_t space_locate(const space *self, axis_set repeats, uint64_t element);

/* While the axes before `split` keep their indices, an operand is read row by row: each `period`
 * elements of the space need one row of `length` elements. A column (n, 1) has rows of one element
 * in the space (n, m), and a plane (ny, nx) is a single row in the space (nz, ny, nx). */
typedef struct operand_rows {
    size_t axis; /* the first from the split on along which it repeats, or else the rank */
    uint64_t period, length;
} operand_rows;

operand_rows space_find_rows(const space *self, axis_set repeats, size_t split);

#endif

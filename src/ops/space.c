/* NumPy's rules for broadcasting, and where they put an operand's elements. */
#include "ops/space.h"

#include "base/sizes.h"

uint64_t space_elements(const space *self, size_t from, axis_set without) {
    uint64_t product = 1;
    for (size_t axis = from; axis < self->rank; axis++)
        if (!axis_set_has(without, axis))
            product = multiply_or_max(product, self->lengths[axis]);
    return product;
}

/* Shapes are aligned at their ends, and the axes that the shorter one lacks have length 1. */
static uint64_t aligned_length(const uint64_t *lengths, size_t rank, size_t axis, size_t of_rank) {
    return axis + rank < of_rank ? 1 : lengths[axis + rank - of_rank];
}

bool space_broadcast(space *self, const layout *shape) {
    space both = {.rank = max_u64(self->rank, shape->rank)};
    for (size_t axis = 0; axis < both.rank; axis++) {
        uint64_t own = aligned_length(self->lengths, self->rank, axis, both.rank);
        uint64_t other = aligned_length(shape->shape, shape->rank, axis, both.rank);
        if (own != other && own != 1 && other != 1)
            return false;
        both.lengths[axis] = own == 1 ? other : own;
    }
    *self = both;
    return true;
}

axis_set space_repeats(const space *self, const layout *shape) {
    axis_set repeats = 0;
    for (size_t axis = 0; axis < self->rank; axis++)
        if (aligned_length(shape->shape, shape->rank, axis, self->rank) != self->lengths[axis])
            repeats |= (axis_set)1 << axis;
    return repeats;
}

void space_simplify(space *self, axis_set *sets, size_t set_count) {
    size_t sources[SPW_MAX_RANK] = {0};
    space simple = {.lengths = {1}};
    for (size_t axis = 0; axis < self->rank; axis++) {
        if (self->lengths[axis] == 1)
            continue;
        bool joins = simple.rank > 0;
        for (size_t i = 0; joins && i < set_count; i++)
            joins = axis_set_has(sets[i], axis) == axis_set_has(sets[i], sources[simple.rank - 1]);
        if (!joins) {
            sources[simple.rank] = axis;
            simple.lengths[simple.rank++] = 1;
        }
        simple.lengths[simple.rank - 1] *= self->lengths[axis];
    }
    for (size_t i = 0; i < set_count; i++) {
        axis_set renumbered = 0;
        for (size_t axis = 0; axis < simple.rank; axis++)
            renumbered |= (axis_set)axis_set_has(sets[i], sources[axis]) << axis;
        sets[i] = renumbered;
    }
    simple.rank = max_u64(simple.rank, 1);
    *self = simple;
}

uint64_t space_locate(const space *self, axis_set repeats, uint64_t element) {
    uint64_t own = 0;
    for (size_t axis = self->rank; axis--; element /= self->lengths[axis])
        if (!axis_set_has(repeats, axis))
            own += element % self->lengths[axis] * space_elements(self, axis + 1, repeats);
    return own;
}

operand_rows space_find_rows(const space *self, axis_set repeats, size_t split) {
    size_t axis = split;
    while (axis < self->rank && !axis_set_has(repeats, axis))
        axis++;
    return (operand_rows){axis, space_elements(self, axis, 0), space_elements(self, axis, repeats)};
}

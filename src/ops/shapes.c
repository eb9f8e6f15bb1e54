/* Finding the shape of a formula from its operands, and checking its views and its axes. */
#include <inttypes.h>
#include <string.h>

#include "ops/evaluation.h"

/* The arrays of a formula are its operands and then `into`. NULL stands for a scalar. */
static const spw_array *array_at(const evaluation *self, size_t index) {
    const spw_formula *asked = &self->asked;
    return index < asked->operand_count ? asked->operands[index].array : asked->into;
}

static const char *name_at(const evaluation *self, size_t index) {
    return index < self->asked.operand_count ? self->asked.operands[index].name : "the result";
}

static const spw_view *view_at(const evaluation *self, size_t index) {
    const spw_view *views = self->asked.views;
    return views && views[index].shape ? &views[index] : NULL;
}

/* The layout as the formula sees it, which owns nothing. */
static spw_status find_layout(const evaluation *self, size_t index, layout *seen) {
    const layout *whole = &array_at(self, index)->layout;
    const spw_view *view = view_at(self, index);
    *seen = *whole;
    spw_status status = view ? layout_init(seen, whole->type, view->rank, view->shape) : SPW_OK;
    if (status || !view || add_or_max(view->first, seen->items) <= whole->items)
        return status;
    return fail(SPW_ERROR_ARGUMENT,
                "the view of %s has %" PRIu64 " elements from element %" PRIu64
                " on, but its array has only %" PRIu64,
                name_at(self, index), seen->items, view->first, whole->items);
}

static layout_text space_text(const space *self) {
    layout shown = {.rank = self->rank};
    memcpy(shown.shape, self->lengths, sizeof shown.shape);
    return layout_shape_text(&shown);
}

/* Broadcasts the flat arrays, or the others, into the shape. A flat array, such as a raw file,
 * agrees with the shape of the others if it has that shape's size. */
static spw_status broadcast_arrays(evaluation *self, bool flat) {
    const space others = self->shape;
    for (size_t i = 0; i <= self->asked.operand_count; i++) {
        layout each;
        spw_status status = array_at(self, i) ? find_layout(self, i, &each) : SPW_OK;
        if (status)
            return status;
        if (!array_at(self, i) || (each.rank <= 1) != flat)
            continue;
        bool fills = flat && others.rank && each.items == space_elements(&others, 0, 0);
        if (!fills && !space_broadcast(&self->shape, &each))
            return fail(SPW_ERROR_ARGUMENT,
                        "%s has the shape %s, which cannot be broadcast with the shape %s of other "
                        "arrays; counted from the end, their lengths must be equal or 1",
                        name_at(self, i), layout_shape_text(&each).text,
                        space_text(&self->shape).text);
    }
    return SPW_OK;
}

static spw_status place_arrays(evaluation *self) {
    const size_t last = self->asked.operand_count;
    for (size_t i = 0; i <= last; i++) {
        if (!array_at(self, i))
            continue;
        layout each;
        spw_status status = find_layout(self, i, &each);
        if (status)
            return status;
        const bool is_full = each.items == self->count;
        const uint64_t first = view_at(self, i) ? view_at(self, i)->first : 0;
        space same = self->shape;
        if (!is_full && (i == last || !space_broadcast(&same, &each) ||
                         space_elements(&same, 0, 0) != self->count))
            return fail(
                SPW_ERROR_ARGUMENT,
                "%s has the shape %s, but the arrays are broadcast to %s; give it that shape",
                name_at(self, i), layout_shape_text(&each).text, space_text(&self->shape).text);
        if (i == last) {
            self->into_first = first;
        } else {
            self->formula.inputs[i].first = first;
            self->formula.inputs[i].repeats = is_full ? 0 : space_repeats(&self->shape, &each);
        }
    }
    return SPW_OK;
}

static spw_status take_axes(evaluation *self) {
    const spw_formula *asked = &self->asked;
    const int64_t rank = (int64_t)self->shape.rank;
    if (asked->axis_count && !asked->axes)
        return fail(SPW_ERROR_ARGUMENT, "the formula counts axes, but points to none");
    for (size_t i = 0; i < asked->axis_count; i++) {
        const int64_t given = asked->axes[i];
        if (given < -rank || given >= rank)
            return fail(SPW_ERROR_ARGUMENT, "the shape %s has no axis %" PRId64,
                        space_text(&self->shape).text, given);
        const size_t axis = (size_t)(given < 0 ? given + rank : given);
        if (axis_set_has(self->axes, axis))
            return fail(SPW_ERROR_ARGUMENT, "axis %zu is given twice; drop one", axis);
        self->axes |= (axis_set)1 << axis;
    }
    return SPW_OK;
}

spw_status evaluation_find_shape(evaluation *self) {
    const spw_formula *asked = &self->asked;
    bool has_array = false;
    for (size_t i = 0; i <= asked->operand_count; i++)
        has_array |= array_at(self, i) != NULL;
    spw_status status = broadcast_arrays(self, false);
    if (!status)
        status = broadcast_arrays(self, true);
    if (status)
        return status;
    if (!has_array)
        self->shape = (space){1, {asked->count}};
    self->count = space_elements(&self->shape, 0, 0);
    if (asked->count && asked->count != self->count)
        return fail(SPW_ERROR_ARGUMENT,
                    "the count is %" PRIu64 ", but the arrays have %" PRIu64
                    " elements; leave it out",
                    asked->count, self->count);
    if (self->count > MAX_ARRAY_BYTES || asked->origin >= INT64_MAX - self->count)
        return fail(SPW_ERROR_ARGUMENT,
                    "the count must be at most 2^50, and the last index below 2^63");
    status = place_arrays(self);
    return status ? status : take_axes(self);
}

void evaluation_simplify(evaluation *self) {
    formula *formula = &self->formula;
    axis_set sets[MOST_INPUTS + 1] = {self->axes};
    for (size_t i = 0; i < formula->input_count; i++)
        sets[i + 1] = formula->inputs[i].used ? formula->inputs[i].repeats : 0;
    formula->space = self->shape;
    space_simplify(&formula->space, sets, formula->input_count + 1);
    self->reduced = sets[0];
    for (size_t i = 0; i < formula->input_count; i++)
        formula->inputs[i].repeats = sets[i + 1];
}

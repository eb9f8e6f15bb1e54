/* Keeping the launches of a formula within the budget. A launch has one window on each array, which
 * only slides forwards. So a large operand that is read again and again is divided among several
 * launches, and one of two distant parts of an array is copied. */
#include "base/types.h"
#include "ops/evaluation.h"

enum {
    /* A row of a broadcast operand up to this length is never divided. */
    SHORT_ROW = 4096,
    /* The shares of the budget for the rows of broadcast operands, for the distance between two
     * operands in one array, and for all that one segment moves. */
    ROWS_SHARE = 3,
    DISTANCE_SHARE = 4,
    SEGMENT_SHARE = 4,
    /* Segments have a multiple of this many elements. */
    SEGMENT_UNIT = 1024
};

/* Processes that share launches must record the same ones, whatever memory each finds free. */
static uint64_t budget_of(const evaluation *self) {
    const spw_context *context = self->context;
    if (!context->delegate.launch)
        return context->report.budget_bytes;
    return context->options.memory ? context->options.memory : 512 * MIB;
}

bool evaluation_may_split(const evaluation *self, size_t axis) {
    const formula *formula = &self->formula;
    for (size_t i = 0; axis && i < formula->input_count; i++) {
        const axis_set repeats = formula->inputs[i].repeats;
        if (axis_set_has(repeats, axis - 1) &&
            space_elements(&formula->space, axis, repeats) > SHORT_ROW)
            return true;
    }
    return axis == 0;
}

/* A window that moves from row to row must hold two. */
static uint64_t bytes_of_rows(const formula *formula, size_t split) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < formula->input_count; i++) {
        const input *each = &formula->inputs[i];
        const operand_rows rows = space_find_rows(&formula->space, each->repeats, split);
        bytes += rows.length * type_bytes(each->type) * (rows.axis == split ? 1 : 2);
    }
    return bytes;
}

static void choose_split(evaluation *self) {
    formula *formula = &self->formula;
    for (size_t axis = 1; axis < formula->space.rank; axis++)
        if (bytes_of_rows(formula, formula->split) > budget_of(self) / ROWS_SHARE &&
            evaluation_may_split(self, axis))
            formula->split = axis;
}

static uint64_t elements_of(const formula *formula, const input *read) {
    return space_elements(&formula->space, 0, read->repeats);
}

static bool can_share_window(const evaluation *self, const input *a, const input *b) {
    const uint64_t distance = max_u64(a->first, b->first) - min_u64(a->first, b->first);
    return a->repeats == b->repeats &&
           distance * type_bytes(a->type) <= budget_of(self) / DISTANCE_SHARE;
}

/* Of two operands that cannot share a window, the smaller or else the later one is copied. So is
 * an operand whose elements other work-items would overwrite. */
static bool needs_copy(const evaluation *self, size_t index) {
    const formula *formula = &self->formula;
    const spw_operand *operands = self->asked.operands;
    const input *read = &formula->inputs[index];
    if (operands[index].array == self->asked.into)
        return read->repeats || read->first != self->into_first;
    const uint64_t own = elements_of(formula, read);
    for (size_t i = 0; i < formula->input_count; i++) {
        const input *other = &formula->inputs[i];
        if (!other->used || operands[i].array != operands[index].array || self->copies[i])
            continue;
        const uint64_t size = elements_of(formula, other);
        if ((size > own || (size == own && i < index)) && !can_share_window(self, read, other))
            return true;
    }
    return false;
}

spw_status evaluation_prepare(evaluation *self) {
    choose_split(self);
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->formula.input_count; i++) {
        input *read = &self->formula.inputs[i];
        if (!input_is_read_array(read) || !needs_copy(self, i))
            continue;
        const uint64_t count = elements_of(&self->formula, read), each = type_bytes(read->type);
        status = spw_array_create(self->context, read->type, 1, &count, &self->copies[i]);
        if (!status)
            status = engine_copy(self->copies[i], 0, self->asked.operands[i].array,
                                 read->first * each, count * each);
        read->first = 0;
    }
    return status;
}

uint64_t evaluation_segment_elements(const evaluation *self, uint64_t more_bytes) {
    uint64_t bytes = more_bytes;
    for (size_t i = 0; i < self->formula.input_count; i++)
        if (input_is_read_array(&self->formula.inputs[i]))
            bytes += type_bytes(self->formula.inputs[i].type);
    return round_up(budget_of(self) / SEGMENT_SHARE / max_u64(bytes, 1) + 1, SEGMENT_UNIT);
}

bool segment_next(segment *self) {
    const uint64_t most = self->run == self->count ? self->run : self->most;
    if (self->end && self->start + self->run < self->count) {
        self->start += self->run;
        self->end += self->run;
        return true;
    }
    self->start = self->start % self->run + (self->end - self->start);
    self->end = min_u64(self->start + most, self->run);
    return self->start < self->run;
}

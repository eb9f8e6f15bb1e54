/* What a rule says about a launch: whether its array is long enough, whether its writes leave gaps,
 * and how large a margin its array needs. */
#include "launch/rule.h"

#include <inttypes.h>

#include "base/settings.h"
#include "base/system.h"

enum {
    MOST_ITEMS_SEARCHED_FOR_GAPS = 4096
};

#define MOST_PADDING_MARGIN MIB

spw_status call_row_shape(const call *self, const clause *clause, const uint64_t range[3],
                          row_shape *row) {
    row->layers = row->elements = 1;
    for (size_t b = 0; b < clause->plain_count; b++) {
        int64_t length;
        bool is_outer = b < clause->outer_count;
        const step *first = clause->plain[b].steps;
        expression_inputs inputs = {.values = self->values};
        if (first->operation == PUSH_ITEM)
            inputs.item = (int64_t)range[first->operand];
        if (!expression_evaluate(&clause->plain[b], inputs, &length, NULL) || length < 0)
            return fail(SPW_ERROR_ARGUMENT,
                        "bracket %zu of %s is negative, divides by zero or overflows; check the "
                        "arguments that it uses",
                        b + 2 - is_outer, clause->text);
        row->lengths[b] = (uint64_t)length;
        uint64_t *product = is_outer ? &row->layers : &row->elements;
        *product = multiply_or_max(*product, row->lengths[b]);
    }
    if (row->layers == 0 || row->elements == 0) {
        row->layers = 1;
        row->elements = 0;
    }
    if (multiply_or_max(multiply_or_max(row->layers, row->elements),
                        call_parameter(self, clause)->element_bytes) > MAX_ARRAY_BYTES)
        return fail(SPW_ERROR_ARGUMENT,
                    "a row of %s is larger than any array; check the arguments that it uses",
                    clause->text);
    return SPW_OK;
}

items items_along(const grid *grid, unsigned dimension) {
    const uint64_t *global = grid->global, size = grid->local[dimension];
    return (items){global[dimension],
                   grid->groups[dimension] * size,
                   size,
                   dimension,
                   {global[0], global[1], global[2]}};
}

static int64_t at_item(const bound *self, items items, uint64_t item) {
    return bound_at(self, item, item / items.group_size);
}

/* Only the ends are compared here, and bound_check then proves the direction. A frame moves
 * forwards, so with an extent no range may fall. */
static bool seems_to_fall(const rule *self, const call *call, items items) {
    const bound *low = &self->low, *high = &self->high;
    uint64_t last = items.padded - 1;
    return !call->access->has_extent && (self->inferred || (low->linear && high->linear)) &&
           (at_item(low, items, last) < at_item(low, items, 0) ||
            at_item(high, items, last) < at_item(high, items, 0));
}

spw_status rule_init(rule *self, const call *call, const clause *clause, items items) {
    row_shape row;
    spw_status status = call_row_shape(call, clause, items.range, &row);
    if (status)
        return status;
    *self = (rule){bound_make(&clause->low, call->values, call->tables),
                   bound_make(&clause->high, call->values, call->tables),
                   row.layers,
                   row.elements * call_parameter(call, clause)->element_bytes,
                   access_writes(clause->mode),
                   clause,
                   .inferred = clause->evidence == EVIDENCE_INFERRED};
    self->low.falls = self->high.falls = seems_to_fall(self, call, items);
    status = bound_check(&self->low, items.padded, items.group_size);
    if (!status)
        status = bound_check(&self->high, items.padded, items.group_size);
    return status ? fail(status, "a bound of %s %s", clause->text, current_message()) : SPW_OK;
}

uint64_t rule_rows(const rule *self, items items) {
    int64_t last = at_item(&self->high, items, rule_falls(self) ? 0 : items.real - 1);
    return last < 0 ? 0 : (uint64_t)last + 1;
}

/* The row of the last work-item without its halo: the row that it would have if the first
 * work-item's were 0. A bound that is looked up in a table has no halo, so its whole range must
 * exist. A falling range is furthest on at the first work-item. */
static int64_t last_centre(const rule *self, items items) {
    uint64_t furthest = rule_falls(self) ? 0 : items.real - 1;
    int64_t low = at_item(&self->low, items, furthest);
    int64_t high = at_item(&self->high, items, furthest), centre;
    if (expression_looks_up(self->high.formula, ANY_TABLE))
        return high;
    if (high < low)
        return -1;
    if (rule_is_fixed(self) || rule_falls(self))
        return low + (int64_t)(((uint64_t)high - (uint64_t)low) / 2);
    if (__builtin_sub_overflow(low, at_item(&self->low, items, 0), &centre) || centre > high)
        return high;
    return centre < low ? low : centre;
}

static bool leaves_table(const bound *self, items items, uint64_t item) {
    bool left = false;
    int64_t value;
    expression_inputs inputs = {self->values, (int64_t)item, (int64_t)(item / items.group_size),
                                self->tables, &left};
    return !self->linear && expression_evaluate(self->formula, inputs, &value, NULL) && left;
}

static uint64_t bytes_needed(const rule *self, items items) {
    int64_t centre = last_centre(self, items);
    return centre < 0 ? 0 : multiply_or_max((uint64_t)centre + 1, self->row_bytes);
}

spw_status rule_count_served(const rule *self, const call *call, items items, uint64_t *served) {
    if (leaves_table(&self->low, items, 0) || leaves_table(&self->high, items, items.real - 1))
        return fail(
            SPW_ERROR_ARGUMENT,
            "with %" PRIu64 " work-items, a bound of %s is looked up outside its array; "
            "check %s, which is the number of listed positions, or one less than the number of "
            "row starts. To round it up, give %s",
            items.real, self->clause->text, setting_name(SETTING_GLOBAL),
            setting_name(SETTING_PAD));
    uint64_t has = call->arrays[self->clause->parameter]->bytes, too_many = items.real;
    *served = bytes_needed(self, items) <= has ? items.real : 0;
    /* More items never need fewer bytes, so bisection finds the most items that a short array
     * serves. */
    while (*served + 1 < too_many) {
        items.real = *served + (too_many - *served) / 2;
        if (bytes_needed(self, items) <= has)
            *served = items.real;
        else
            too_many = items.real;
    }
    return SPW_OK;
}

spw_status rule_refuse_length(const rule *self, const call *call, items items, uint64_t served) {
    const clause *clause = self->clause;
    const spw_parameter *parameter = call_parameter(call, clause);
    const access_model *declared = call->access;
    set_message("%s is too short: it has %" PRIu64 " elements, but %s needs %" PRIu64
                " for %" PRIu64 " work-items; bind a longer array, or check %s and the arguments",
                parameter->name, call->arrays[clause->parameter]->bytes / parameter->element_bytes,
                clause->text,
                multiply_or_max((uint64_t)last_centre(self, items) + 1,
                                self->row_bytes / parameter->element_bytes),
                items.real, setting_name(SETTING_GLOBAL));
    /* With an extent, the items past the extent count as padding already. */
    if (!served || declared->has_extent)
        return SPW_ERROR_ARGUMENT;
    return fail(SPW_ERROR_ARGUMENT,
                "%s. If the range is rounded up and the kernel checks its own index, lower %s to "
                "%" PRIu64 " in dimension %u and give %s",
                current_message(), setting_name(SETTING_GLOBAL), served, items.dimension,
                setting_name(SETTING_PAD));
}

static bool has_gap_after(const rule *self, items items, uint64_t item) {
    if (item >= items.real - 1)
        return false;
    bool falls = rule_falls(self);
    int64_t next = at_item(&self->low, items, falls ? item : item + 1);
    int64_t high = at_item(&self->high, items, falls ? item + 1 : item);
    return next > high && next - 1 > high;
}

/* In `overwrite y[2*i0]` the odd elements must keep their values. When in doubt there are gaps. */
bool rule_has_gaps(const rule *self, items items) {
    bool found = false;
    if (!self->low.linear || !self->high.linear) {
        /* Inference has proved what the search could only show for a small launch. */
        if (self->inferred)
            return false;
        found = items.real > MOST_ITEMS_SEARCHED_FOR_GAPS;
        for (uint64_t item = 0; !found && item < items.real; item++)
            found = has_gap_after(self, items, item);
        return found;
    }
    /* With linear bounds the gap is widest at an end of the first or the last groups. An index that
     * wraps below zero counts as past the last work-item. */
    uint64_t size = items.group_size, last = round_down(items.real - 1, size);
    const uint64_t corners[] = {0,        size - 2, size - 1, last - size,
                                last - 2, last - 1, last,     items.real - 2};
    for (size_t i = 0; !found && i < COUNT_OF(corners); i++)
        found = has_gap_after(self, items, corners[i]);
    return found;
}

/* The bytes from the first row to the last, or 0 if the last lies before the first. */
static uint64_t bytes_of_rows(const rule *self, int64_t first, int64_t last) {
    return last < first
               ? 0
               : multiply_or_max(add_or_max((uint64_t)last - (uint64_t)first, 1), self->row_bytes);
}

/* How far the ranges reach outside the array, which a kernel that forgot its guard would touch.
 * Most kernels do have a guard, so the answer is at most a page or the range of one group. */
static uint64_t bytes_outside(const rule *self, items items, uint64_t array_bytes) {
    bool falls = rule_falls(self);
    int64_t lowest = at_item(&self->low, items, falls ? items.padded - 1 : 0);
    int64_t highest = at_item(&self->high, items, falls ? 0 : items.padded - 1);
    uint64_t outside = max_u64(bytes_of_rows(self, lowest, -1),
                               subtract_or_zero(bytes_of_rows(self, 0, highest), array_bytes));
    uint64_t last = items.group_size - 1;
    uint64_t of_group = bytes_of_rows(self, at_item(&self->low, items, falls ? last : 0),
                                      at_item(&self->high, items, falls ? 0 : last));
    return min_u64(outside, max_u64(min_u64(of_group, MOST_PADDING_MARGIN), PAGE_BYTES));
}

/* An inferred range holds every access, so only its part outside the array needs a margin. For a
 * declared range the margin is at least one row. It also covers the part of the last group's range
 * that lies past the array's end, which a kernel that forgot its guard would touch. */
uint64_t rule_margin(const rule *self, items items, uint64_t array_bytes) {
    if (self->inferred)
        return bytes_outside(self, items, array_bytes);
    if (rule_falls(self))
        return max_u64(self->row_bytes, bytes_outside(self, items, array_bytes));
    uint64_t last_group = items.padded - items.group_size;
    int64_t high = at_item(&self->high, items, items.padded - 1);
    int64_t before = last_group ? at_item(&self->high, items, last_group - 1) : -1;
    if (high < 0 || high <= before)
        return self->row_bytes;
    uint64_t share = multiply_or_max((uint64_t)high - (uint64_t)before, self->row_bytes);
    uint64_t beyond =
        subtract_or_zero(multiply_or_max((uint64_t)high + 1, self->row_bytes), array_bytes);
    return max_u64(self->row_bytes, min_u64(min_u64(share, beyond), MOST_PADDING_MARGIN));
}

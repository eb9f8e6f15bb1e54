#include "inference/brackets.h"

#include <inttypes.h>

static brackets in_rows_of(const fit *fitted, int64_t row_bytes) {
    wide divisor = (wide)fitted->divisor * row_bytes, common = wide_gcd(fitted->slope, divisor);
    return (brackets){.step = (int64_t)(fitted->slope / common),
                      .low = (int64_t)wide_divide(fitted->low, common),
                      .high = (int64_t)wide_divide(fitted->high, common),
                      .divisor = (int64_t)(divisor / common),
                      .by_group = true,
                      .row_bytes = row_bytes};
}

/* A group's range is that of its first work-item and its last together. */
static brackets by_item(brackets self, int64_t group_size) {
    if (group_size > 1 && (self.divisor > 1 || self.step % group_size))
        return self;
    brackets shared = self;
    shared.by_group = false;
    shared.step /= group_size;
    *(shared.step < 0 ? &shared.low : &shared.high) -= shared.step * (group_size - 1);
    return shared.low <= shared.high ? shared : self;
}

brackets brackets_of(const fit *fitted, const grid *grid, size_t element_bytes, int64_t line_bytes,
                     bool writes) {
    const int64_t element = (int64_t)element_bytes, size = (int64_t)grid->local[grid->cut];
    const int64_t row_bytes = (int64_t)wide_abs(fitted->slope) / size;
    const brackets elements = by_item(in_rows_of(fitted, element), size);
    if (fitted->divisor > 1 || fitted->slope % size || row_bytes <= element || row_bytes % element)
        return elements;
    brackets rows = in_rows_of(fitted, row_bytes);
    wide count = (wide)rows.high - rows.low + 1;
    if (count * row_bytes > 2 * fit_width(fitted) ||
        (writes && count > size && count * row_bytes > fit_width(fitted)))
        return elements;
    rows = by_item(rows, size);
    if (!line_bytes)
        line_bytes = (int64_t)min_u64(multiply_or_max(grid->global[0], element_bytes), INT64_MAX);
    if (grid->cut == 2 && line_bytes > 0 && line_bytes % element == 0 &&
        row_bytes % line_bytes == 0)
        rows.lengths[rows.length_count++] = row_bytes / line_bytes;
    rows.lengths[rows.length_count] = (rows.length_count ? line_bytes : row_bytes) / element;
    rows.length_count++;
    return rows;
}

bool brackets_hold(const brackets *self, const brackets *inner) {
    return self->step == inner->step && self->divisor == inner->divisor &&
           self->by_group == inner->by_group && self->row_bytes == inner->row_bytes &&
           self->low <= inner->low && self->high >= inner->high;
}

static wide row_at(const brackets *self, const grid *grid, int64_t offset, bool is_last) {
    uint64_t count = self->by_group ? grid->groups[grid->cut] : grid->global[grid->cut];
    return wide_divide((wide)self->step * (is_last ? count - 1 : 0) + offset, self->divisor);
}

wide brackets_lowest(const brackets *self, const grid *grid) {
    return row_at(self, grid, self->low, self->step < 0) * self->row_bytes;
}

wide brackets_highest(const brackets *self, const grid *grid) {
    return (row_at(self, grid, self->high, self->step > 0) + 1) * self->row_bytes - 1;
}

/* ---- As a clause */

static bool add_step(expression *self, operation operation, int64_t operand) {
    return APPEND(self->steps, self->count, self->capacity, (step){operation, operand});
}

static bool apply(expression *self, operation operation, int64_t number) {
    return add_step(self, PUSH_NUMBER, number) && add_step(self, operation, 0);
}

static bool make_bound(const brackets *self, int64_t offset, expression *result) {
    if (!self->step)
        return add_step(result, PUSH_NUMBER, offset);
    return add_step(result, self->by_group ? PUSH_GROUP : PUSH_ITEM, 0) &&
           apply(result, MULTIPLY, self->step) && apply(result, ADD, offset) &&
           (self->divisor == 1 || apply(result, DIVIDE, self->divisor));
}

static void print_bound(const brackets *self, int64_t offset, unsigned cut, text *out) {
    bool has_brackets = self->divisor > 1 && (offset || self->step < 0);
    text_printf(out, "%s", has_brackets ? "(" : "");
    if (self->step <= 0)
        text_printf(out, "%" PRId64 "%s", offset, self->step ? "-" : "");
    if (wide_abs(self->step) > 1)
        text_printf(out, "%" PRId64 "*", (int64_t)wide_abs(self->step));
    if (self->step)
        text_printf(out, "%c%u", self->by_group ? 'g' : 'i', cut);
    if (self->step > 0 && offset)
        text_printf(out, "%+" PRId64, offset);
    if (self->divisor > 1)
        text_printf(out, "%s/%" PRId64, has_brackets ? ")" : "", self->divisor);
}

spw_status brackets_write(const brackets *self, const char *name, unsigned cut, clause *result) {
    text spelt = {0};
    text_printf(&spelt, "%s[", name);
    print_bound(self, self->low, cut, &spelt);
    if (self->high != self->low) {
        text_printf(&spelt, " ... ");
        print_bound(self, self->high, cut, &spelt);
    }
    text_printf(&spelt, "]");
    bool has_memory =
        make_bound(self, self->low, &result->low) && make_bound(self, self->high, &result->high);
    for (size_t i = 0; has_memory && i < self->length_count; i++) {
        text_printf(&spelt, "[%" PRId64 "]", self->lengths[i]);
        has_memory = add_step(&result->plain[result->plain_count++], PUSH_NUMBER, self->lengths[i]);
    }
    result->text = spelt.bytes;
    return has_memory ? text_status(&spelt) : fail_no_memory();
}

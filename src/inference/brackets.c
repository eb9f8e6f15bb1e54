#include "inference/brackets.h"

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

/* The steps of a bound that moves: see make_bound. */
enum {
    STEP_AT = 1,
    OFFSET_AT = 3,
    DIVISOR_AT = 5
};

static int64_t operand_at(const expression *self, size_t index, int64_t otherwise) {
    return index < self->count ? self->steps[index].operand : otherwise;
}

static int64_t offset_in(const expression *bound) {
    return operand_at(bound, bound->count > 1 ? OFFSET_AT : 0, 0);
}

static bool is_bound(const brackets *self, int64_t offset, const expression *bound) {
    expression made = {0};
    bool is_same = make_bound(self, offset, &made) && expressions_equal(&made, bound);
    expression_free(&made);
    return is_same;
}

bool brackets_read(const clause *written, brackets *result) {
    const size_t outer = written->outer_count;
    if ((written->whole && !written->panel) || outer > (written->panel == PANEL_COLUMNS) ||
        written->plain_count - outer > COUNT_OF(result->lengths))
        return false;
    *result = (brackets){.step = operand_at(&written->low, STEP_AT, 0),
                         .low = offset_in(&written->low),
                         .high = offset_in(&written->high),
                         .divisor = operand_at(&written->low, DIVISOR_AT, 1),
                         .by_group = expression_has_step(&written->low, (step){PUSH_GROUP, 0}),
                         .length_count = written->plain_count - outer};
    for (size_t i = 0; i < written->plain_count; i++) {
        if (written->plain[i].count != 1 || written->plain[i].steps->operation != PUSH_NUMBER)
            return false;
        *(i < outer ? &result->layers : &result->lengths[i - outer]) =
            written->plain[i].steps->operand;
    }
    return is_bound(result, result->low, &written->low) &&
           is_bound(result, result->high, &written->high);
}

bool brackets_flatten(brackets *self, int64_t group_size) {
    if (!self->step || self->divisor > 1)
        return true;
    const int64_t items = self->by_group ? 1 : group_size;
    wide row = 1, step, low = self->low, end = (wide)self->high + 1;
    *(self->step < 0 ? &low : &end) += (wide)self->step * (items - 1);
    for (size_t i = 0; i < self->length_count; i++)
        row *= self->lengths[i];
    if (!wide_multiply((wide)self->step * items, row, &step) || !wide_multiply(low, row, &low) ||
        !wide_multiply(end, row, &end) || !fits_i64(step) || !fits_i64(low) || !fits_i64(end))
        return false;
    row = low % step || end % step ? 1 : wide_abs(step);
    *self = (brackets){.step = (int64_t)(step / row),
                       .low = (int64_t)(low / row),
                       .high = (int64_t)(end / row - 1),
                       .divisor = 1,
                       .by_group = group_size > 1,
                       .lengths = {row > 1 ? (int64_t)row : 0},
                       .length_count = row > 1,
                       .layers = self->layers};
    return true;
}

int64_t *brackets_number(brackets *self, bracket_number which) {
    int64_t *const numbers[] = {&self->step,   &self->low,        &self->high,      &self->divisor,
                                &self->layers, &self->lengths[0], &self->lengths[1]};
    return numbers[which];
}

static void print_bound(const brackets *self, const polynomial *numbers, bracket_number end,
                        const parameter *parameters, unsigned cut, text *out) {
    const polynomial *offset = &numbers[end], *signed_step = &numbers[BRACKET_STEP];
    const polynomial step = self->step < 0 ? polynomial_negated(signed_step) : *signed_step;
    bool divides = !polynomial_is(&numbers[BRACKET_DIVISOR], 1);
    bool has_brackets = divides && (!polynomial_is(offset, 0) || self->step < 0);
    text_printf(out, "%s", has_brackets ? "(" : "");
    if (self->step <= 0)
        polynomial_print(offset, POLYNOMIAL_ALONE, parameters, out);
    text_printf(out, "%s", self->step < 0 ? "-" : "");
    if (self->step && !polynomial_is(&step, 1)) {
        polynomial_print(&step, POLYNOMIAL_FACTOR, parameters, out);
        text_printf(out, "*");
    }
    if (self->step)
        text_printf(out, "%c%u", self->by_group ? 'g' : 'i', cut);
    if (self->step > 0)
        polynomial_print(offset, POLYNOMIAL_SUMMAND, parameters, out);
    if (divides) {
        text_printf(out, "%s/", has_brackets ? ")" : "");
        polynomial_print(&numbers[BRACKET_DIVISOR], POLYNOMIAL_DIVISOR, parameters, out);
    }
}

void brackets_print(const brackets *self, const polynomial numbers[BRACKET_NUMBERS],
                    const parameter *parameters, unsigned cut, text *out) {
    text_printf(out, "[");
    if (self->layers) {
        polynomial_print(&numbers[BRACKET_LAYERS], POLYNOMIAL_ALONE, parameters, out);
        text_printf(out, "][");
    }
    print_bound(self, numbers, BRACKET_LOW, parameters, cut, out);
    if (self->high != self->low) {
        text_printf(out, " ... ");
        print_bound(self, numbers, BRACKET_HIGH, parameters, cut, out);
    }
    for (size_t i = 0; i < self->length_count; i++) {
        text_printf(out, "][");
        polynomial_print(&numbers[BRACKET_LENGTH + i], POLYNOMIAL_ALONE, parameters, out);
    }
    text_printf(out, "]");
}

spw_status brackets_write(const brackets *self, const char *name, unsigned cut, clause *result) {
    brackets copy = *self;
    polynomial numbers[BRACKET_NUMBERS];
    for (bracket_number i = 0; i < BRACKET_NUMBERS; i++)
        numbers[i] = (polynomial){.constant = *brackets_number(&copy, i)};
    text spelt = {0};
    text_printf(&spelt, "%s", name);
    brackets_print(self, numbers, NULL, cut, &spelt);
    bool has_memory =
        make_bound(self, self->low, &result->low) && make_bound(self, self->high, &result->high);
    result->outer_count = self->layers != 0;
    if (has_memory && self->layers)
        has_memory = add_step(&result->plain[result->plain_count++], PUSH_NUMBER, self->layers);
    for (size_t i = 0; has_memory && i < self->length_count; i++)
        has_memory = add_step(&result->plain[result->plain_count++], PUSH_NUMBER, self->lengths[i]);
    result->text = spelt.bytes;
    return has_memory ? text_status(&spelt) : fail_no_memory();
}

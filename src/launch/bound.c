/* Plans rely on bounds that move one way only. That is proved here by interval arithmetic, without
 * visiting every work-item. */
#include "launch/bound.h"

#include <inttypes.h>

#include "base/sizes.h"

enum {
    /* A stretch of fewer work-items than this is checked item by item. */
    SHORT_STRETCH = 16,
    MOST_STRETCHES = 1 << 16
};

/* ---- Finding the linear form */

/* Returns false if the result is not linear. */
static bool combine_terms(operation operation, bound *left, const bound *right) {
    if (operation == ADD || operation == SUBTRACT) {
        uint64_t sign = operation == ADD ? 1 : UINT64_MAX;
        left->constant += sign * right->constant;
        left->per_item += sign * right->per_item;
        left->per_group += sign * right->per_group;
        return true;
    }
    if (operation == DIVIDE) {
        int64_t quotient;
        if (!bound_is_constant(left) || !bound_is_constant(right) ||
            !operation_apply(DIVIDE, (int64_t)left->constant, (int64_t)right->constant, &quotient))
            return false;
        left->constant = (uint64_t)quotient;
        return true;
    }
    if (!bound_is_constant(left) && !bound_is_constant(right))
        return false;
    left->per_item = left->per_item * right->constant + right->per_item * left->constant;
    left->per_group = left->per_group * right->constant + right->per_group * left->constant;
    left->constant *= right->constant;
    return true;
}

bound bound_make(const expression *formula, const int64_t *values, const table *tables) {
    bound pending[MOST_PENDING_OPERANDS], general = {formula, values, tables, .linear = false};
    const expression_inputs at_zero = {.values = values};
    size_t count = 0;
    if (tables && formula->count == 2 && formula->steps[0].operation == PUSH_ITEM &&
        formula->steps[1].operation == LOOK_UP)
        general.listed = &tables[formula->steps[1].operand];
    for (const step *at = formula->steps; at < formula->steps + formula->count; at++) {
        if (at->operation < ADD)
            pending[count++] = (bound){formula,
                                       values,
                                       tables,
                                       .linear = true,
                                       .constant = (uint64_t)step_value(at, &at_zero),
                                       .per_item = at->operation == PUSH_ITEM,
                                       .per_group = at->operation == PUSH_GROUP};
        else if (at->operation == LOOK_UP || count < 2 ||
                 !combine_terms(at->operation, &pending[count - 2], &pending[count - 1]))
            return general;
        else
            count--;
    }
    return count == 1 ? pending[0] : general;
}

/* ---- Proving that a bound keeps its direction */

typedef struct interval {
    int64_t least, most;
} interval;

/* The values that a term can take over a stretch of work-items, and by how much it can rise from
 * one work-item to the next. */
typedef struct term_estimate {
    interval value, rise;
} term_estimate;

/* Every operator has its extremes in the corners, as long as no divisor is zero. */
static bool apply_to_intervals(operation operation, interval a, interval b, interval *result) {
    if (operation == DIVIDE && b.least <= 0 && b.most >= 0)
        return false;
    *result = (interval){INT64_MAX, INT64_MIN};
    for (int corner = 0; corner < 4; corner++) {
        int64_t value;
        if (!operation_apply(operation, corner & 1 ? a.least : a.most,
                             corner & 2 ? b.least : b.most, &value))
            return false;
        result->least = min_i64(result->least, value);
        result->most = max_i64(result->most, value);
    }
    return true;
}

/* With a divisor that does not change, the quotient's rise lies between the floor and the ceiling
 * of the dividend's rise divided by it. */
static bool rise_of_quotient(interval rise, interval divisor, interval *result) {
    interval negated, ceilings;
    return divisor.least == divisor.most && apply_to_intervals(DIVIDE, rise, divisor, result) &&
           apply_to_intervals(SUBTRACT, (interval){0, 0}, rise, &negated) &&
           apply_to_intervals(DIVIDE, negated, divisor, &ceilings) &&
           operation_apply(SUBTRACT, 0, ceilings.least, &result->most);
}

static bool combine_estimates(operation operation, term_estimate *left, term_estimate right) {
    term_estimate old = *left;
    if (!apply_to_intervals(operation, old.value, right.value, &left->value))
        return false;
    if (left->value.least == left->value.most) {
        left->rise = (interval){0, 0};
        return true;
    }
    if (operation == ADD || operation == SUBTRACT)
        return apply_to_intervals(operation, old.rise, right.rise, &left->rise);
    if (operation == DIVIDE)
        return rise_of_quotient(old.rise, right.value, &left->rise);
    interval first, second;
    return apply_to_intervals(MULTIPLY, old.value, right.rise, &first) &&
           apply_to_intervals(MULTIPLY, right.value, old.rise, &second) &&
           apply_to_intervals(ADD, first, second, &left->rise);
}

static bool look_up(const table *table, term_estimate *index) {
    interval value = {table_entry(table, index->value.least),
                      table_entry(table, index->value.most)};
    int64_t spread;
    if (!operation_apply(SUBTRACT, value.most, value.least, &spread))
        return false;
    *index = (term_estimate){
        value, {index->rise.least < 0 ? -spread : 0, index->rise.most > 0 ? spread : 0}};
    return true;
}

typedef struct rise_proof {
    const bound *bound;
    int64_t group_size;
    size_t stretches;
} rise_proof;

static expression_inputs inputs_at(const rise_proof *self, int64_t item) {
    return (expression_inputs){self->bound->values, item, item / self->group_size,
                               self->bound->tables, NULL};
}

static term_estimate estimate_push(const rise_proof *self, const step *push, interval items) {
    const expression_inputs first = inputs_at(self, items.least),
                            last = inputs_at(self, items.most);
    interval value = {step_value(push, &first), step_value(push, &last)};
    bool always_rises =
        push->operation == PUSH_ITEM || (push->operation == PUSH_GROUP && self->group_size == 1);
    return (term_estimate){value, {always_rises, value.least != value.most}};
}

static bool is_surely_monotonic(const rise_proof *self, interval items) {
    const expression *formula = self->bound->formula;
    term_estimate pending[MOST_PENDING_OPERANDS];
    size_t count = 0;
    for (const step *at = formula->steps; at < formula->steps + formula->count; at++) {
        if (at->operation < ADD)
            pending[count++] = estimate_push(self, at, items);
        else if (at->operation == LOOK_UP) {
            if (!count || !look_up(&self->bound->tables[at->operand], &pending[count - 1]))
                return false;
        } else if (count < 2 ||
                   !combine_estimates(at->operation, &pending[count - 2], pending[count - 1]))
            return false;
        else
            count--;
    }
    return count == 1 &&
           (self->bound->falls ? pending[0].rise.most <= 0 : pending[0].rise.least >= 0);
}

/* Halves the stretch until the estimates prove it. The halves share a work-item, so the step
 * between them is checked too. */
static spw_status prove(rise_proof *self, interval items) {
    if (items.most > items.least && is_surely_monotonic(self, items))
        return SPW_OK;
    if (items.most - items.least >= SHORT_STRETCH) {
        if (++self->stretches > MOST_STRETCHES)
            return fail(SPW_ERROR_ARGUMENT,
                        "is too involved to show that it moves one way only; write "
                        "it more simply, or declare it with [*]");
        int64_t middle = items.least + (items.most - items.least) / 2;
        spw_status status = prove(self, (interval){items.least, middle});
        return status ? status : prove(self, (interval){middle, items.most});
    }
    bool falls = self->bound->falls;
    int64_t previous = falls ? INT64_MAX : INT64_MIN, value;
    for (int64_t item = items.least; item <= items.most; item++, previous = value) {
        if (!expression_evaluate(self->bound->formula, inputs_at(self, item), &value, NULL))
            return fail(SPW_ERROR_ARGUMENT,
                        "divides by zero or overflows 64 bits at work-item %" PRId64, item);
        if (falls ? value > previous : value < previous)
            return fail(SPW_ERROR_ARGUMENT,
                        "%s from %" PRId64 " to %" PRId64 " at work-item %" PRId64
                        "; bounds must never decrease, unless both are linear and never increase "
                        "and there is no extent, so declare it with [*]",
                        falls ? "rises" : "falls", previous, value, item);
    }
    return SPW_OK;
}

spw_status bound_check(const bound *self, uint64_t items, uint64_t group_size) {
    rise_proof proof = {self, (int64_t)group_size, 0};
    return prove(&proof, (interval){0, (int64_t)items - 1});
}

#include "analysis/shadow.h"

#include <string.h>

typedef struct elimination {
    algebra *algebra;
    constraint_system *system;
    size_t width; /* the system's variables, and the factors of a constraint that count */
    bool is_empty;
} elimination;

static void copy_constraint(const elimination *self, constraint *to, const constraint *from) {
    to->constant = from->constant;
    to->is_equation = from->is_equation;
    memmove(to->factors, from->factors, self->width * sizeof *to->factors);
}

/* Losing a constraint can only add points. */
static void lose_constraint(elimination *self) {
    self->is_empty |= self->system->is_dark;
}

static void narrow_range(elimination *self, size_t variable, const constraint *bound) {
    range *values = &self->system->ranges[variable];
    bool is_lower = bound->factors[variable] > 0;
    wide limit = is_lower ? -bound->constant : bound->constant;
    if (is_lower || bound->is_equation)
        values->low = wide_max(values->low, limit);
    if (!is_lower || bound->is_equation)
        values->high = wide_min(values->high, limit);
    self->is_empty |= values->low > values->high;
}

/* The values that the constraint's sum can take within the variables' ranges. */
static range sum_range(const elimination *self, const constraint *each) {
    range sum = {each->constant, each->constant};
    for (size_t v = 0; v < self->width; v++) {
        wide at_low, at_high;
        if (!each->factors[v])
            continue;
        if (!wide_multiply(each->factors[v], self->system->ranges[v].low, &at_low) ||
            !wide_multiply(each->factors[v], self->system->ranges[v].high, &at_high))
            return (range){-UNBOUNDED, UNBOUNDED};
        sum.low += wide_min(at_low, at_high);
        sum.high += wide_max(at_low, at_high);
    }
    return sum;
}

/* Divides by the factors' common divisor, which over the integers tightens an inequality. Returns
 * the number of variables that occur, and the last of them. */
static size_t normalise(elimination *self, constraint *each, size_t *last) {
    size_t count = 0;
    wide divisor = 0;
    for (size_t v = 0; v < self->width; v++) {
        if (!each->factors[v])
            continue;
        count++;
        *last = v;
        divisor = wide_gcd(each->factors[v], divisor);
    }
    if (divisor <= 1)
        return count;
    for (size_t v = 0; v < self->width; v++)
        each->factors[v] /= (int64_t)divisor;
    wide constant = wide_divide(each->constant, divisor);
    self->is_empty |= each->is_equation && constant * divisor != each->constant;
    each->constant = constant;
    return count;
}

static void add(elimination *self, constraint *added) {
    constraint_system *system = self->system;
    size_t variable = 0;
    algebra_spend(self->algebra, 4 * self->width + system->count);
    if (normalise(self, added, &variable) == 1) {
        narrow_range(self, variable, added);
        return;
    }
    range sum = sum_range(self, added);
    self->is_empty |= sum.high < 0 || (added->is_equation && sum.low > 0);
    if (self->is_empty || (sum.low >= 0 && (!added->is_equation || sum.high == 0)))
        return;
    for (constraint *each = system->constraints;
         !added->is_equation && each < system->constraints + system->count; each++) {
        if (each->is_equation ||
            memcmp(each->factors, added->factors, self->width * sizeof *each->factors) != 0)
            continue;
        each->constant = wide_min(each->constant, added->constant);
        return;
    }
    if (system->count < MOST_CONSTRAINTS)
        copy_constraint(self, &system->constraints[system->count++], added);
    else
        lose_constraint(self);
}

/* Adds the combination of `a` and `b` in which the variable cancels. Unless `b` is an equation,
 * the variable's factors in the two must have opposite signs. */
static void add_combination(elimination *self, size_t variable, const constraint *a,
                            const constraint *b) {
    wide in_a = a->factors[variable], in_b = b->factors[variable];
    wide of_a = wide_abs(in_b), of_b = in_b > 0 ? -in_a : in_a;
    wide sums[MOST_VARIABLES], divisor = 0, first, second, slack = 0;
    /* An integer lies between the two bounds for sure only if they are this far apart. */
    bool fits = !self->system->is_dark || b->is_equation ||
                wide_multiply(wide_abs(in_a) - 1, wide_abs(in_b) - 1, &slack);
    if (!fits || !wide_multiply(of_a, a->constant, &first) ||
        !wide_multiply(of_b, b->constant, &second)) {
        lose_constraint(self);
        return;
    }
    for (size_t v = 0; v < self->width; v++) {
        sums[v] = of_a * a->factors[v] + of_b * b->factors[v];
        fits &= fits_i64(sums[v]);
    }
    for (size_t v = 0; !fits && !a->is_equation && v < self->width; v++)
        divisor = wide_gcd(divisor, sums[v]);
    constraint sum;
    sum.is_equation = a->is_equation;
    sum.constant = first + second - slack;
    if (divisor > 1)
        sum.constant = wide_divide(sum.constant, divisor);
    for (size_t v = 0; v < self->width; v++) {
        wide factor = divisor > 1 ? sums[v] / divisor : sums[v];
        if (!fits_i64(factor)) {
            lose_constraint(self);
            return;
        }
        sum.factors[v] = (int64_t)factor;
    }
    add(self, &sum);
}

/* Moves the constraints that mention the variable, and its range, out of the system. */
static size_t take_bounds(elimination *self, size_t variable, constraint *taken) {
    constraint_system *system = self->system;
    size_t count = 0, left = 0;
    for (size_t i = 0; i < system->count; i++) {
        const constraint *each = &system->constraints[i];
        copy_constraint(
            self, each->factors[variable] ? &taken[count++] : &system->constraints[left++], each);
    }
    system->count = left;
    for (int sign = 1; sign >= -1; sign -= 2) {
        constraint *end = &taken[count++];
        memset(end->factors, 0, self->width * sizeof *end->factors);
        end->is_equation = false;
        end->factors[variable] = sign;
        end->constant = sign > 0 ? -system->ranges[variable].low : system->ranges[variable].high;
    }
    return count;
}

static void eliminate(elimination *self, size_t variable) {
    constraint bounds[MOST_CONSTRAINTS + 2];
    size_t count = take_bounds(self, variable, bounds);
    const constraint *equation = NULL;
    for (const constraint *each = bounds; each < bounds + count; each++)
        if (each->is_equation && (!equation || wide_abs(each->factors[variable]) <
                                                   wide_abs(equation->factors[variable])))
            equation = each;
    /* Solving for a variable with another factor forgets that the rest is a multiple of it. */
    if (equation && wide_abs(equation->factors[variable]) != 1)
        lose_constraint(self);
    for (const constraint *a = bounds; !self->is_empty && a < bounds + count; a++) {
        if (equation && a != equation)
            add_combination(self, variable, a, equation);
        for (const constraint *b = bounds; !equation && b < bounds + count; b++)
            if (a->factors[variable] > 0 && b->factors[variable] < 0)
                add_combination(self, variable, a, b);
    }
}

/* A variable that an equation gives outright goes first. Then come those with the smallest factors,
 * whose elimination loses least. Returns `width` if only kept variables occur. */
static size_t choose_variable(const elimination *self, size_t kept) {
    const constraint_system *system = self->system;
    size_t best = self->width;
    wide least_cost = UNBOUNDED;
    for (size_t v = kept; v < self->width; v++) {
        wide largest = 0, lower = 1, upper = 1;
        bool is_given = system->ranges[v].low == system->ranges[v].high;
        for (size_t i = 0; i < system->count; i++) {
            int64_t factor = system->constraints[i].factors[v];
            largest = wide_max(largest, wide_abs(factor));
            lower += factor > 0;
            upper += factor < 0;
            is_given |= system->constraints[i].is_equation && wide_abs(factor) == 1;
        }
        wide cost = (is_given ? 0 : largest * MOST_CONSTRAINTS * MOST_CONSTRAINTS) + lower * upper;
        if (largest && cost <= least_cost) {
            best = v;
            least_cost = cost;
        }
    }
    return best;
}

/* Puts the value of a variable that has only one into all constraints. */
static void fix_variable(elimination *self, size_t variable) {
    constraint_system *system = self->system;
    constraint *value = &system->constraints[system->count];
    if (system->ranges[variable].low != system->ranges[variable].high ||
        system->count == MOST_CONSTRAINTS)
        return;
    *value = (constraint){-system->ranges[variable].low, .is_equation = true};
    value->factors[variable] = 1;
    system->count++;
}

bool shadow_cast(algebra *algebra, const constraint_system *system, size_t kept,
                 constraint_system *shadow) {
    elimination self = {.algebra = algebra, .system = shadow, .width = system->variable_count};
    shadow->is_dark = system->is_dark;
    shadow->count = 0;
    shadow->variable_count = kept;
    memcpy(shadow->ranges, system->ranges, self.width * sizeof *shadow->ranges);
    for (size_t i = 0; !self.is_empty && i < system->count; i++) {
        constraint each;
        copy_constraint(&self, &each, &system->constraints[i]);
        add(&self, &each);
    }
    while (!self.is_empty && algebra_spend(algebra, self.width * (shadow->count + 4))) {
        size_t variable = choose_variable(&self, kept);
        if (variable == self.width)
            return true;
        fix_variable(&self, variable);
        eliminate(&self, variable);
    }
    return false;
}

#include "inference/polynomial.h"

#include <inttypes.h>

#include "analysis/linear.h"

enum {
    MOST_NUMERATOR = 1 << 24,
    MOST_DENOMINATOR = 1 << 10
};

static wide clipped(wide value) {
    return wide_max(wide_min(value, INT64_MAX), -INT64_MAX);
}

static wide term_at(const monomial *self, bool rounds_up, const int64_t *values) {
    wide size = wide_abs(self->numerator);
    for (size_t i = 0; i < self->factor_count; i++)
        size = clipped(size * values[self->factors[i]]);
    size = wide_divide(size + (rounds_up ? self->denominator - 1 : 0), self->denominator);
    return self->numerator < 0 ? -size : size;
}

int64_t polynomial_at(const polynomial *self, const int64_t *values) {
    wide sum = self->constant;
    for (size_t i = 0; i < self->count; i++)
        sum += term_at(&self->terms[i], self->rounds_up, values);
    return (int64_t)clipped(sum);
}

bool polynomial_has_fraction(const polynomial *self) {
    for (size_t i = 0; i < self->count; i++)
        if (self->terms[i].denominator > 1)
            return true;
    return false;
}

bool polynomial_is_negative(const polynomial *self) {
    for (size_t i = 0; i < self->count; i++)
        if (self->terms[i].numerator > 0)
            return false;
    return self->count || self->constant < 0;
}

polynomial polynomial_negated(const polynomial *self) {
    polynomial result = *self;
    result.constant = -result.constant;
    for (size_t i = 0; i < result.count; i++)
        result.terms[i].numerator = -result.terms[i].numerator;
    return result;
}

/* ---- Printing */

static void print_size(const monomial *self, bool rounds_up, const parameter *parameters,
                       text *out) {
    bool has_bias = rounds_up && self->denominator > 1;
    text_printf(out, "%s", has_bias ? "(" : "");
    if (wide_abs(self->numerator) != 1)
        text_printf(out, "%" PRId64 "*", (int64_t)wide_abs(self->numerator));
    for (size_t i = 0; i < self->factor_count; i++)
        text_printf(out, "%s%s", i ? "*" : "", parameters[self->factors[i]].info.name);
    if (has_bias)
        text_printf(out, "+%" PRId64 ")", self->denominator - 1);
    if (self->denominator > 1)
        text_printf(out, "/%" PRId64, self->denominator);
}

static bool needs_brackets(const polynomial *self, polynomial_place place) {
    if (place < POLYNOMIAL_FACTOR || !self->count)
        return false;
    const monomial *first = self->terms;
    return self->count > 1 || self->constant || first->denominator > 1 ||
           (place == POLYNOMIAL_DIVISOR && (first->factor_count > 1 || first->numerator != 1));
}

/* Division rounds down, so a leading `-n/2` would differ from the negative of `n/2`. The constant
 * therefore leads where no term is positive. */
void polynomial_print(const polynomial *self, polynomial_place place, const parameter *parameters,
                      text *out) {
    bool has_brackets = needs_brackets(self, place), follows = place == POLYNOMIAL_SUMMAND;
    bool constant_leads = !follows && (!self->count || polynomial_is_negative(self));
    text_printf(out, "%s", has_brackets ? "(" : "");
    if (constant_leads)
        text_printf(out, "%" PRId64, self->constant);
    follows |= constant_leads;
    for (int sign = 1; sign >= -1; sign -= 2)
        for (const monomial *each = self->terms; each < self->terms + self->count; each++) {
            if (each->numerator * sign < 0)
                continue;
            text_printf(out, "%s", sign < 0 ? "-" : follows ? "+" : "");
            print_size(each, self->rounds_up, parameters, out);
            follows = true;
        }
    if (!constant_leads && self->constant)
        text_printf(out, "%+" PRId64, self->constant);
    text_printf(out, "%s", has_brackets ? ")" : "");
}

/* ---- Fitting, by finite differences. The mixed difference in a term's factors is zero for all
 * other terms of that degree or less, so the terms are found from the highest degree down. */

static bool find_difference(const measured_number *number, const polynomial *known,
                            const monomial *term, wide *result) {
    *result = 0;
    for (unsigned chosen = 0; chosen < 1U << term->factor_count; chosen++) {
        int64_t values[MAX_ARGUMENTS], measured;
        memcpy(values, number->values, number->parameter_count * sizeof *values);
        int sign = 1;
        for (size_t i = 0; i < term->factor_count; i++) {
            if (chosen >> i & 1)
                values[term->factors[i]] += number->steps[term->factors[i]];
            else
                sign = -sign;
        }
        if (!number->measure(number->user, values, &measured))
            return false;
        *result += sign * ((wide)measured - polynomial_at(known, values));
    }
    return true;
}

static bool add_term(const measured_number *number, monomial term, polynomial *self) {
    wide difference, scale = 1, repeats = 1;
    if (!find_difference(number, self, &term, &difference))
        return false;
    if (!difference)
        return true;
    for (size_t i = 0; i < term.factor_count; i++) {
        repeats = i && term.factors[i] == term.factors[i - 1] ? repeats + 1 : 1;
        scale *= repeats * number->steps[term.factors[i]];
    }
    wide common = wide_gcd(difference, scale);
    if (wide_abs(difference / common) > MOST_NUMERATOR || scale / common > MOST_DENOMINATOR ||
        self->count == MOST_MONOMIALS)
        return false;
    term.numerator = (int64_t)(difference / common);
    term.denominator = (int64_t)(scale / common);
    self->terms[self->count++] = term;
    return true;
}

/* Tries each term of this degree that starts like `term`, and goes on from the argument `first`. */
static bool add_terms(const measured_number *number, size_t degree, monomial term, size_t first,
                      polynomial *self) {
    if (term.factor_count == degree)
        return add_term(number, term, self);
    term.factor_count++;
    for (size_t i = first; i < number->argument_count; i++) {
        term.factors[term.factor_count - 1] = number->arguments[i];
        if (!add_terms(number, degree, term, i, self))
            return false;
    }
    return true;
}

bool polynomial_fit(const measured_number *number, polynomial *result) {
    *result = (polynomial){0};
    for (size_t degree = MOST_FACTORS; degree > 0; degree--)
        if (!add_terms(number, degree, (monomial){0}, 0, result))
            return false;
    wide rest;
    if (!find_difference(number, result, &(monomial){0}, &rest))
        return false;
    result->constant = (int64_t)clipped(rest);
    return true;
}

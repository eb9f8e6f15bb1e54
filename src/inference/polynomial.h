/* Small polynomials in a kernel's integer arguments, such as `w*h`, `n-1` or `(w+1)/2`. */
#ifndef SPW_INFERENCE_POLYNOMIAL_H
#define SPW_INFERENCE_POLYNOMIAL_H

#include "access/description.h"
#include "analysis/analysis.h"

enum {
    MOST_FACTORS = 3,
    MOST_MONOMIALS = 6
};

/* `numerator * factors / denominator`, where each factor is the index of a parameter. */
typedef struct monomial {
    int64_t numerator, denominator;
    size_t factors[MOST_FACTORS];
    size_t factor_count;
} monomial;

typedef struct polynomial {
    int64_t constant;
    monomial terms[MOST_MONOMIALS];
    size_t count;
    bool rounds_up; /* each term's size is otherwise rounded down */
} polynomial;

/* `values` is by parameter. The result is clipped to 64 bits. */
int64_t polynomial_at(const polynomial *self, const int64_t *values);

static inline bool polynomial_is(const polynomial *self, int64_t number) {
    return !self->count && self->constant == number;
}

bool polynomial_has_fraction(const polynomial *self);
/* Whether every term is negative, or the constant is if there are no terms. */
bool polynomial_is_negative(const polynomial *self);
polynomial polynomial_negated(const polynomial *self);

typedef enum polynomial_place {
    POLYNOMIAL_ALONE,
    POLYNOMIAL_SUMMAND, /* behind another term, so it starts with its sign, or is empty */
    POLYNOMIAL_FACTOR,
    POLYNOMIAL_DIVISOR
} polynomial_place;

/* Appends it in the grammar of declarations. A constant needs no parameters. */
void polynomial_print(const polynomial *self, polynomial_place place, const parameter *parameters,
                      text *out);

/* An integer that depends on a few arguments, and can be measured near some values of these. */
typedef struct measured_number {
    const size_t *arguments; /* indices of parameters */
    size_t argument_count;
    const int64_t *values, *steps; /* by parameter */
    size_t parameter_count;
    /* Returns false if the number has no value there. */
    bool (*measure)(void *user, const int64_t *values, int64_t *result);
    void *user;
} measured_number;

/* Interpolates the number. Returns false if that takes no small coefficients. The result is true
 * only at the points that were measured, so confirm it at another. */
bool polynomial_fit(const measured_number *number, polynomial *result);

#endif

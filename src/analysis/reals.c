/* Floating-point arithmetic on values that are nearly known, as in a radius of `ceil(3 * sigma)`.
 *
 * A float's register holds its bits. Floats of one sign are ordered as their bits are, so a range
 * of bits stands for an interval. Each result is widened a little, since a device may fuse, reorder
 * or approximate the operations. */
#include <math.h>
#include <string.h>

#include "analysis/integers.h"

/* Far more than the error of any operation here, relative to its operands. */
#define TOLERANCE 0x1p-16
/* Between these two, nothing overflows or is flushed to zero. */
#define LEAST_MAGNITUDE 1e-15
#define MOST_MAGNITUDE 1e15

typedef struct real_range {
    double low, high;
} real_range;

static real_range ordered(double a, double b) {
    return (real_range){fmin(a, b), fmax(a, b)};
}

static double magnitude(real_range self) {
    return fmax(fabs(self.low), fabs(self.high));
}

static bool is_ordinary(double value) {
    return value == 0 || (fabs(value) >= LEAST_MAGNITUDE && fabs(value) <= MOST_MAGNITUDE);
}

static double value_of(wide pattern, unsigned bits) {
    const uint64_t all = (uint64_t)pattern;
    const uint32_t half = (uint32_t)all;
    double value;
    float single;
    memcpy(&value, &all, sizeof value);
    memcpy(&single, &half, sizeof single);
    return bits == 32 ? single : value;
}

static wide pattern_of(double value, unsigned bits) {
    const float single = (float)value;
    int64_t all;
    int32_t half;
    memcpy(&all, &value, sizeof all);
    memcpy(&half, &single, sizeof half);
    return bits == 32 ? half : all;
}

static bool read_float(const linear_form *form, unsigned bits, real_range *result) {
    const wide half = (wide)1 << (bits - 1);
    const range patterns = form_range(form);
    if (patterns.low < -half || patterns.high >= 2 * half ||
        wide_divide(patterns.low, half) != wide_divide(patterns.high, half))
        return false;
    const double first = value_of(patterns.low, bits), last = value_of(patterns.high, bits);
    *result = ordered(first, last);
    return is_ordinary(first) && is_ordinary(last);
}

static range integer_range(unsigned bits, bool is_signed) {
    const wide half = (wide)1 << (bits - 1);
    return is_signed ? (range){-half, half - 1} : (range){0, 2 * half - 1};
}

static bool read_integer(const linear_form *form, unsigned bits, bool is_signed,
                         real_range *result) {
    const range values = form_range(form), type = integer_range(bits, is_signed);
    *result = (real_range){(double)values.low, (double)values.high};
    return values.low >= type.low && values.high <= type.high;
}

static real_range product(real_range a, real_range b) {
    const real_range some = ordered(a.low * b.low, a.low * b.high);
    const real_range others = ordered(a.high * b.low, a.high * b.high);
    return (real_range){fmin(some.low, others.low), fmax(some.high, others.high)};
}

/* The exact result. It is not ordinary if there is none. */
static real_range compute(real_operation operation, real_range a, real_range b) {
    const real_range none = {-INFINITY, INFINITY};
    switch (operation) {
    case REAL_ADD:
        return (real_range){a.low + b.low, a.high + b.high};
    case REAL_SUBTRACT:
        return (real_range){a.low - b.high, a.high - b.low};
    case REAL_MULTIPLY:
        return product(a, b);
    case REAL_DIVIDE:
        return b.low > 0 || b.high < 0 ? product(a, ordered(1 / b.low, 1 / b.high)) : none;
    case REAL_MINIMUM:
        return (real_range){fmin(a.low, b.low), fmin(a.high, b.high)};
    case REAL_MAXIMUM:
        return (real_range){fmax(a.low, b.low), fmax(a.high, b.high)};
    case REAL_NEGATE:
        return (real_range){-a.high, -a.low};
    case REAL_ABSOLUTE:
        return ordered(fabs(a.low), fabs(a.high));
    case REAL_ROOT:
        return a.low > 0 ? (real_range){sqrt(a.low), sqrt(a.high)} : none;
    case REAL_ROUND:
    case REAL_TO_INTEGER:
        return (real_range){floor(a.low), ceil(a.high)};
    default:
        return a;
    }
}

const linear_form *real_result(const operation_site *site, const node *each, const linear_form *a,
                               const linear_form *b) {
    const real_operation operation = (real_operation)each->detail;
    const unsigned source_bits = each->inputs[0].bits;
    real_range x, y;
    if (!(operation == REAL_FROM_INTEGER ? read_integer(a, source_bits, each->is_signed, &x)
                                         : read_float(a, source_bits, &x)) ||
        !read_float(b, source_bits, &y))
        return NULL;
    real_range result = compute(operation, x, y);
    const bool is_sum = operation == REAL_ADD || operation == REAL_SUBTRACT;
    const bool is_exact = operation == REAL_ROUND || operation == REAL_TO_INTEGER;
    const double error = TOLERANCE * (is_sum ? magnitude(x) + magnitude(y) : magnitude(result));
    if (!is_exact)
        result = (real_range){result.low - error, result.high + error};
    if (!is_ordinary(result.low) || !is_ordinary(result.high))
        return NULL;
    range values;
    if (operation == REAL_TO_INTEGER) {
        const range type = integer_range(each->bits, each->is_signed);
        values = (range){(wide)result.low, (wide)result.high};
        if (values.low < type.low || values.high > type.high)
            return NULL;
    } else if (result.low > 0 || result.high < 0 || (is_exact && x.low > 0)) {
        const wide first = pattern_of(result.low, each->bits),
                   last = pattern_of(result.high, each->bits);
        values = (range){wide_min(first, last), wide_max(first, last)};
    } else {
        /* A zero may have either sign. */
        return NULL;
    }
    return form_of(site->algebra,
                   atom_create(site->algebra, values, (blame){DOUBT_FLOAT, site->location}));
}

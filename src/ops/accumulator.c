#include "ops/accumulator.h"

#include "base/types.h"

static accumulator for_extreme(spw_reduction reduction, spw_type value) {
    spw_type held = type_bytes(value) < 4 ? SPW_TYPE_INT32 : value;
    if (reduction == SPW_REDUCTION_MIN || reduction == SPW_REDUCTION_MAX)
        return (accumulator){reduction, KEEPS_EXTREME, value, held, value, type_bytes(held)};
    return (accumulator){reduction, KEEPS_EXTREME_AND_INDEX, value, held, SPW_TYPE_INT64, 16};
}

accumulator accumulator_for(spw_reduction reduction, spw_type value, const kernel_target *target) {
    if (reduction != SPW_REDUCTION_SUM && reduction != SPW_REDUCTION_MEAN)
        return for_extreme(reduction, value);
    if (reduction == SPW_REDUCTION_SUM && !type_is_real(value)) {
        spw_type result = type_letter(value) == 'u' ? SPW_TYPE_UINT64 : SPW_TYPE_INT64;
        return (accumulator){reduction, KEEPS_TOTAL, value, SPW_TYPE_UINT64, result, 8};
    }
    if (!target->doubles)
        return (accumulator){reduction,        KEEPS_TOTAL_AND_ERROR, value,
                             SPW_TYPE_FLOAT32, SPW_TYPE_FLOAT64,      8};
    if (type_bytes(value) <= 4)
        return (accumulator){reduction, KEEPS_TOTAL, value, SPW_TYPE_FLOAT64, SPW_TYPE_FLOAT64, 8};
    return (accumulator){reduction,        KEEPS_TOTAL_AND_ERROR, value,
                         SPW_TYPE_FLOAT64, SPW_TYPE_FLOAT64,      16};
}

static const char total[] =
    "typedef held_t state_t;\n"
    "FUNCTION state_t empty(void) { return 0; }\n"
    "FUNCTION state_t merged(state_t a, state_t b) { return a + b; }\n"
    "FUNCTION state_t with_value(state_t a, element_t x, long i) { return a + (held_t)x; }\n"
    "FUNCTION result_t finished(state_t a, long count) {\n"
    "    return IS_MEAN ? (result_t)a / (result_t)count : (result_t)a;\n"
    "}\n";

/* Knuth's two-sum finds each addition's rounding error exactly. `total` stays the plain sum, so
 * infinities and NaN come out of it as they would without compensation. */
static const char total_and_error[] =
    "typedef struct { held_t total, error; } state_t;\n"
    "FUNCTION state_t empty(void) { state_t a = {0, 0}; return a; }\n"
    "FUNCTION state_t plus(state_t a, held_t x) {\n"
    "    const held_t total = a.total + x, taken = total - a.total;\n"
    "    a.error += (a.total - (total - taken)) + (x - taken);\n"
    "    a.total = total;\n"
    "    return a;\n"
    "}\n"
    "FUNCTION state_t merged(state_t a, state_t b) {\n"
    "    a.error += b.error;\n"
    "    return plus(a, b.total);\n"
    "}\n";

static const char with_whole_value[] =
    "FUNCTION state_t with_value(state_t a, element_t x, long i) { return plus(a, (held_t)x); }\n";

/* A float holds each third of an integer exactly. */
static const char with_value_in_thirds[] =
    "FUNCTION state_t with_value(state_t a, element_t x, long i) {\n"
    "    const long low = (long)(x % 0x400000), rest = (long)(x / 0x400000);\n"
    "    a = plus(a, (float)(rest / 0x400000) * 0x1p44f);\n"
    "    a = plus(a, (float)(rest % 0x400000) * 0x1p22f);\n"
    "    return plus(a, (float)low);\n"
    "}\n";

static const char finished_in_double[] =
    "FUNCTION result_t finished(state_t a, long count) {\n"
    "    const double total = isfinite(a.error) ? a.total + a.error : a.total;\n"
    "    return IS_MEAN ? total / (double)count : total;\n"
    "}\n";

/* The result is a float64 on every device, so one without doubles builds its bits from integers:
 * the two floats become a 62-bit significand, which long division shares among the count. */
static const char finished_as_bits[] =
    "FUNCTION result_t finished(state_t a, long count) {\n"
    "    if (isfinite(a.error)) {\n"
    "        const state_t first = {a.total, 0};\n"
    "        a = plus(first, a.error);\n"
    "    }\n"
    "    if (isnan(a.total) || (IS_MEAN && count == 0)) return 0x7ff8ul << 48;\n"
    "    const unsigned long sign = a.total < 0 ? 1ul << 63 : 0;\n"
    "    if (isinf(a.total)) return sign | 0x7ff0ul << 48;\n"
    "    if (a.total == 0) return 0;\n"
    "    const int scale = 60 - ilogb(a.total);\n"
    "    const float error = isfinite(a.error) ? a.error : 0;\n"
    "    const unsigned long sum = abs((long)ldexp(a.total, scale) + (long)ldexp(error, scale));\n"
    "    const unsigned long divisor = IS_MEAN ? count : 1;\n"
    "    unsigned long digits = sum / divisor, rest = sum % divisor;\n"
    "    long exponent = 1023 + 62 - scale;\n"
    "    for (; digits < 1ul << 62; exponent--) {\n"
    "        digits = 2 * digits + (2 * rest >= divisor);\n"
    "        rest = 2 * rest >= divisor ? 2 * rest - divisor : 2 * rest;\n"
    "    }\n"
    "    return sign | (((unsigned long)(exponent - 1) << 52) + ((digits + 512) >> 10));\n"
    "}\n";

/* A NaN beats every number, as in NumPy. */
static const char extreme[] =
    "typedef held_t state_t;\n"
    "FUNCTION state_t empty(void) { return WORST; }\n"
    "FUNCTION state_t merged(state_t a, state_t b) { return b BEATS a || b != b ? b : a; }\n"
    "FUNCTION state_t with_value(state_t a, element_t x, long i) { return merged(a, x); }\n"
    "FUNCTION result_t finished(state_t a, long count) { return (result_t)a; }\n";

static const char extreme_and_index[] =
    "FUNCTION state_t empty(void) { state_t a = {0x7fffffffffffffffl, WORST}; return a; }\n"
    "FUNCTION state_t merged(state_t a, state_t b) {\n"
    "    const int a_nan = a.value != a.value, b_nan = b.value != b.value;\n"
    "    const int tied = (a.value == b.value) | (a_nan & b_nan);\n"
    "    const int beats = (b.value BEATS a.value) | (b_nan & !a_nan);\n"
    "    const int b_wins = beats | (tied & (b.index < a.index));\n"
    "    a.index = b_wins ? b.index : a.index;\n"
    "    a.value = b_wins ? b.value : a.value;\n"
    "    return a;\n"
    "}\n"
    "FUNCTION state_t with_value(state_t a, element_t x, long i) {\n"
    "    state_t b = {i, x};\n"
    "    return merged(a, b);\n"
    "}\n"
    "FUNCTION result_t finished(state_t a, long count) { return a.index; }\n";

static void write_extreme(const accumulator *self, text *out) {
    bool least = self->reduction == SPW_REDUCTION_MIN || self->reduction == SPW_REDUCTION_ARGMIN;
    /* Mesa 22 gets the size of a struct wrong if it ends in padding. */
    if (self->keeps == KEEPS_EXTREME_AND_INDEX)
        text_printf(out, "typedef struct { long index; held_t value%s; } state_t;\n",
                    type_bytes(self->held) < sizeof(int64_t) ? ", padding" : "");
    text_printf(out, "#define BEATS %c\n#define WORST %s\n%s", least ? '<' : '>',
                (least ? type_greatest : type_least)(self->held),
                self->keeps == KEEPS_EXTREME ? extreme : extreme_and_index);
}

static bool lacks_doubles(const accumulator *self) {
    return self->keeps == KEEPS_TOTAL_AND_ERROR && self->held == SPW_TYPE_FLOAT32;
}

static void write_compensated(const accumulator *self, text *out) {
    bool in_thirds = lacks_doubles(self) && !type_is_real(self->value);
    text_printf(out, "%s%s%s", total_and_error, in_thirds ? with_value_in_thirds : with_whole_value,
                lacks_doubles(self) ? finished_as_bits : finished_in_double);
}

void accumulator_write(const accumulator *self, text *out) {
    text_printf(out, "typedef %s element_t;\ntypedef %s held_t;\ntypedef %s result_t;\n",
                type_spelling(self->value), type_spelling(self->held),
                type_spelling(lacks_doubles(self) ? SPW_TYPE_UINT64 : self->result));
    text_printf(out, "#define IS_MEAN %d\n", self->reduction == SPW_REDUCTION_MEAN);
    if (self->keeps == KEEPS_TOTAL)
        text_printf(out, "%s", total);
    else if (self->keeps == KEEPS_TOTAL_AND_ERROR)
        write_compensated(self, out);
    else
        write_extreme(self, out);
}

/* Writing the statement for each conversion, operator and function of an expression. */
#include "ops/terms.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/sizes.h"
#include "base/types.h"

term term_define(terms *self, spw_type type, const char *format, ...) {
    char value[320];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    self->statements.failed |= length < 0 || (size_t)length >= sizeof value;
    const char *name = variable_spelling(type);
    /* The variables are not const, as a precaution: NVRTC follows a chain of const integers by
     * recursion, so a long chain might overflow its stack. No expression has been seen to do so. */
    text_printf(&self->statements, "    %s t%u = (%s)(%s);\n", name, self->count, name, value);
    return (term){.type = type, .number = self->count++};
}

/* A real is written as its bits, which neither the locale nor the compiler's reading of decimals
 * can change. */
term term_real(terms *self, spw_type type, double value) {
    union {
        double twice;
        float single;
        uint64_t wide;
        uint32_t narrow;
    } bits = {.twice = value};
    if (type == SPW_TYPE_FLOAT64)
        return term_define(self, type, "DOUBLE_OF(0x%" PRIx64 "ul)", bits.wide);
    bits.single = (float)value;
    return term_define(self, type, "FLOAT_OF(0x%" PRIx32 "u)", bits.narrow);
}

term term_convert(terms *self, term value, spw_type type) {
    unsigned t = value.number;
    if (value.type == type)
        return value;
    if (type == SPW_TYPE_BOOL)
        return term_define(self, type, "t%u != 0", t);
    /* A float holds every integer that does not overflow a float16, so nothing rounds twice. */
    if (type == SPW_TYPE_FLOAT16)
        return term_define(self, type, "HALF_VALUE(%s(t%u))",
                           value.type == SPW_TYPE_FLOAT64 ? "HALF_OF_DOUBLE" : "HALF_OF_FLOAT", t);
    if (!type_is_real(value.type) || type_is_real(type))
        return term_define(self, type, "t%u", t);
    /* A real that does not fit the integer saturates, and NaN becomes 0. */
    self->depends_on_device = true;
    const char *from = variable_spelling(value.type), *to = type_spelling(type);
    const char *least = type_limit(type, false), *greatest = type_limit(type, true);
    return term_define(self, type,
                       "t%u != t%u ? 0 : t%u <= (%s)%s ? %s : t%u >= (%s)%s ? %s : (%s)t%u", t, t,
                       t, from, least, least, t, from, greatest, greatest, to, t);
}

void write_stored(spw_type type, spw_type from, text *out) {
    const char *to_half = from == SPW_TYPE_FLOAT64 ? "HALF_OF_DOUBLE" : "HALF_OF_FLOAT";
    text_printf(out, "typedef %s stored_t;\n#define STORED(x) %s(x)\n", type_spelling(type),
                type == SPW_TYPE_FLOAT16 ? to_half : "(stored_t)");
}

spw_type common_type(spw_type a, spw_type b) {
    static const spw_type by_rank[] = {SPW_TYPE_FLOAT64, SPW_TYPE_FLOAT32, SPW_TYPE_UINT64,
                                       SPW_TYPE_INT64, SPW_TYPE_UINT32};
    a = a == SPW_TYPE_FLOAT16 ? SPW_TYPE_FLOAT32 : a;
    b = b == SPW_TYPE_FLOAT16 ? SPW_TYPE_FLOAT32 : b;
    for (size_t i = 0; i < COUNT_OF(by_rank); i++)
        if (a == by_rank[i] || b == by_rank[i])
            return by_rank[i];
    return SPW_TYPE_INT32;
}

/* Signed integers are computed in this type, so that they wrap. */
static const char *wrapping(spw_type type) {
    return type_spelling(type_is_real(type) ? type : type_from_letter('u', type_bytes(type)));
}

term term_unary(terms *self, char symbol, term value) {
    if (symbol == '!')
        return term_define(self, SPW_TYPE_INT32, "t%u == 0", value.number);
    value = term_convert(self, value, common_type(value.type, value.type));
    return term_define(self, value.type, "%c(%s)t%u", symbol, wrapping(value.type), value.number);
}

static term shift(terms *self, const char *symbol, term left, term right) {
    left = term_convert(self, left, common_type(left.type, left.type));
    unsigned a = left.number, b = right.number;
    size_t bits = 8 * type_bytes(left.type);
    if (symbol[0] == '<')
        return term_define(self, left.type, "(unsigned long)t%u < %zu ? (%s)t%u << t%u : 0", b,
                           bits, wrapping(left.type), a, b);
    return term_define(self, left.type, "(unsigned long)t%u < %zu ? t%u >> t%u : t%u >> %zu >> 1",
                       b, bits, a, b, a, bits - 1);
}

/* Dividing by 0, and the least number by -1, would trap on a CPU. */
static term divide_integers(terms *self, char symbol, term left, term right) {
    unsigned a = left.number, b = right.number;
    if (type_letter(left.type) == 'u')
        return term_define(self, left.type, "t%u == 0 ? 0 : t%u %c t%u", b, a, symbol, b);
    if (symbol == '%')
        return term_define(self, left.type, "t%u == 0 || t%u == -1 ? 0 : t%u %% t%u", b, b, a, b);
    unsigned negated = term_unary(self, '-', left).number;
    return term_define(self, left.type, "t%u == 0 ? 0 : t%u == -1 ? t%u : t%u / t%u", b, b, negated,
                       a, b);
}

bool is_comparison(const char *symbol) {
    return strchr("<>=!", symbol[0]) && (symbol[1] == '=' || !symbol[1]);
}

term term_binary(terms *self, const char *symbol, term left, term right) {
    if (!strcmp(symbol, "&&") || !strcmp(symbol, "||"))
        return term_define(self, SPW_TYPE_INT32, "t%u != 0 %s t%u != 0", left.number, symbol,
                           right.number);
    if (!strcmp(symbol, "<<") || !strcmp(symbol, ">>"))
        return shift(self, symbol, left, right);
    spw_type type = common_type(left.type, right.type);
    left = term_convert(self, left, type);
    right = term_convert(self, right, type);
    if (is_comparison(symbol))
        return term_define(self, SPW_TYPE_INT32, "t%u %s t%u", left.number, symbol, right.number);
    self->depends_on_device |= strchr("/%", symbol[0]) != NULL;
    if (!type_is_real(type) && strchr("/%", symbol[0]))
        return divide_integers(self, symbol[0], left, right);
    return term_define(self, type, "(%s)t%u %s (%s)t%u", wrapping(type), left.number, symbol,
                       wrapping(type), right.number);
}

/* No operation can trap, so both sides may be computed. */
term term_choose(terms *self, term condition, term if_true, term if_false) {
    spw_type type = common_type(if_true.type, if_false.type);
    if_true = term_convert(self, if_true, type);
    if_false = term_convert(self, if_false, type);
    return term_define(self, type, "t%u != 0 ? t%u : t%u", condition.number, if_true.number,
                       if_false.number);
}

struct function {
    const char *name;
    size_t arity;
    enum {
        OF_REALS,
        TEST,
        ABSOLUTE,
        LESSER,
        GREATER
    } kind;
};

// clang-format off
static const function functions[] = {
    {"abs", 1, ABSOLUTE},    {"min", 2, LESSER},       {"max", 2, GREATER},
    {"isnan", 1, TEST},      {"isinf", 1, TEST},       {"isfinite", 1, TEST},
    {"signbit", 1, TEST},    {"fabs", 1, OF_REALS},    {"fmin", 2, OF_REALS},
    {"fmax", 2, OF_REALS},   {"fmod", 2, OF_REALS},    {"fma", 3, OF_REALS},
    {"floor", 1, OF_REALS},  {"ceil", 1, OF_REALS},    {"trunc", 1, OF_REALS},
    {"round", 1, OF_REALS},  {"rint", 1, OF_REALS},    {"copysign", 2, OF_REALS},
    {"sqrt", 1, OF_REALS},   {"cbrt", 1, OF_REALS},    {"hypot", 2, OF_REALS},
    {"pow", 2, OF_REALS},    {"exp", 1, OF_REALS},     {"exp2", 1, OF_REALS},
    {"expm1", 1, OF_REALS},  {"log", 1, OF_REALS},     {"log2", 1, OF_REALS},
    {"log10", 1, OF_REALS},  {"log1p", 1, OF_REALS},   {"sin", 1, OF_REALS},
    {"cos", 1, OF_REALS},    {"tan", 1, OF_REALS},     {"asin", 1, OF_REALS},
    {"acos", 1, OF_REALS},   {"atan", 1, OF_REALS},    {"atan2", 2, OF_REALS},
    {"sinh", 1, OF_REALS},   {"cosh", 1, OF_REALS},    {"tanh", 1, OF_REALS},
    {"asinh", 1, OF_REALS},  {"acosh", 1, OF_REALS},   {"atanh", 1, OF_REALS},
    {"erf", 1, OF_REALS},    {"erfc", 1, OF_REALS},    {"tgamma", 1, OF_REALS},
    {"lgamma", 1, OF_REALS},
};
// clang-format on

const function *function_find(const char *name, size_t length, spw_type *forced) {
    for (const function *each = functions; each < functions + COUNT_OF(functions); each++) {
        size_t own = strlen(each->name);
        bool suffixed = each->kind == OF_REALS && length == own + 1 && name[own] == 'f';
        if ((length == own || suffixed) && !memcmp(name, each->name, own)) {
            *forced = suffixed ? SPW_TYPE_FLOAT32 : SPW_TYPE_NONE;
            return each;
        }
    }
    return NULL;
}

size_t function_arity(const function *self) {
    return self->arity;
}

void function_list(text *out) {
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        text_printf(out, "%s%s", i ? " " : "", functions[i].name);
}

static term absolute(terms *self, term value) {
    if (type_is_real(value.type))
        return term_define(self, common_type(value.type, value.type), "fabs(t%u)", value.number);
    term negated = term_unary(self, '-', value);
    if (type_letter(value.type) != 'i')
        return term_convert(self, value, negated.type);
    return term_define(self, negated.type, "t%u < 0 ? t%u : t%u", value.number, negated.number,
                       value.number);
}

term term_call(terms *self, const function *called, spw_type forced, const term *arguments) {
    self->depends_on_device = true;
    if (called->kind == ABSOLUTE)
        return absolute(self, arguments[0]);
    bool is_extreme = called->kind == LESSER || called->kind == GREATER;
    spw_type type =
        is_extreme ? common_type(arguments[0].type, arguments[1].type) : SPW_TYPE_FLOAT32;
    /* As in <tgmath.h>, an integer argument counts as a double. */
    for (size_t i = 0; !is_extreme && !forced && i < called->arity; i++)
        if (common_type(arguments[i].type, arguments[i].type) != SPW_TYPE_FLOAT32)
            type = self->widest_real;
    unsigned t[MOST_FUNCTION_ARGUMENTS] = {0};
    for (size_t i = 0; i < called->arity; i++)
        t[i] = term_convert(self, arguments[i], type).number;
    /* A NaN on either side wins, as in numpy.minimum. */
    if (is_extreme)
        return term_define(self, type, "t%u %c t%u || t%u != t%u ? t%u : t%u", t[1],
                           called->kind == LESSER ? '<' : '>', t[0], t[1], t[1], t[1], t[0]);
    if (called->kind == TEST) {
        term truth = term_define(self, SPW_TYPE_INT32, "%s(t%u) != 0", called->name, t[0]);
        truth.syntax.is_truth = true;
        return truth;
    }
    if (called->arity == 1)
        return term_define(self, type, "%s(t%u)", called->name, t[0]);
    if (called->arity == 2)
        return term_define(self, type, "%s(t%u, t%u)", called->name, t[0], t[1]);
    return term_define(self, type, "%s(t%u, t%u, t%u)", called->name, t[0], t[1], t[2]);
}

#include "cli/job/numbers.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    HALF_SIGN = 0x8000,
    HALF_INFINITY = 0x7c00,
    HALF_NAN = 0x7e00,
    HALF_FRACTION_BITS = 10,
    HALF_LEAST_EXPONENT = -14,
    HALF_OVERFLOW = 65520,
    HALF_DIGITS = 3
};

typedef union real_bits {
    uint16_t half;
    float single;
    double twice;
} real_bits;

bool is_real_type(spw_type type) {
    return type == SPW_TYPE_FLOAT16 || type == SPW_TYPE_FLOAT32 || type == SPW_TYPE_FLOAT64;
}

static bool is_signed_type(spw_type type) {
    return type == SPW_TYPE_INT8 || type == SPW_TYPE_INT16 || type == SPW_TYPE_INT32 ||
           type == SPW_TYPE_INT64;
}

static size_t real_bytes(spw_type type) {
    return type == SPW_TYPE_FLOAT16 ? 2 : type == SPW_TYPE_FLOAT32 ? 4 : 8;
}

static uint16_t encode_half(double value) {
    int sign = signbit(value) ? HALF_SIGN : 0;
    double magnitude = fabs(value);
    if (isnan(value) || magnitude >= HALF_OVERFLOW)
        return (uint16_t)(sign | (isnan(value) ? HALF_NAN : HALF_INFINITY));
    int exponent = ilogb(fmax(magnitude, ldexp(1, HALF_LEAST_EXPONENT)));
    /* The significand's leading one, and a carry from rounding, add to the exponent field. */
    int significand = (int)nearbyint(ldexp(magnitude, HALF_FRACTION_BITS - exponent));
    return (uint16_t)(sign |
                      (((exponent - HALF_LEAST_EXPONENT) << HALF_FRACTION_BITS) + significand));
}

static double decode_half(uint16_t bits) {
    int magnitude = bits & ~HALF_SIGN;
    double sign = bits & HALF_SIGN ? -1 : 1;
    if (magnitude >= HALF_INFINITY)
        return magnitude == HALF_INFINITY ? sign * INFINITY : NAN;
    int field = magnitude >> HALF_FRACTION_BITS, scale = field ? field - 1 : 0;
    return sign * ldexp(magnitude - (scale << HALF_FRACTION_BITS),
                        scale + HALF_LEAST_EXPONENT - HALF_FRACTION_BITS);
}

static double load_real(spw_type type, const void *from) {
    real_bits bits = {.twice = 0};
    memcpy(&bits, from, real_bytes(type));
    return type == SPW_TYPE_FLOAT16   ? decode_half(bits.half)
           : type == SPW_TYPE_FLOAT32 ? bits.single
                                      : bits.twice;
}

bool store_real(double value, spw_type type, void *to) {
    real_bits bits = {.twice = value};
    if (type == SPW_TYPE_FLOAT16)
        bits.half = encode_half(value);
    else if (type == SPW_TYPE_FLOAT32)
        bits.single = (float)value;
    memcpy(to, &bits, real_bytes(type));
    return !isfinite(value) || isfinite(load_real(type, to));
}

bool store_integer(integer value, spw_type type, size_t bytes, void *to) {
    if (type == SPW_TYPE_FLOAT32) {
        /* Going through a double would round a large integer twice. */
        float rounded = value.negative ? (float)(int64_t)value.bits : (float)value.bits;
        return store_real(rounded, type, to);
    }
    if (is_real_type(type))
        return store_real(value.negative ? (double)(int64_t)value.bits : (double)value.bits, type,
                          to);
    bool is_signed = is_signed_type(type);
    uint64_t most = type == SPW_TYPE_BOOL ? 1 : UINT64_MAX >> (64 - 8 * bytes + is_signed);
    memcpy(to, &value.bits, bytes);
    return value.negative ? is_signed && ~value.bits <= most : value.bits <= most;
}

static phrase real_phrase(spw_type type, const void *from) {
    double value = load_real(type, from);
    int digits = type == SPW_TYPE_FLOAT16   ? HALF_DIGITS
                 : type == SPW_TYPE_FLOAT32 ? FLT_DIG
                                            : DBL_DIG;
    phrase result = {"nan"};
    for (; !isnan(value) && digits <= DBL_DECIMAL_DIG; digits++) {
        (void)snprintf(result.text, sizeof result.text, "%.*g", digits, value);
        real_bits read_back;
        if (store_real(strtod(result.text, NULL), type, &read_back) &&
            load_real(type, &read_back) == value)
            break;
    }
    return result;
}

static phrase complex_phrase(spw_type part, const char *from) {
    phrase real = real_phrase(part, from), imaginary = real_phrase(part, from + real_bytes(part));
    phrase result;
    (void)snprintf(result.text, sizeof result.text, "%.24s%s%.24sj", real.text,
                   imaginary.text[0] == '-' ? "" : "+", imaginary.text);
    return result;
}

static phrase integer_phrase(spw_type type, size_t bytes, const void *from) {
    uint64_t bits = 0, sign = UINT64_C(1) << (8 * bytes - 1);
    memcpy(&bits, from, bytes);
    phrase result;
    if (is_signed_type(type))
        (void)snprintf(result.text, sizeof result.text, "%" PRId64,
                       (int64_t)((bits ^ sign) - sign));
    else
        (void)snprintf(result.text, sizeof result.text, "%" PRIu64, bits);
    return result;
}

phrase number_phrase(spw_type type, size_t bytes, const void *from) {
    if (type == SPW_TYPE_COMPLEX64 || type == SPW_TYPE_COMPLEX128)
        return complex_phrase(type == SPW_TYPE_COMPLEX64 ? SPW_TYPE_FLOAT32 : SPW_TYPE_FLOAT64,
                              from);
    return is_real_type(type) ? real_phrase(type, from) : integer_phrase(type, bytes, from);
}

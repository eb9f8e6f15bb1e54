#include "base/types.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files and devices are little-endian");

static const struct {
    const char *name;
    char letter;
    size_t bytes;
} types[] = {
    [SPW_TYPE_NONE] = {"none", '?', 1},
    [SPW_TYPE_INT8] = {"int8", 'i', 1},
    [SPW_TYPE_UINT8] = {"uint8", 'u', 1},
    [SPW_TYPE_INT16] = {"int16", 'i', 2},
    [SPW_TYPE_UINT16] = {"uint16", 'u', 2},
    [SPW_TYPE_INT32] = {"int32", 'i', 4},
    [SPW_TYPE_UINT32] = {"uint32", 'u', 4},
    [SPW_TYPE_INT64] = {"int64", 'i', 8},
    [SPW_TYPE_UINT64] = {"uint64", 'u', 8},
    [SPW_TYPE_FLOAT16] = {"float16", 'f', 2},
    [SPW_TYPE_FLOAT32] = {"float32", 'f', 4},
    [SPW_TYPE_FLOAT64] = {"float64", 'f', 8},
    [SPW_TYPE_BOOL] = {"bool", 'b', 1},
    [SPW_TYPE_COMPLEX64] = {"complex64", 'c', 8},
    [SPW_TYPE_COMPLEX128] = {"complex128", 'c', 16},
    [SPW_TYPE_STRUCT] = {"struct", 'V', 1},
};

bool type_is_known(spw_type type) {
    return type > SPW_TYPE_NONE && (size_t)type < COUNT_OF(types);
}

const char *type_name(spw_type type) {
    return types[type_is_known(type) ? type : SPW_TYPE_NONE].name;
}

size_t type_bytes(spw_type type) {
    return types[type].bytes;
}

char type_letter(spw_type type) {
    return types[type].letter;
}

spw_type type_from_letter(char letter, size_t bytes) {
    for (spw_type type = SPW_TYPE_INT8; type < SPW_TYPE_STRUCT; type++)
        if (types[type].letter == letter && types[type].bytes == bytes)
            return type;
    return SPW_TYPE_NONE;
}

bool type_is_integer(spw_type type) {
    return types[type].letter == 'i' || types[type].letter == 'u';
}

spw_type type_component(spw_type type) {
    return types[type].letter == 'c' ? type_from_letter('f', types[type].bytes / 2) : type;
}

enum {
    HALF_SIGN = 0x8000,
    HALF_INFINITY = 0x7c00,
    HALF_NAN = 0x7e00
};

static double from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? ldexp(fraction, -24)
                                       : ldexp(fraction + 1024, exponent - 25);
    return bits & HALF_SIGN ? -magnitude : magnitude;
}

static uint16_t to_half(double value) {
    int sign = signbit(value) ? HALF_SIGN : 0;
    double magnitude = fabs(value);
    if (!(magnitude < 65520))
        return (uint16_t)(sign | (isnan(value) ? HALF_NAN : HALF_INFINITY));
    int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
    /* A significand that rounds up to 2048 carries into the exponent by itself. */
    int significand = (int)nearbyint(ldexp(magnitude, 10 - exponent));
    return (uint16_t)(sign | (((exponent + 14) << 10) + significand));
}

typedef union scalar_bits {
    uint64_t integer;
    uint16_t half;
    float single;
    double twice;
} scalar_bits;

number number_load(spw_type type, const void *from) {
    scalar_bits bits = {0};
    memcpy(&bits, from, types[type].bytes);
    if (types[type].letter == 'f') {
        double value = type == SPW_TYPE_FLOAT16   ? from_half(bits.half)
                       : type == SPW_TYPE_FLOAT32 ? bits.single
                                                  : bits.twice;
        return (number){NUMBER_REAL, .as_real = value};
    }
    if (types[type].letter != 'i')
        return (number){NUMBER_UNSIGNED, .as_unsigned = bits.integer};
    uint64_t sign = UINT64_C(1) << (8 * types[type].bytes - 1);
    return (number){NUMBER_SIGNED, .as_signed = (int64_t)((bits.integer ^ sign) - sign)};
}

double number_as_real(number value) {
    return value.kind == NUMBER_REAL     ? value.as_real
           : value.kind == NUMBER_SIGNED ? (double)value.as_signed
                                         : (double)value.as_unsigned;
}

static bool to_float_bits(number value, spw_type type, scalar_bits *bits) {
    double real = number_as_real(value);
    if (type == SPW_TYPE_FLOAT16)
        bits->half = to_half(real);
    else if (type == SPW_TYPE_FLOAT64)
        bits->twice = real;
    else if (value.kind == NUMBER_REAL)
        bits->single = (float)real;
    else /* Going through a double would round a large integer twice. */
        bits->single =
            value.kind == NUMBER_SIGNED ? (float)value.as_signed : (float)value.as_unsigned;
    return !isfinite(real) || isfinite(number_load(type, bits).as_real);
}

static bool to_integer_bits(number value, spw_type type, scalar_bits *bits) {
    if (value.kind == NUMBER_REAL) {
        if (!(value.as_real >= -0x1p63 && value.as_real < 0x1p64))
            return false;
        value = value.as_real < 0
                    ? (number){NUMBER_SIGNED, .as_signed = (int64_t)value.as_real}
                    : (number){NUMBER_UNSIGNED, .as_unsigned = (uint64_t)value.as_real};
    }
    bool is_signed = types[type].letter == 'i';
    uint64_t most =
        type == SPW_TYPE_BOOL ? 1 : UINT64_MAX >> (64 - 8 * types[type].bytes + is_signed);
    bits->integer = value.as_unsigned;
    if (value.kind == NUMBER_SIGNED && value.as_signed < 0)
        return is_signed && ~value.as_unsigned <= most;
    return value.as_unsigned <= most;
}

bool number_store(number value, spw_type type, void *to) {
    scalar_bits bits = {0};
    bool fits = types[type].letter == 'f' ? to_float_bits(value, type, &bits)
                                          : to_integer_bits(value, type, &bits);
    if (fits)
        memcpy(to, &bits, types[type].bytes);
    return fits;
}

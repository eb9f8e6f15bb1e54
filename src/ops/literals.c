#include "ops/literals.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

size_t name_length(const char *at) {
    return strspn(at, DIGITS) ? 0 : strspn(at, NAME_CHARACTERS);
}

const char *skip_blanks(const char *at) {
    return at + strspn(at, " \t\r\n");
}

static spw_status read_real(const char *at, char **end, literal *result) {
    /* The program's own locale may write fractions with a comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return fail_no_memory();
    *result = (literal){SPW_TYPE_FLOAT64, .real = strtod_l(at, end, plain)};
    if (**end == 'f' || **end == 'F') {
        *result = (literal){SPW_TYPE_FLOAT32, .real = strtof_l(at, NULL, plain)};
        ++*end;
    }
    freelocale(plain);
    if (isinf(result->real))
        return fail(SPW_ERROR_ARGUMENT, "the number is too large for a %s; INFINITY is a name",
                    result->type == SPW_TYPE_FLOAT32 ? "float" : "double");
    return SPW_OK;
}

/* The first type that holds it, of those that C allows for its base and suffix. */
static spw_type integer_type(uint64_t value, bool decimal, bool is_unsigned, bool is_long) {
    if (!is_long && !is_unsigned && value <= INT32_MAX)
        return SPW_TYPE_INT32;
    if (!is_long && (is_unsigned || !decimal) && value <= UINT32_MAX)
        return SPW_TYPE_UINT32;
    return !is_unsigned && value <= INT64_MAX ? SPW_TYPE_INT64 : SPW_TYPE_UINT64;
}

static spw_status read_integer(const char *at, char **end, literal *result) {
    errno = 0;
    uint64_t value = strtoull(at, end, 0);
    if (errno == ERANGE)
        return fail(SPW_ERROR_ARGUMENT, "the number does not fit 64 bits; add .0 for a double");
    bool is_unsigned = **end == 'u' || **end == 'U';
    *end += is_unsigned;
    size_t longs = min_u64(strspn(*end, "lL"), 2);
    *end += longs;
    if (!is_unsigned && (**end == 'u' || **end == 'U')) {
        is_unsigned = true;
        ++*end;
    }
    *result = (literal){integer_type(value, at[0] != '0', is_unsigned, longs), .integer = value};
    return SPW_OK;
}

static bool is_real(const char *at) {
    bool hexadecimal = at[0] == '0' && (at[1] == 'x' || at[1] == 'X');
    const char *end =
        hexadecimal ? at + 2 + strspn(at + 2, DIGITS "abcdefABCDEF") : at + strspn(at, DIGITS);
    return *end && strchr(hexadecimal ? ".pP" : ".eE", *end);
}

spw_status literal_read(const char **cursor, literal *result) {
    char *end = NULL;
    spw_status status = (is_real(*cursor) ? read_real : read_integer)(*cursor, &end, result);
    if (status)
        return status;
    if (end == *cursor || strspn(end, NAME_CHARACTERS "."))
        return fail(SPW_ERROR_ARGUMENT, "this is no number; C writes 12, 0xff, 12u, 1.5 or 1.5f");
    *cursor = end;
    return SPW_OK;
}

/* Longer names come before those that they start with. */
// clang-format off
static const struct {
    const char *words;
    spw_type type;
} type_names[] = {
    {"unsigned long long", SPW_TYPE_UINT64}, {"unsigned long", SPW_TYPE_UINT64}, {"unsigned int", SPW_TYPE_UINT32},
    {"unsigned short", SPW_TYPE_UINT16},     {"unsigned char", SPW_TYPE_UINT8},  {"unsigned", SPW_TYPE_UINT32},
    {"long long", SPW_TYPE_INT64},           {"long", SPW_TYPE_INT64},           {"int", SPW_TYPE_INT32},
    {"short", SPW_TYPE_INT16},               {"signed char", SPW_TYPE_INT8},     {"char", SPW_TYPE_INT8},
    {"ulong", SPW_TYPE_UINT64},              {"uint", SPW_TYPE_UINT32},          {"ushort", SPW_TYPE_UINT16},
    {"uchar", SPW_TYPE_UINT8},               {"int64_t", SPW_TYPE_INT64},        {"int32_t", SPW_TYPE_INT32},
    {"int16_t", SPW_TYPE_INT16},             {"int8_t", SPW_TYPE_INT8},          {"uint64_t", SPW_TYPE_UINT64},
    {"uint32_t", SPW_TYPE_UINT32},           {"uint16_t", SPW_TYPE_UINT16},      {"uint8_t", SPW_TYPE_UINT8},
    {"float", SPW_TYPE_FLOAT32},             {"double", SPW_TYPE_FLOAT64},       {"bool", SPW_TYPE_BOOL},
};
// clang-format on

/* Moves the cursor past the words, however they are spaced, if they stand there. */
static bool take_words(const char **cursor, const char *words) {
    const char *at = *cursor;
    while (*words) {
        size_t length = name_length(words);
        if (name_length(at) != length || memcmp(at, words, length) != 0)
            return false;
        at = skip_blanks(at + length);
        words = skip_blanks(words + length);
    }
    *cursor = at;
    return true;
}

spw_type type_name_read(const char **cursor) {
    for (size_t i = 0; i < COUNT_OF(type_names); i++)
        if (take_words(cursor, type_names[i].words))
            return type_names[i].type;
    return SPW_TYPE_NONE;
}

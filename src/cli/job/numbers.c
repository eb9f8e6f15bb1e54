#include "cli/job/numbers.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

enum {
    HALF_DIGITS = 3
};

/* The bytes in a unit such as K, KiB or KB, or 0 if the unit is unknown. */
static int64_t unit_bytes(const char *unit) {
    static const char prefixes[] = "KMGT";
    if (!*unit || same_string(unit, "B"))
        return 1;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
    bool decimal = strcasecmp(unit + 1, "B") == 0;
    if (!prefix || (unit[1] && !decimal && strcasecmp(unit + 1, "iB") != 0))
        return 0;
    int64_t bytes = 1;
    for (const char *power = prefixes; power <= prefix; power++)
        bytes *= decimal ? 1000 : 1024;
    return bytes;
}

static bool scale(const char *amount, int64_t unit, int64_t *bytes) {
    char *end;
    if (strchr(amount, '.')) {
        double scaled = round(strtod(amount, &end) * (double)unit);
        bool fits = !*end && scaled >= 0 && scaled < 0x1p63;
        *bytes = fits ? (int64_t)scaled : 0;
        return fits;
    }
    /* Evaluating takes memory, and a lack of memory must not pass for a misspelt size. */
    int64_t count = strtoll(amount, &end, 10);
    bool rounded = false, is_plain = end > amount && !*end && count < INT64_MAX;
    return (is_plain || spw_evaluate(amount, NULL, NULL, &count, &rounded) == SPW_OK) &&
           count >= 0 && !(rounded && unit > 1) && !__builtin_mul_overflow(count, unit, bytes);
}

bool parse_size(const char *word, uint64_t *bytes) {
    char amount[128];
    size_t length = strlen(word);
    /* The last digit of 0x1B is no unit. */
    while (length && isalpha((unsigned char)word[length - 1]) && !strcasestr(word, "0x"))
        length--;
    int64_t unit = unit_bytes(word + length), scaled;
    if (!unit || length >= sizeof amount)
        return false;
    memcpy(amount, word, length);
    amount[length] = '\0';
    if (!scale(amount, unit, &scaled))
        return false;
    *bytes = (uint64_t)scaled;
    return true;
}

bool parse_integer(const char *word, number *value) {
    char *end;
    int base = strcasestr(word, "0x") ? 16 : 10;
    errno = 0;
    *value = word[0] == '-' ? (number){NUMBER_SIGNED, .as_signed = strtoll(word, &end, base)}
                            : (number){NUMBER_UNSIGNED, .as_unsigned = strtoull(word, &end, base)};
    return end > word && !*end && !errno && !isspace((unsigned char)word[0]);
}

bool is_real_type(spw_type type) {
    return type_letter(type) == 'f';
}

static phrase real_phrase(spw_type type, double value) {
    int digits = type == SPW_TYPE_FLOAT16   ? HALF_DIGITS
                 : type == SPW_TYPE_FLOAT32 ? FLT_DIG
                                            : DBL_DIG;
    phrase result = {"nan"};
    for (; !isnan(value) && digits <= DBL_DECIMAL_DIG; digits++) {
        result = phrase_printf("%.*g", digits, value);
        uint64_t read_back;
        if (number_store((number){NUMBER_REAL, .as_real = strtod(result.text, NULL)}, type,
                         &read_back) &&
            number_load(type, &read_back).as_real == value)
            break;
    }
    return result;
}

phrase number_phrase(spw_type type, const void *from) {
    spw_type part = type_component(type);
    number value = number_load(part, from);
    if (value.kind != NUMBER_REAL)
        return value.kind == NUMBER_SIGNED ? phrase_printf("%" PRId64, value.as_signed)
                                           : phrase_printf("%" PRIu64, value.as_unsigned);
    phrase real = real_phrase(part, value.as_real);
    if (part == type)
        return real;
    phrase imaginary =
        real_phrase(part, number_load(part, (const char *)from + type_bytes(part)).as_real);
    return phrase_printf("%s%s%sj", real.text, imaginary.text[0] == '-' ? "" : "+", imaginary.text);
}

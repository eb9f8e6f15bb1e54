#include "cli/output/phrases.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"

enum {
    HALF_DIGITS = 3
};

phrase phrase_printf(const char *format, ...) {
    phrase result;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

phrase rate_phrase(double bytes_per_second) {
    return bytes_per_second >= 1e9 ? phrase_printf("%.1f GB/s", bytes_per_second / 1e9)
                                   : phrase_printf("%.1f MB/s", bytes_per_second / 1e6);
}

phrase time_phrase(double seconds) {
    double minutes = floor(seconds / 60);
    /* Below a microsecond, %g would soon print an exponent. */
    if (seconds < 0.9995)
        return phrase_printf("%.3g ms", seconds > 0 ? fmax(1e3 * seconds, 1e-3) : 0);
    if (minutes < 1)
        return phrase_printf("%.3g s", seconds);
    if (minutes < 60)
        return phrase_printf("%.0f min %02.0f s", minutes, floor(fmod(seconds, 60)));
    return phrase_printf("%.0f h %02.0f min", floor(minutes / 60), fmod(minutes, 60));
}

phrase count_phrase(uint64_t count, const char *one, const char *many) {
    return phrase_printf("%" PRIu64 " %s", count, count == 1 ? one : many);
}

const char *basis_name(spw_basis basis) {
    static const char *const names[] = {"unknown", "claimed", "inferred", "measured"};
    return names[(size_t)basis < COUNT_OF(names) ? basis : SPW_BASIS_UNKNOWN];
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

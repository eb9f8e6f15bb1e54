#include "cli/output/phrases.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/sizes.h"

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
    if (seconds < 0.9995)
        return phrase_printf("%.3g ms", 1e3 * seconds);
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

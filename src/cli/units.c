#include "cli/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "cli/words.h"

double seconds_now(void) {
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

phrase size_phrase(uint64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        value /= 1024;
    phrase result;
    (void)snprintf(result.text, sizeof result.text, "%.4g %s", value, units[unit]);
    return result;
}

phrase rate_phrase(double bytes_per_second) {
    bool fast = bytes_per_second >= 1e9;
    phrase result;
    (void)snprintf(result.text, sizeof result.text, "%.1f %s",
                   bytes_per_second / (fast ? 1e9 : 1e6), fast ? "GB/s" : "MB/s");
    return result;
}

phrase time_phrase(double seconds) {
    phrase result;
    double minutes = floor(seconds / 60);
    if (seconds < 0.9995)
        (void)snprintf(result.text, sizeof result.text, "%.3g ms", 1e3 * seconds);
    else if (minutes < 1)
        (void)snprintf(result.text, sizeof result.text, "%.3g s", seconds);
    else if (minutes < 60)
        (void)snprintf(result.text, sizeof result.text, "%.0f min %02.0f s", minutes,
                       floor(fmod(seconds, 60)));
    else
        (void)snprintf(result.text, sizeof result.text, "%.0f h %02.0f min", floor(minutes / 60),
                       fmod(minutes, 60));
    return result;
}

phrase count_phrase(uint64_t count, const char *one, const char *many) {
    phrase result;
    (void)snprintf(result.text, sizeof result.text, "%" PRIu64 " %s", count,
                   count == 1 ? one : many);
    return result;
}

const char *basis_name(spw_basis basis) {
    static const char *const names[] = {"unknown", "claimed", "inferred", "measured"};
    return names[(size_t)basis < COUNT_OF(names) ? basis : SPW_BASIS_UNKNOWN];
}

/* The bytes in one of the unit, or 0 if it is unknown. */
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

static bool scale_fraction(const char *number, int64_t unit, int64_t *bytes) {
    char *end;
    double scaled = round(strtod(number, &end) * (double)unit);
    if (*end || !(scaled >= 0 && scaled < 0x1p63))
        return false;
    *bytes = (int64_t)scaled;
    return true;
}

static bool scale(const char *number, int64_t unit, int64_t *bytes) {
    if (strchr(number, '.'))
        return scale_fraction(number, unit, bytes);
    /* Evaluating takes memory, and a lack of it must not pass for a misspelt size. */
    char *end;
    int64_t count = strtoll(number, &end, 10);
    bool rounded = false, is_plain = end > number && !*end && count < INT64_MAX;
    return (is_plain || spw_evaluate(number, NULL, NULL, &count, &rounded) == SPW_OK) &&
           count >= 0 && !(rounded && unit > 1) && !__builtin_mul_overflow(count, unit, bytes);
}

bool parse_size(const char *word, uint64_t *bytes) {
    char number[128];
    size_t length = strlen(word);
    /* The last digit of 0x1B is no unit. */
    while (length && isalpha((unsigned char)word[length - 1]) && !strcasestr(word, "0x"))
        length--;
    int64_t unit = unit_bytes(word + length), scaled;
    if (!unit || length >= sizeof number)
        return false;
    memcpy(number, word, length);
    number[length] = '\0';
    if (!scale(number, unit, &scaled))
        return false;
    *bytes = (uint64_t)scaled;
    return true;
}

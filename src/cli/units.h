/* Sizes and times, as people write them. */
#ifndef SPW_CLI_UNITS_H
#define SPW_CLI_UNITS_H

#include <spillway.h>

/* On a clock that never jumps. */
double seconds_now(void);

/* Returned by value, so that several can stand in one call of printf. */
typedef struct phrase {
    char text[56];
} phrase;

phrase size_phrase(uint64_t bytes);
phrase rate_phrase(double bytes_per_second);
phrase time_phrase(double seconds);
phrase count_phrase(uint64_t count, const char *one, const char *many);
const char *basis_name(spw_basis basis);

/* Reads a size such as 4096, 64K, 1.5GiB, 3MB or 3*512M. False if it is none, or 2^63 or more. */
bool parse_size(const char *word, uint64_t *bytes);

#endif

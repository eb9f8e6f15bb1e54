/* Numbers, rates, times and counts as people write them. For sizes, see base/sizes.h. */
#ifndef SPW_CLI_OUTPUT_PHRASES_H
#define SPW_CLI_OUTPUT_PHRASES_H

#include "base/status.h"
#include "base/types.h"

/* A short text that is returned by value, so that several can stand in one call of printf. */
typedef struct phrase {
    char text[256];
} phrase;

/* Cuts off what does not fit. */
phrase phrase_printf(const char *format, ...) PRINTF_LIKE(1);

phrase rate_phrase(double bytes_per_second);
phrase time_phrase(double seconds);
phrase count_phrase(uint64_t count, const char *one, const char *many);
/* A real number gets enough digits to read back exactly, and a complex number Python's form. */
phrase number_phrase(spw_type type, const void *from);
const char *basis_name(spw_basis basis);

#endif

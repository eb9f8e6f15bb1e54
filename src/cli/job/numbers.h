/* Single numbers, as the command reads them from its words and prints them. */
#ifndef SPW_CLI_JOB_NUMBERS_H
#define SPW_CLI_JOB_NUMBERS_H

#include "base/types.h"
#include "cli/output/phrases.h"

/* Reads a size such as 4096, 64K, 1.5GiB, 3MB or 3*512M. False for other text, or from 2^63 up. */
bool parse_size(const char *word, uint64_t *bytes);
/* Reads a decimal or hexadecimal literal. Unlike an expression, which is signed, a literal may be
 * 2^63 and above, or -2^63. */
bool parse_integer(const char *word, number *value);

bool is_real_type(spw_type type);

/* A real number gets enough digits to read back exactly, and a complex number Python's form. */
phrase number_phrase(spw_type type, const void *from);

#endif

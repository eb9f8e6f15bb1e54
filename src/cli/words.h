/* Small helpers for the words of a command line. */
#ifndef SPW_CLI_WORDS_H
#define SPW_CLI_WORDS_H

#include "base/sizes.h"
#include "base/text.h"

#define DIGITS "0123456789"

bool asks_for_help(const char *word);

/* The value, if the cursor is at NAME=VALUE or at NAME VALUE, when it moves on to that; else NULL.
 */
const char *take_option_value(char ***cursor, const char *name);

/* The length of the C identifier that the word starts with. */
size_t identifier_length(const char *word);

/* The number of fields between commas: at least one. */
size_t count_fields(const char *list);

#endif

/* C's numbers and type names, read from text. */
#ifndef SPW_OPS_LITERALS_H
#define SPW_OPS_LITERALS_H

#include "base/status.h"

typedef struct literal {
    spw_type type;
    uint64_t integer;
    double real;
} literal;

/* The length of the C identifier at `at`, which may be 0. */
size_t name_length(const char *at);
const char *skip_blanks(const char *at);

/* Both move the cursor past what they read. The second gives SPW_TYPE_NONE, and leaves the cursor,
 * if no type's name stands there. */
MUST_CHECK spw_status literal_read(const char **cursor, literal *result);
spw_type type_name_read(const char **cursor);

#endif

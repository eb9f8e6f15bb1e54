/* Element types, and converting single numbers between them. */
#ifndef SPW_BASE_TYPES_H
#define SPW_BASE_TYPES_H

#include "spillway.h"

bool type_is_known(spw_type type);
const char *type_name(spw_type type);
/* 1 for SPW_TYPE_STRUCT. */
size_t type_bytes(spw_type type);
/* NumPy's letter: i, u, f, b, c or V. */
char type_letter(spw_type type);
/* SPW_TYPE_NONE if there is no such type. */
spw_type type_from_letter(char letter, size_t bytes);
bool type_is_integer(spw_type type);
/* For a complex type, returns the float type of its parts. Any other type is returned as it is. */
spw_type type_component(spw_type type);

/* Holds any integer or float exactly. */
typedef struct number {
    enum {
        NUMBER_SIGNED,
        NUMBER_UNSIGNED,
        NUMBER_REAL
    } kind;
    union {
        int64_t as_signed;
        uint64_t as_unsigned;
        double as_real;
    };
} number;

/* Loading and storing take integer, float and bool types, at any alignment. Storing rounds to the
 * nearest float or cuts a fraction off, and returns false if the value is outside the type's range.
 */
number number_load(spw_type type, const void *from);
bool number_store(number value, spw_type type, void *to);
double number_as_real(number value);

#endif

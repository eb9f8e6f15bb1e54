/* Expressions that are valid C, but mean something else to a user who thinks in Python. */
#ifndef SPW_OPS_PITFALLS_H
#define SPW_OPS_PITFALLS_H

#include "ops/terms.h"

/* Both give a static explanation of what C makes of the operation, or NULL if it is no surprise. */
const char *pitfall_of_unary(char symbol, term value);
const char *pitfall_of_binary(const char *symbol, term left, term right);

#endif

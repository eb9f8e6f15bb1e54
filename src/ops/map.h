/* The kernel of a map. */
#ifndef SPW_OPS_MAP_H
#define SPW_OPS_MAP_H

#include "ops/formula.h"

/* Its parameters are the formula's, the array `out`, and the longs `pack`, `count` and `origin`. */
void map_write(const formula *formula, const target *target, text *out);

#endif

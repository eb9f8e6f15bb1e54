/* Assertions of what only a fault in Spillway itself could break.
 *
 * The library never aborts in a user's hands, so they do not follow NDEBUG. Only the CMake option
 * SPILLWAY_ASSERTIONS turns them on, and the sanitizers imply that option. */
#ifndef SPW_BASE_INVARIANT_H
#define SPW_BASE_INVARIANT_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* CMake writes this file, which defines ASSERTIONS as 0 or 1. */
#include "assertions.h"

static inline void invariant_check(bool holds, const char *file, int line, const char *condition) {
    if (holds)
        return;
    fprintf(stderr, "spillway: %s:%d: invariant broken: %s\n", file, line, condition);
    abort();
}

/* Without assertions the condition is compiled, but never evaluated. */
#define INVARIANT(condition)                                                                       \
    (ASSERTIONS ? invariant_check(condition, __FILE__, __LINE__, #condition) : (void)0)

#endif

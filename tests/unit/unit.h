/* What every unit test needs. */
#ifndef SPW_TESTS_UNIT_H
#define SPW_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* The library has a macro of this name too. */
#undef fail

#include "base/status.h"

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if (call)                                                                                  \
            assert_string_equal(spw_error_message(), "no failure");                                \
    } while (0)

/* A number below `limit` from a seeded sequence that is the same everywhere. */
static inline uint64_t draw(uint64_t *state, uint64_t limit) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*state >> 33) % limit;
}

#endif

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

#include "support/rig.h"

/* Begins the definition of a test, which the `main` of unit.c then runs. */
#define TEST(name)                                                                                 \
    static void name(void **state);                                                                \
    __attribute__((constructor)) static void add_##name(void) {                                    \
        add_test(#name, name);                                                                     \
    }                                                                                              \
    static void name(void **state __attribute__((unused)))
void add_test(const char *name, CMUnitTestFunction run);

/* A program may define these, to be called before and after each of its tests. */
void set_up(void);
void tear_down(void);

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if (call)                                                                                  \
            assert_string_equal(spw_error_message(), "no failure");                                \
    } while (0)

static inline void assert_holds(const char *string, const char *part) {
    if (!strstr(string, part))
        assert_string_equal(string, part);
}

/* A number below `limit` from a seeded sequence that is the same everywhere. */
static inline uint64_t draw(uint64_t *state, uint64_t limit) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*state >> 33) % limit;
}

#endif

/* The `main` of every cmocka program. */
#include "unit.h"

enum {
    MOST_TESTS = 64
};

/* cmocka passes over the entries that stay empty. */
static struct CMUnitTest tests[MOST_TESTS];
static size_t test_count;

__attribute__((weak)) void set_up(void) {
}

__attribute__((weak)) void tear_down(void) {
}

static int call_set_up(void **state) {
    (void)state;
    set_up();
    return 0;
}

static int call_tear_down(void **state) {
    (void)state;
    tear_down();
    return 0;
}

void add_test(const char *name, CMUnitTestFunction run) {
    REQUIRE(test_count < MOST_TESTS);
    tests[test_count++] = (struct CMUnitTest){name, run, call_set_up, call_tear_down, NULL};
}

int main(void) {
    REQUIRE(test_count > 0);
    disable_cache();
    return cmocka_run_group_tests(tests, NULL, NULL);
}

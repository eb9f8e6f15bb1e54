/* Where libFuzzer, or replay.c in its place, hands over an input. */
#include <spillway.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

_Noreturn void fuzz_fail(const char *condition, const char *file, int line) {
    (void)fprintf(stderr, "%s:%d: false: %s\nlatest message: %s\n", file, line, condition,
                  spw_error_message());
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* A folder that cannot exist, so that nothing is cached. */
    REQUIRE(setenv("SPILLWAY_CACHE_DIR", "/dev/null/cache", 1) == 0);
    char *input = calloc(size + 1, 1);
    REQUIRE(input);
    memcpy(input, data, size);
    fuzz_one(input, size);
    free(input);
    return 0;
}

/* What the C examples share: their command line, and giving up on a failure. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <spillway.h>

#define MIB ((uint64_t)1 << 20)

typedef struct example_options {
    const char *kernel_path; /* .cl or .cu, which also chooses the back end */
    uint64_t count;
    uint64_t budget_mib;
    const char *device;
} example_options;

static inline void must(spw_status status) {
    if (status != SPW_OK) {
        fprintf(stderr, "%s\n", spw_error_message());
        exit(EXIT_FAILURE);
    }
}

/* The upper limit keeps every size that the examples work out within 64 bits. */
static inline bool parse_positive(const char *text, uint64_t *value) {
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return !errno && !*end && *value > 0 && *value < (uint64_t)1 << 40;
}

static inline example_options parse_options(int argc, char **argv, example_options defaults) {
    example_options options = defaults;
    if (argc < 2 || argc > 5 || (argc > 2 && !parse_positive(argv[2], &options.count)) ||
        (argc > 3 && !parse_positive(argv[3], &options.budget_mib))) {
        fprintf(stderr, "usage: %s KERNEL_FILE [COUNT [BUDGET_MIB [DEVICE]]]\n", argv[0]);
        exit(2);
    }
    options.kernel_path = argv[1];
    options.device = argc > 4 ? argv[4] : NULL;
    return options;
}

static inline double seconds_now(void) {
    struct timespec now;
    return timespec_get(&now, TIME_UTC) ? (double)now.tv_sec + 1e-9 * (double)now.tv_nsec : 0;
}

/* SplitMix64's finaliser: numbers that look random, and that the host can make again to check. */
static inline uint64_t scramble(uint64_t index) {
    index = (index ^ index >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    index = (index ^ index >> 27) * UINT64_C(0x94d049bb133111eb);
    return index ^ index >> 31;
}

static inline double in_mib(uint64_t bytes) {
    return (double)bytes / (double)MIB;
}

#endif

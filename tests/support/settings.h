/* How the fault layer and the CUDA double are told what to do. */
#ifndef SPW_TESTS_SETTINGS_H
#define SPW_TESTS_SETTINGS_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Reads "KEY=NUMBER,..." from the environment into a struct that has a uint64_t for each key, in
 * the same order. NULL ends the keys. An unknown key ends the process, lest a test pass idly. */
static inline void read_settings(const char *variable, char *const *keys, void *values) {
    const char *given = getenv(variable);
    char list[512], *number;
    (void)snprintf(list, sizeof list, "%s", given ? given : "");
    for (char *rest = list; *rest;) {
        int key = getsubopt(&rest, keys, &number);
        if (key < 0 || !number) {
            (void)fprintf(stderr, "%s: cannot read '%s'\n", variable, given);
            abort();
        }
        ((uint64_t *)values)[key] = strtoull(number, NULL, 10);
    }
}

#endif

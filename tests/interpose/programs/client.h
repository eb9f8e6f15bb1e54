/* An ordinary OpenCL program that checks its own results:
 *
 *     exec_client DEVICE_INDEX SCENARIO [NUMBER ...]
 *
 * A failed call or a wrong value ends it with a message and status 1. */
#ifndef SPILLWAY_TESTS_CLIENT_H
#define SPILLWAY_TESTS_CLIENT_H

#include <string.h>

#include "plain.h"

typedef struct scenario {
    const char *name;
    void (*run)(void);
} scenario;

/* Each list ends with an empty scenario. */
extern const scenario scenarios[], streaming_scenarios[];
/* The numbers of the command line, and then zeros. */
extern size_t numbers[];

/* With CLIENT_LINKS in the environment, the kernels are built so that they cannot stream. */
cl_program build_source(const char *code);

/* The program from which new_kernel takes its kernels. A scenario may replace it. */
extern cl_program program;
/* At first, step_words(a, k) makes a = 3a + k, and blend_words(a, b, c) makes a = 3a + b + 5c. */
cl_kernel new_kernel(const char *name);
cl_mem new_buffer(cl_mem_flags flags, size_t words, void *host);
/* To be freed. Word i is `seed + i`. */
cl_uint *new_words(size_t words, cl_uint seed);
void set_buffer(cl_kernel kernel, cl_uint index, cl_mem buffer);

void run_shuffle(void);
void run_crowd(void);

#endif

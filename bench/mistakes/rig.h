/* A program of many small cases, each with one mistake and a mended twin:
 *     check_cases DEVICE_INDEX CASE wrong|mended
 * Without arguments it lists the cases. They ignore error codes, like the programs they model. */
#ifndef SPILLWAY_BENCH_MISTAKES_RIG_H
#define SPILLWAY_BENCH_MISTAKES_RIG_H

#include "plain.h"

enum {
    N = 256,
    BYTES = N * sizeof(int)
};

/* `mention` must appear in the finding. A class of "none" marks a correct program. */
typedef struct test_case {
    const char *name, *class_name, *mention;
    void (*run)(void);
} test_case;

#define CASE(function, class_name, mention)                                                        \
    { #function, class_name, mention, function }

/* Each list ends with an empty case. Only the host cases are safe on a GPU. */
extern const test_case host_cases[], kernel_cases[];

/* Whether the case makes its mistake, or runs as the mended twin. */
extern bool wrong;
extern volatile int sink;

cl_ulong device_limit(cl_device_info name);
/* Builds the source, and returns its kernel named `work`. */
cl_kernel build(const char *source);
cl_mem zeros(cl_mem_flags flags, size_t bytes);
cl_mem unwritten(cl_mem_flags flags, size_t bytes);
void set_buffer(cl_kernel kernel, cl_uint index, cl_mem buffer);
/* Launches in one dimension and waits. A local size of zero leaves the choice to the driver. */
cl_int launch(cl_kernel kernel, size_t global, size_t local);

#endif

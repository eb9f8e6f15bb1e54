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

/* `mention` must appear in the finding's message, and `advice` in its fix. A class of "none" marks
 * a correct program. */
typedef struct test_case {
    const char *name, *class_name, *mention, *advice;
    void (*run)(void);
} test_case;

#define ADVISED(function, class_name, mention, advice)                                             \
    { #function, class_name, mention, advice, function }
#define CASE(function, class_name, mention) ADVISED(function, class_name, mention, "")

/* Each list ends with an empty case. The kernel cases need a replay, and are not safe on a GPU. */
extern const test_case host_cases[], order_cases[], cause_cases[], kernel_cases[];

/* Whether the case makes its mistake, or runs as the mended twin. */
extern bool wrong;
extern volatile int sink;

cl_ulong device_limit(cl_device_info name);
/* Builds the source, and returns its kernel named `work`. */
cl_kernel build(const char *source);
/* Builds such a kernel behind the preamble, with its global id in `i`. */
cl_kernel build_body(const char *parameters, const char *body);
extern const char *preamble;
/* An image with four channels. */
cl_mem square_image(cl_channel_type type, size_t side);
cl_mem zeros(cl_mem_flags flags, size_t bytes);
cl_mem unwritten(cl_mem_flags flags, size_t bytes);
void set_buffer(cl_kernel kernel, cl_uint index, cl_mem buffer);
/* Launches in one dimension and waits. A local size of zero leaves the choice to the driver. */
cl_int launch(cl_kernel kernel, size_t global, size_t local);

#endif

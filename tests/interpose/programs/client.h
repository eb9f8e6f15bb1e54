/* An ordinary OpenCL program that checks its own results:
 *
 *     exec_client DEVICE_INDEX SCENARIO [NUMBER ...]
 *
 * A failed call or a wrong value ends it with a message and status 1. */
#ifndef SPILLWAY_TESTS_CLIENT_H
#define SPILLWAY_TESTS_CLIENT_H

#include "interpose/opencl/opencl.h"

#define REQUIRE(condition) require_at(condition, #condition, __FILE__, __LINE__)
#define CALL(call) succeed_at(call, __FILE__, __LINE__)

void require_at(bool holds, const char *text, const char *file, int line);
void succeed_at(cl_int code, const char *file, int line);

extern cl_platform_id platform;
extern cl_device_id device;
extern cl_context context;
extern cl_command_queue queue;

/* The kernels "step", (a, k): a = 3a + k, and "blend", (a, b, c): a = 3a + b + 5c. */
cl_kernel new_kernel(const char *name);
cl_command_queue new_queue(cl_command_queue_properties properties);
cl_mem new_buffer(cl_mem_flags flags, size_t words, void *host);
/* To be freed. Word i is `seed + i`. */
cl_uint *new_words(size_t words, cl_uint seed);

void set_buffer(cl_kernel kernel, cl_uint index, cl_mem buffer);

void run_cycle(const size_t *numbers);
void run_overflow(const size_t *numbers);
void run_gated(const size_t *numbers);
void run_blocked(const size_t *numbers);
void run_idle(const size_t *numbers);
void run_callbacks(const size_t *numbers);
void run_stalled(const size_t *numbers);
void run_anchors(const size_t *numbers);
void run_extension(const size_t *numbers);
void run_hoard(const size_t *numbers);
void run_churn(const size_t *numbers);
void run_crash(const size_t *numbers);
void run_shuffle(const size_t *numbers);
void run_crowd(const size_t *numbers);

#endif

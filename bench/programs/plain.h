/* What the plain OpenCL programs of the benchmarks and the tests share. None links Spillway. */
#ifndef SPILLWAY_BENCH_PLAIN_H
#define SPILLWAY_BENCH_PLAIN_H

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_icd.h>
#include <stdbool.h>

/* Each of these ends the process with a message and status 1, unless the condition holds or the
 * call succeeds. CREATE gives the result of a call that was passed `&creation_code`. */
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition, __FILE__, __LINE__))
#define CALL(call) succeed_at(call, __FILE__, __LINE__)
#define CREATE(call) created_at(call, __FILE__, __LINE__)

_Noreturn void give_up(const char *condition, const char *file, int line);
void succeed_at(cl_int code, const char *file, int line);
void *created_at(void *result, const char *file, int line);

extern _Thread_local cl_int creation_code;
extern cl_platform_id platform;
extern cl_device_id device;
extern cl_context context;
extern cl_command_queue queue;

/* Sets `platform` and `device`. The devices of all platforms are numbered together, from 0. */
void choose_device(const char *number);
/* Sets `context` and `queue`. */
void open_context(void);
cl_command_queue new_queue(cl_command_queue_properties properties);
cl_program new_program(const char *source);
/* Compiles and links in two steps, which keeps `spillway exec` from streaming the kernels. */
cl_program link_program(const char *source);

/* Seconds on a clock that never jumps. */
double now(void);
/* The number in a word of the command line, which must be above zero. */
size_t positive(const char *word);

#endif

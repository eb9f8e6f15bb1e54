#include "plain.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    MOST_HANDLES = 16
};

_Thread_local cl_int creation_code;
cl_platform_id platform;
cl_device_id device;
cl_context context;
cl_command_queue queue;

_Noreturn void give_up(const char *condition, const char *file, int line) {
    (void)fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
    _exit(1);
}

void succeed_at(cl_int code, const char *file, int line) {
    if (code == CL_SUCCESS)
        return;
    (void)fprintf(stderr, "%s:%d: OpenCL error %d\n", file, line, code);
    _exit(1);
}

void *created_at(void *result, const char *file, int line) {
    succeed_at(creation_code, file, line);
    return result;
}

void choose_device(const char *number) {
    cl_platform_id platforms[MOST_HANDLES];
    cl_device_id devices[MOST_HANDLES];
    cl_uint platform_count = 0, count;
    size_t index = strtoull(number, NULL, 10);
    CALL(clGetPlatformIDs(MOST_HANDLES, platforms, &platform_count));
    for (cl_uint i = 0; !device && i < platform_count && i < MOST_HANDLES; i++) {
        platform = platforms[i];
        if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MOST_HANDLES, devices, &count))
            continue;
        if (index < count && index < MOST_HANDLES)
            device = devices[index];
        index -= count;
    }
    REQUIRE(device);
}

void open_context(void) {
    context = CREATE(clCreateContext(NULL, 1, &device, NULL, NULL, &creation_code));
    queue = new_queue(0);
}

cl_command_queue new_queue(cl_command_queue_properties properties) {
    return CREATE(clCreateCommandQueue(context, device, properties, &creation_code));
}

cl_program new_program(const char *source) {
    cl_program program =
        CREATE(clCreateProgramWithSource(context, 1, &source, NULL, &creation_code));
    CALL(clBuildProgram(program, 1, &device, "", NULL, NULL));
    return program;
}

cl_program link_program(const char *source) {
    cl_program part = CREATE(clCreateProgramWithSource(context, 1, &source, NULL, &creation_code));
    CALL(clCompileProgram(part, 1, &device, "", 0, NULL, NULL, NULL, NULL));
    cl_program linked =
        CREATE(clLinkProgram(context, 1, &device, "", 1, &part, NULL, NULL, &creation_code));
    CALL(clReleaseProgram(part));
    return linked;
}

double now(void) {
    struct timespec time = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

size_t positive(const char *word) {
    size_t number = strtoull(word, NULL, 10);
    REQUIRE(number > 0);
    return number;
}

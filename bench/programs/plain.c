#include "plain.h"

#include <stdio.h>
#include <stdlib.h>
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

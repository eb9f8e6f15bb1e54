/* The helpers that the cases share, and the `main` that lists them or runs one. */
#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool wrong;
volatile int sink;
const char *preamble = "";

cl_ulong device_limit(cl_device_info name) {
    cl_ulong value = 0;
    clGetDeviceInfo(device, name, sizeof value, &value, NULL);
    return value;
}

cl_kernel build(const char *source) {
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 1, &device, "", NULL, NULL);
    cl_kernel kernel = clCreateKernel(program, "work", NULL);
    clReleaseProgram(program);
    return kernel;
}

cl_kernel build_body(const char *parameters, const char *body) {
    char source[1024];
    (void)snprintf(source, sizeof source,
                   "%skernel void work(%s) {\nint i = get_global_id(0);\n%s\n}\n", preamble,
                   parameters, body);
    return build(source);
}

cl_mem square_image(cl_channel_type type, size_t side) {
    const cl_image_desc size = {
        .image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = side, .image_height = side};
    return clCreateImage(context, 0, &(cl_image_format){CL_RGBA, type}, &size, NULL, NULL);
}

cl_mem unwritten(cl_mem_flags flags, size_t bytes) {
    return clCreateBuffer(context, flags, bytes, NULL, NULL);
}

cl_mem zeros(cl_mem_flags flags, size_t bytes) {
    cl_mem buffer = unwritten(flags, bytes);
    clEnqueueFillBuffer(queue, buffer, "", 1, 0, bytes, 0, NULL, NULL);
    return buffer;
}

void set_buffer(cl_kernel kernel, cl_uint index, cl_mem buffer) {
    clSetKernelArg(kernel, index, sizeof(cl_mem), &buffer);
}

cl_int launch(cl_kernel kernel, size_t global, size_t local) {
    cl_int code = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, local ? &local : NULL, 0,
                                         NULL, NULL);
    clFinish(queue);
    return code;
}

static int run(const test_case *chosen, const char *device_number) {
    choose_device(device_number);
    if (strcmp(chosen->class_name, "no-device") != 0)
        open_context();
    chosen->run();
    return EXIT_SUCCESS;
}

int main(int count, char **words) {
    const test_case *lists[] = {host_cases, order_cases, cause_cases, kernel_cases};
    wrong = count == 4 && strcmp(words[3], "wrong") == 0;
    for (size_t side = 0; side < sizeof lists / sizeof(void *); side++) {
        for (const test_case *at = lists[side]; at->name; at++) {
            if (count == 1)
                printf("%s\t%s\t%s\t%s\t%s\n", at->name,
                       lists[side] == kernel_cases ? "kernel" : "host", at->class_name, at->mention,
                       at->advice);
            else if (count == 4 && strcmp(words[2], at->name) == 0)
                return run(at, words[1]);
        }
    }
    return count == 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}

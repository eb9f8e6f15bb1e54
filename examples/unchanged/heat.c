/* An ordinary OpenCL program, which knows nothing of Spillway. It takes a grid through 64 steps of
 * heat flow in two buffers of 64 MiB, and prints a checksum of the result.
 *
 *     cc -g heat.c -o heat -lOpenCL
 *     spillway exec --memory 32M -- ./heat
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SIDE = 4096,
    STEPS = 64,
    MOST_PLATFORMS = 16
};

static const char *source =
    "kernel void heat(global const float *in, global float *out, long w, long h) {\n"
    "    long x = get_global_id(0), y = get_global_id(1), at = y * w + x;\n"
    "    bool edge = x == 0 || y == 0 || x == w - 1 || y == h - 1;\n"
    "    out[at] = edge ? in[at]\n"
    "                   : 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - w] + in[at + w]);\n"
    "}\n";

static union {
    float value;
    cl_uint bits;
} grid[SIDE * SIDE];

static void must(cl_int code) {
    if (code != CL_SUCCESS) {
        fprintf(stderr, "OpenCL error %d\n", code);
        exit(EXIT_FAILURE);
    }
}

static cl_device_id first_device(cl_device_type type) {
    cl_platform_id platforms[MOST_PLATFORMS];
    cl_uint count;
    must(clGetPlatformIDs(MOST_PLATFORMS, platforms, &count));
    for (cl_uint i = 0; i < count && i < MOST_PLATFORMS; i++) {
        cl_device_id device;
        if (clGetDeviceIDs(platforms[i], type, 1, &device, NULL) == CL_SUCCESS)
            return device;
    }
    return NULL;
}

int main(void) {
    for (cl_uint i = 0; i < SIDE * SIDE; i++)
        grid[i].value = (float)(i * 2654435761U >> 24);

    cl_int code;
    cl_device_id gpu = first_device(CL_DEVICE_TYPE_GPU);
    cl_device_id device = gpu ? gpu : first_device(CL_DEVICE_TYPE_ALL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &code);
    must(code);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &code);
    must(code);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &code);
    must(code);
    must(clBuildProgram(program, 1, &device, "", NULL, NULL));
    cl_kernel heat = clCreateKernel(program, "heat", &code);
    must(code);
    cl_mem buffers[2];
    for (int i = 0; i < 2; i++) {
        buffers[i] = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof grid, NULL, &code);
        must(code);
    }

    must(clEnqueueWriteBuffer(queue, buffers[0], CL_TRUE, 0, sizeof grid, grid, 0, NULL, NULL));
    cl_long side = SIDE;
    size_t global[] = {SIDE, SIDE}, local[] = {64, 4};
    must(clSetKernelArg(heat, 2, sizeof side, &side));
    must(clSetKernelArg(heat, 3, sizeof side, &side));
    for (int step = 0; step < STEPS; step++) {
        must(clSetKernelArg(heat, 0, sizeof(cl_mem), &buffers[step % 2]));
        must(clSetKernelArg(heat, 1, sizeof(cl_mem), &buffers[(step + 1) % 2]));
        must(clEnqueueNDRangeKernel(queue, heat, 2, NULL, global, local, 0, NULL, NULL));
        must(clFinish(queue));
    }
    cl_mem result = buffers[STEPS % 2];
    must(clEnqueueReadBuffer(queue, result, CL_TRUE, 0, sizeof grid, grid, 0, NULL, NULL));

    cl_uint checksum = 0;
    for (cl_uint i = 0; i < SIDE * SIDE; i++)
        checksum += grid[i].bits * (2 * i + 1);
    printf("checksum %08x\n", checksum);
    return 0;
}

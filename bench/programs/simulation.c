/* Two ordinary OpenCL simulations on random data, which wait for every step. The program prints a
 * hash of all that it reads, and its times, as JSON.
 *
 *     bench_simulation DEVICE heat|fdtd WIDTH HEIGHT STEPS READS [kernel|write|fill]
 *
 * It reads its result READS times, at even intervals. The last word says how a point source enters
 * at each step. WIDTH and HEIGHT are multiples of 64.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plain.h"

static const char source[] =
    "#define PLACE long x = get_global_id(0), y = get_global_id(1), at = y * w + x\n"
    "#define EDGE (x == 0 || y == 0 || x == w - 1 || y == h - 1)\n"
    "kernel void heat(global const float *in, global float *out, long w, long h) {\n"
    "    PLACE;\n"
    "    out[at] = EDGE ? in[at]\n"
    "                   : 0.2f * (in[at] + in[at - 1] + in[at + 1] + in[at - w] + in[at + w]);\n"
    "}\n"
    "kernel void update_hx(global const float *ez, global float *hx, long w, long h) {\n"
    "    PLACE;\n"
    "    if (y < h - 1) hx[at] -= 0.5f * (ez[at + w] - ez[at]);\n"
    "}\n"
    "kernel void update_hy(global const float *ez, global float *hy, long w, long h) {\n"
    "    PLACE;\n"
    "    if (x < w - 1) hy[at] += 0.5f * (ez[at + 1] - ez[at]);\n"
    "}\n"
    "kernel void update_ez(global const float *hx, global const float *hy, global float *ez,\n"
    "                      long w, long h) {\n"
    "    PLACE;\n"
    "    if (!EDGE) ez[at] += 0.5f * ((hy[at] - hy[at - 1]) - (hx[at] - hx[at - w]));\n"
    "}\n"
    "kernel void inject(global float *field, long at, float pulse) { field[at] += pulse; }\n";

static size_t range[2], cells;
static cl_kernel heat, update_hx, update_hy, update_ez, inject;

static void launch(cl_kernel kernel, const cl_mem *buffers, cl_uint count) {
    for (cl_uint i = 0; i < count; i++)
        CALL(clSetKernelArg(kernel, i, sizeof(cl_mem), &buffers[i]));
    for (cl_uint d = 0; d < 2; d++)
        CALL(clSetKernelArg(kernel, count + d, sizeof(cl_long), &(cl_long){(cl_long)range[d]}));
    CALL(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, range, (size_t[]){64, 4}, 0, NULL, NULL));
}

/* The first field is always the result. */
static void step_heat(cl_mem *fields) {
    launch(heat, fields, 2);
    cl_mem result = fields[1];
    fields[1] = fields[0];
    fields[0] = result;
}

static void step_fdtd(cl_mem *fields) {
    launch(update_hx, (cl_mem[]){fields[0], fields[1]}, 2);
    launch(update_hy, (cl_mem[]){fields[0], fields[2]}, 2);
    launch(update_ez, (cl_mem[]){fields[1], fields[2], fields[0]}, 3);
}

static void add_source(const char *way, cl_mem field, float pulse) {
    size_t at = cells / 2 + range[0] / 2, bytes = sizeof pulse;
    if (strcmp(way, "write") == 0) {
        CALL(clEnqueueWriteBuffer(queue, field, CL_TRUE, at * bytes, bytes, &pulse, 0, NULL, NULL));
    } else if (strcmp(way, "fill") == 0) {
        CALL(clEnqueueFillBuffer(queue, field, &pulse, bytes, at * bytes, bytes, 0, NULL, NULL));
    } else {
        CALL(clSetKernelArg(inject, 0, sizeof(cl_mem), &field));
        CALL(clSetKernelArg(inject, 1, sizeof(cl_long), &(cl_long){(cl_long)at}));
        CALL(clSetKernelArg(inject, 2, bytes, &pulse));
        CALL(clEnqueueNDRangeKernel(queue, inject, 1, NULL, &(size_t){1}, NULL, 0, NULL, NULL));
    }
}

static uint64_t mixed(uint64_t value) {
    value *= UINT64_C(0x9E3779B97F4A7C15);
    return (value ^ value >> 29) * UINT64_C(0xBF58476D1CE4E5B9);
}

/* On one core, making and hashing the data would take most of the process's time, and hide what
 * `exec` costs. */
static void randomise(float *values, uint64_t seed) {
#pragma omp parallel for
    for (size_t i = 0; i < cells; i++)
        values[i] = (float)(int32_t)(mixed(seed * cells + i) >> 40) / (1 << 24);
}

static uint64_t hash_of(const float *values, uint64_t hash) {
#pragma omp parallel for reduction(+ : hash)
    for (size_t i = 0; i < cells; i += 2) {
        uint64_t pair;
        memcpy(&pair, values + i, sizeof pair);
        hash += mixed(pair + i);
    }
    return mixed(hash);
}

static void create_kernels(void) {
    cl_program program = new_program(source);
    heat = CREATE(clCreateKernel(program, "heat", &creation_code));
    update_hx = CREATE(clCreateKernel(program, "update_hx", &creation_code));
    update_hy = CREATE(clCreateKernel(program, "update_hy", &creation_code));
    update_ez = CREATE(clCreateKernel(program, "update_ez", &creation_code));
    inject = CREATE(clCreateKernel(program, "inject", &creation_code));
}

int main(int count, char **words) {
    REQUIRE(count == 7 || count == 8);
    bool is_heat = strcmp(words[2], "heat") == 0;
    range[0] = positive(words[3]);
    range[1] = positive(words[4]);
    cells = range[0] * range[1];
    size_t steps = positive(words[5]), reads = positive(words[6]), bytes = cells * sizeof(float);
    REQUIRE(steps % reads == 0);
    choose_device(words[1]);
    open_context();
    create_kernels();

    float *values = malloc(bytes);
    REQUIRE(values);
    cl_mem fields[3];
    for (size_t i = 0; i < (is_heat ? 2 : 3); i++) {
        fields[i] = CREATE(clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, &creation_code));
        if (is_heat && i > 0)
            continue;
        randomise(values, i);
        CALL(clEnqueueWriteBuffer(queue, fields[i], CL_TRUE, 0, bytes, values, 0, NULL, NULL));
    }

    uint64_t hash = 0;
    double began = now(), reading = 0, ended = began;
    for (size_t step = 1; step <= steps; step++) {
        if (count == 8)
            add_source(words[7], fields[0], (float)step);
        (is_heat ? step_heat : step_fdtd)(fields);
        CALL(clFinish(queue));
        if (step % (steps / reads))
            continue;
        double before = now();
        CALL(clEnqueueReadBuffer(queue, fields[0], CL_TRUE, 0, bytes, values, 0, NULL, NULL));
        ended = now();
        reading += ended - before;
        hash = hash_of(values, hash);
    }
    free(values);
    (void)printf("{\"hash\": \"%016" PRIx64 "\", \"work_seconds\": %.9f, \"read_seconds\": %.9f}\n",
                 hash, ended - began, reading);
    return 0;
}

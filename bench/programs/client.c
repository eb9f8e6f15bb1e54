/* An ordinary OpenCL program for measuring `spillway exec`. It checks its results, and prints its
 * times as JSON.
 *
 *     bench_client DEVICE cycle BUFFERS BYTES ROUNDS    launches on each buffer in turn
 *     bench_client DEVICE swaps BUFFERS BYTES ROUNDS    the same with kernels that cannot stream
 *     bench_client DEVICE calls BUFFERS LAUNCHES BATCHES    small launches, with and without layers
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plain.h"

enum {
    GROUP = 64,
    SMALL_BYTES = GROUP * sizeof(cl_uint),
    PIECE_WORDS = 1 << 22,
    SEED_STEP = 1000003
};

static const char source[] =
    "#define I get_global_id(0)\n"
    "kernel void begin(global uint *a, uint k) { a[I] = k + I; }\n"
    "kernel void advance(global uint *a, uint k) { a[I] = 3 * a[I] + k; }\n";
static cl_program program;

static void *allocate(size_t count, size_t bytes) {
    void *memory = calloc(count ? count : 1, bytes);
    REQUIRE(memory);
    return memory;
}

/* A route's calls go either through the loader and any layers, as here, or straight to the driver
 * through the driver's own dispatch table. */
static const cl_icd_dispatch usual = {.clCreateBuffer = clCreateBuffer,
                                      .clSetKernelArg = clSetKernelArg,
                                      .clEnqueueNDRangeKernel = clEnqueueNDRangeKernel,
                                      .clEnqueueReadBuffer = clEnqueueReadBuffer};

typedef struct route {
    const cl_icd_dispatch *calls;
    cl_kernel begin, advance;
} route;

static route route_through(const cl_icd_dispatch *calls) {
    cl_kernel begin = CREATE(clCreateKernel(program, "begin", &creation_code));
    return (route){calls, begin, CREATE(clCreateKernel(program, "advance", &creation_code))};
}

static cl_mem create(const route *way, size_t bytes) {
    return CREATE(
        way->calls->clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, &creation_code));
}

static cl_mem *create_many(const route *way, size_t count, size_t bytes) {
    cl_mem *buffers = allocate(count, sizeof(cl_mem));
    for (size_t i = 0; i < count; i++)
        buffers[i] = create(way, bytes);
    return buffers;
}

static void launch(const route *way, cl_kernel kernel, cl_mem buffer, size_t bytes, cl_uint k) {
    size_t words = bytes / sizeof(cl_uint);
    CALL(way->calls->clSetKernelArg(kernel, 0, sizeof(cl_mem), &buffer));
    CALL(way->calls->clSetKernelArg(kernel, 1, sizeof k, &k));
    CALL(way->calls->clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &words, NULL, 0, NULL, NULL));
}

static void verify(const route *way, cl_mem buffer, size_t bytes, cl_uint k, size_t steps) {
    cl_uint factor = 1, term = 0, differences = 0, *piece = allocate(PIECE_WORDS, sizeof *piece);
    for (size_t i = 0; i < steps; i++) {
        factor *= 3;
        term = 3 * term + k;
    }
    for (size_t at = 0, words = bytes / sizeof *piece; at < words; at += PIECE_WORDS) {
        size_t count = words - at < PIECE_WORDS ? words - at : PIECE_WORDS;
        CALL(way->calls->clEnqueueReadBuffer(queue, buffer, CL_TRUE, at * sizeof *piece,
                                             count * sizeof *piece, piece, 0, NULL, NULL));
        cl_uint expected = factor * (k + (cl_uint)at) + term;
        for (size_t i = 0; i < count; i++, expected += factor)
            differences |= piece[i] ^ expected;
    }
    free(piece);
    REQUIRE(differences == 0);
}

static void print_list(const char *name, const double *seconds, size_t count) {
    (void)printf("\"%s\": [", name);
    for (size_t i = 0; i < count; i++)
        (void)printf("%s%.9f", i ? ", " : "", seconds[i]);
    (void)printf("], ");
}

/* Each launch is waited for, so that its time includes whatever had to move for it. */
static void cycle(size_t count, size_t bytes, size_t rounds) {
    route way = route_through(&usual);
    double *seconds = allocate(rounds, count * sizeof *seconds), began = now();
    cl_mem *buffers = create_many(&way, count, bytes);
    for (size_t i = 0; i < count; i++)
        launch(&way, way.begin, buffers[i], bytes, (cl_uint)i * SEED_STEP + 1);
    CALL(clFinish(queue));
    for (size_t turn = 0; turn < rounds * count; turn++) {
        size_t i = turn % count;
        double before = now();
        launch(&way, way.advance, buffers[i], bytes, (cl_uint)i * SEED_STEP + 1);
        CALL(clFinish(queue));
        seconds[turn] = now() - before;
    }
    double worked = now() - began;
    for (size_t i = 0; i < count; i++) {
        verify(&way, buffers[i], bytes, (cl_uint)i * SEED_STEP + 1, rounds);
        CALL(clReleaseMemObject(buffers[i]));
    }
    (void)printf("{");
    print_list("launch_seconds", seconds, rounds * count);
    (void)printf("\"work_seconds\": %.9f}\n", worked);
    free(buffers);
    free(seconds);
}

static double time_batch(const route *way, cl_mem buffer, size_t launches) {
    double before = now();
    for (size_t i = 0; i < launches; i++)
        launch(way, way->advance, buffer, SMALL_BYTES, 1);
    double seconds = now() - before;
    CALL(clFinish(queue));
    return seconds / (double)launches;
}

/* Both routes take turns in one process, since two processes differ by more than the layer costs.
 * The direct route also skips the loader, whose time thus counts against the layer. */
static void calls(size_t count, size_t launches, size_t batches) {
    const cl_icd_dispatch *of_driver;
    memcpy(&of_driver, context, sizeof(void *));
    route ways[] = {route_through(&usual), route_through(of_driver)};
    cl_mem *alive = create_many(&ways[0], count - 1, SMALL_BYTES), used[2];
    double *seconds = allocate(batches, 2 * sizeof *seconds);
    for (size_t i = 0; i < 2; i++) {
        used[i] = create(&ways[i], SMALL_BYTES);
        launch(&ways[i], ways[i].begin, used[i], SMALL_BYTES, 1);
    }
    for (size_t batch = 0; batch < batches; batch++)
        for (size_t i = 0; i < 2; i++)
            seconds[i * batches + batch] = time_batch(&ways[i], used[i], launches);
    for (size_t i = 0; i < 2; i++)
        verify(&ways[i], used[i], SMALL_BYTES, 1, launches * batches);
    (void)printf("{");
    print_list("layered_seconds", seconds, batches);
    print_list("direct_seconds", seconds + batches, batches);
    (void)printf("\"buffers\": %zu}\n", count);
    free(seconds);
    free(alive);
}

int main(int count, char **words) {
    REQUIRE(count == 6);
    choose_device(words[1]);
    open_context();
    program = (strcmp(words[2], "swaps") == 0 ? link_program : new_program)(source);
    (strcmp(words[2], "calls") == 0 ? calls : cycle)(positive(words[3]), positive(words[4]),
                                                     positive(words[5]));
    /* The driver's clean-up of many buffers is slow, and no part of any figure. */
    _exit(fflush(stdout) != 0);
}

/* Mistakes inside kernels. They may hang a GPU, so they are for CPU devices only. */
#include <stdio.h>

#include "rig.h"

enum {
    MILLION = 1 << 20,
    GROUP = 64
};

static void run(const char *mistaken, const char *mended, cl_mem in, cl_mem out, size_t items) {
    char source[1024];
    (void)snprintf(source, sizeof source,
                   "kernel void work(global const int *in, global int *out) {\n"
                   "  local int tile[64]; int i = get_global_id(0), me = get_local_id(0);\n%s\n}\n",
                   wrong ? mistaken : mended);
    cl_kernel kernel = build(source);
    set_buffer(kernel, 0, in);
    set_buffer(kernel, 1, out);
    launch(kernel, items, GROUP);
}

static void run_small(const char *mistaken, const char *mended) {
    run(mistaken, mended, zeros(0, BYTES), zeros(0, BYTES), N);
}

static void racy_million(void) {
    run("out[i % 4] += in[i];", "atomic_add(&out[i % 4], in[i]);", zeros(0, MILLION * sizeof(int)),
        zeros(0, BYTES), MILLION);
}

static void three_at_once(void) {
    cl_mem out = wrong ? unwritten(CL_MEM_WRITE_ONLY, BYTES) : zeros(0, BYTES);
    run("out[i % 4] += in[i];", "atomic_add(&out[i % 4], in[i]);", zeros(0, BYTES), out, N);
}

static void barrier_missing(void) {
    run_small("tile[me] = in[i];\nout[i] = tile[63 - me];",
              "tile[me] = in[i];\nbarrier(CLK_LOCAL_MEM_FENCE);\nout[i] = tile[63 - me];");
}

static void barrier_in_branch(void) {
    run_small("if (me < 8) barrier(CLK_LOCAL_MEM_FENCE);", "barrier(CLK_LOCAL_MEM_FENCE);");
}

static void index_below_zero(void) {
    run_small("out[i] = in[i - 1];", "out[i] = in[max(i - 1, 0)];");
}

static void last_of_million_strays(void) {
    size_t bytes = MILLION * sizeof(int);
    run("out[i] = in[i + 1];", "out[i] = in[i];", zeros(0, bytes), unwritten(0, bytes), MILLION);
}

static void index_from_data(void) {
    cl_mem in = zeros(0, BYTES);
    clEnqueueFillBuffer(queue, in, &(int){wrong ? N : N - 1}, sizeof(int), 0, BYTES, 0, NULL, NULL);
    const char *body = "if (i < 256) atomic_inc(&out[in[i]]);";
    run(body, body, in, zeros(0, BYTES), N);
}

/* The analysis proves nothing that data decides, so only the replay sees these two. */
static void stray_behind_data(void) {
    run_small("if (i < 256 && in[i] == 0) out[i + 1] = 1;", "if (in[i] == 0) out[i] = 1;");
}

static void misaligned_behind_data(void) {
    run_small("if (i < 9 && in[i] == 0) *(global int2 *)(out + 2 * i + 1) = i;",
              "if (i < 9 && in[i] == 0) vstore2((int2)i, i, out + 1);");
}

static void local_size_in_elements(void) {
    cl_kernel kernel = build_body("local int *spare, global int *out",
                                  "spare[get_local_id(0)] = i;\nbarrier(CLK_LOCAL_MEM_FENCE);\n"
                                  "out[i] = spare[0];");
    clSetKernelArg(kernel, 0, wrong ? GROUP : GROUP * sizeof(int), NULL);
    set_buffer(kernel, 1, unwritten(0, BYTES));
    launch(kernel, N, GROUP);
}

static void variable_unset(void) {
    run_small("int sum;\nsum += in[i];\nout[i] = sum;",
              "int sum = 0;\nsum += in[i];\nout[i] = sum;");
}

static void half_uploaded(void) {
    cl_mem in = unwritten(0, BYTES);
    clEnqueueFillBuffer(queue, in, "", 1, 0, wrong ? BYTES / 2 : BYTES, 0, NULL, NULL);
    run("out[i] = in[i];", "out[i] = in[i];", in, unwritten(0, BYTES), N);
}

static void writes_read_only(void) {
    run("out[i] = 1;", "out[i] = 1;", zeros(0, BYTES), zeros(wrong ? CL_MEM_READ_ONLY : 0, BYTES),
        N);
}

static void image_row_strays(void) {
    static float pixels[2 * N][N];
    cl_image_format format = {CL_R, CL_FLOAT};
    cl_image_desc size = {
        .image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = N, .image_height = (size_t)2 * N};
    cl_sampler sampler =
        clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP, CL_FILTER_NEAREST, NULL);
    cl_kernel kernel =
        build("kernel void work(read_only image2d_t in, sampler_t s, global float *out) {\n"
              "  int x = get_global_id(0), y = get_global_id(1);\n"
              "  out[y * get_global_size(0) + x] = read_imagef(in, s, (int2)(x, y)).x;\n}\n");
    set_buffer(kernel, 0,
               clCreateImage(context, CL_MEM_COPY_HOST_PTR, &format, &size, pixels, NULL));
    clSetKernelArg(kernel, 1, sizeof(cl_sampler), &sampler);
    set_buffer(kernel, 2, unwritten(0, sizeof pixels - (wrong ? sizeof(float) : 0)));
    clEnqueueNDRangeKernel(queue, kernel, 2, NULL, (size_t[]){N, size.image_height},
                           (size_t[]){8, 8}, 0, NULL, NULL);
    clFinish(queue);
}

static void repeated_launch(void) {
    cl_kernel kernel = build("kernel void work(global int *out) { out[get_global_id(0)] = 1; }");
    set_buffer(kernel, 0, unwritten(0, BYTES));
    for (int step = 0; step < 50; step++)
        launch(kernel, N, GROUP);
}

const test_case kernel_cases[] = {
    CASE(racy_million, "race", "out"),
    CASE(three_at_once, "access-flags,race,uninitialised", "out"),
    CASE(barrier_missing, "race", "local"),
    CASE(barrier_in_branch, "barrier", "64"),
    CASE(index_below_zero, "out-of-bounds", "in[-1]"),
    CASE(last_of_million_strays, "out-of-bounds", "in[1048576]"),
    ADVISED(index_from_data, "out-of-bounds", "out[256]", "the values in in"),
    ADVISED(stray_behind_data, "out-of-bounds", "out[256]", "out holds 256 elements"),
    ADVISED(misaligned_behind_data, "out-of-bounds", "misaligned", "vstore2"),
    ADVISED(local_size_in_elements, "out-of-bounds", "spare[16]", "multiply it by 4"),
    CASE(variable_unset, "uninitialised", "work"),
    CASE(half_uploaded, "uninitialised", "128"),
    CASE(writes_read_only, "access-flags", "CL_MEM_READ_ONLY"),
    CASE(image_row_strays, "out-of-bounds", "(255,511,0)"),
    CASE(repeated_launch, "none", "-"),
    {0},
};

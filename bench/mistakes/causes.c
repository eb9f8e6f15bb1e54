/* Mistakes that need no replay, each of which must get the fix for its own cause. The launches that
 * would leave their buffers never start, so these cases are safe on a GPU. */
#include <stdlib.h>

#include "rig.h"

enum {
    COUNT = 1000,
    ROUNDED = 1024,
    GROUP = 64,
    SIDE = 16
};

/* The launch waits for an event that is never set, and the process ends without waiting for it. */
static void enqueue_and_leave(cl_kernel kernel, const size_t *offset, const size_t global[2],
                              const size_t *local) {
    cl_event never = clCreateUserEvent(context, NULL);
    clEnqueueNDRangeKernel(queue, kernel, global[1] ? 2 : 1, offset, global, local, 1, &never,
                           NULL);
    _Exit(EXIT_SUCCESS);
}

/* The kernel's parameters are an input, an output of ROUNDED floats, and `n`. */
static cl_kernel prepare(const char *input, const char *body, size_t input_bytes, int n) {
    cl_kernel kernel = build_body(input, body);
    set_buffer(kernel, 0, unwritten(0, input_bytes));
    set_buffer(kernel, 1, unwritten(0, ROUNDED * sizeof(float)));
    clSetKernelArg(kernel, 2, sizeof n, &n);
    return kernel;
}

#define TAKING(type) "global const " type " *in, global float *out, int n"

static void enqueue_rounded(const char *input, const char *body, size_t input_bytes, int n) {
    enqueue_and_leave(prepare(input, body, input_bytes, n), NULL, (size_t[]){ROUNDED, 0},
                      (size_t[]){GROUP});
}

static void enqueue_floats(const char *mistaken, const char *mended) {
    enqueue_rounded(TAKING("float"), wrong ? mistaken : mended, COUNT * sizeof(float), COUNT);
}

static void guard_missing(void) {
    enqueue_floats("out[i] = in[i];", "if (i < n) out[i] = in[i];");
}

static void guard_one_too_wide(void) {
    enqueue_floats("if (i <= n) out[i] = in[i];", "if (i < n) out[i] = in[i];");
}

static void guard_misses_neighbour(void) {
    enqueue_floats("if (i < n) out[i] = in[i + 1];", "if (i < n) out[i] = in[min(i + 1, n - 1)];");
}

static void unsigned_index_wraps(void) {
    enqueue_floats("uint u = i; if (u < n) out[i] = in[u - 1];",
                   "uint u = i; if (u >= 1 && u < n) out[i] = in[u - 1];");
}

static void loop_one_too_far(void) {
    enqueue_floats("float s = 0; for (int k = 0; k <= n; k++) s += in[k]; out[i] = s;",
                   "float s = 0; for (int k = 0; k < n; k++) s += in[k]; out[i] = s;");
}

/* The guard turns no work-item away, so the launch itself shows no trace of it. */
static void guard_given_bytes(void) {
    enqueue_rounded(TAKING("float"), "if (i >= n) return;\nout[i] = in[i];", COUNT * sizeof(float),
                    wrong ? COUNT * sizeof(float) : COUNT);
}

static void guard_joined_by_or(void) {
    const char *body =
        wrong ? "int y = get_global_id(1); if (i >= n && y >= n) return;\nout[y * n + i] = 1;"
              : "int y = get_global_id(1); if (i >= n || y >= n) return;\nout[y * n + i] = 1;";
    enqueue_and_leave(prepare(TAKING("float"), body, 4, 32), NULL, (size_t[]){40, 40},
                      (size_t[]){8, 8});
}

static void reversed_from_length(void) {
    enqueue_floats("if (i < n) out[i] = in[n - i];", "if (i < n) out[i] = in[n - 1 - i];");
}

static void clamped_to_length(void) {
    enqueue_floats("if (i < n) out[i] = in[clamp(i + 1, 0, n)];",
                   "if (i < n) out[i] = in[clamp(i + 1, 0, n - 1)];");
}

static void groups_rounded_down(void) {
    enqueue_rounded(TAKING("float"), "out[i] = in[get_group_id(0)];",
                    (size_t)(wrong ? COUNT : ROUNDED) / GROUP * sizeof(float), 0);
}

static void index_overflows(void) {
    enqueue_and_leave(
        prepare(TAKING("uchar"), wrong ? "out[0] = in[(short)i];" : "out[0] = in[i];", 60000, 0),
        NULL, (size_t[]){60000, 0}, NULL);
}

static void packed_triples_unguarded(void) {
    enqueue_rounded(TAKING("float3"), "out[i] = length(in[i]);",
                    wrong ? 3 * sizeof(float) * COUNT : ROUNDED * sizeof(cl_float3), 0);
}

static void size_in_elements(void) {
    enqueue_rounded(TAKING("float"), "if (i < n) out[i] = in[i];",
                    wrong ? COUNT : COUNT * sizeof(float), COUNT);
}

static void packed_triples(void) {
    enqueue_rounded(TAKING("float3"), "if (i < n) out[i] = length(in[i]);",
                    COUNT * (wrong ? 3 * sizeof(float) : sizeof(cl_float3)), COUNT);
}

static void floats_for_longs(void) {
    enqueue_rounded(TAKING("long"), "if (i < n) out[i] = in[i];",
                    COUNT * (wrong ? sizeof(int) : sizeof(cl_long)), COUNT);
}

#define PARTICLE "typedef struct { float3 place; float mass; } particle;\n"

static void struct_unpadded(void) {
    preamble = PARTICLE;
    enqueue_rounded(TAKING("particle"), "if (i < n) out[i] = in[i].mass;",
                    COUNT * sizeof(float) * (wrong ? 4 : 8), COUNT);
}

static void struct_value_unpadded(void) {
    preamble = PARTICLE;
    cl_kernel kernel = build_body("particle p, global float *out", "out[i] = p.mass;");
    clSetKernelArg(kernel, 0, sizeof(float) * (wrong ? 4 : 8), (float[8]){0});
    set_buffer(kernel, 1, unwritten(0, BYTES));
    launch(kernel, N, 0);
}

/* Nothing is out of bounds here, so only the program's own failure makes this a finding. */
static void struct_larger_on_host(void) {
    preamble = "typedef struct { float x, y, z; } point;\n";
    launch(prepare(TAKING("point"), "out[i] = in[i].y;",
                   ROUNDED * (wrong ? sizeof(cl_float3) : 3 * sizeof(float)), 0),
           ROUNDED, GROUP);
    exit(wrong);
}

static void vectors_counted_as_floats(void) {
    enqueue_rounded(TAKING("float4"), "if (i < n) out[i] = length(in[i]);", COUNT * sizeof(float),
                    wrong ? COUNT : COUNT / 4);
}

static void vector_load_misaligned(void) {
    enqueue_floats("if (i < 9) out[i] = length(((global const float4 *)(in + n / 999))[i]);",
                   "if (i < 9) out[i] = length(vload4(i, in + n / 999));");
}

static void vector_store_misaligned(void) {
    enqueue_floats("if (i < 9) *(global float2 *)(out + 3 * i) = (float2)(in[i], n);",
                   "if (i < 9) vstore2((float2)(in[i], n), 0, out + 3 * i);");
}

static void global_size_as_end(void) {
    enqueue_and_leave(prepare(TAKING("float"), "out[i] = n;", 4, 0), (size_t[]){GROUP},
                      (size_t[]){ROUNDED - (wrong ? 0 : GROUP), 0}, NULL);
}

static void rows_unguarded(void) {
    const char *body = wrong ? "int y = get_global_id(1); if (i < n) out[y * n + i] = 1;"
                             : "int y = get_global_id(1); if (i < n && y < 34) out[y * n + i] = 1;";
    enqueue_and_leave(prepare(TAKING("float"), body, 4, 30), NULL, (size_t[]){32, 40},
                      (size_t[]){8, 8});
}

static void stray_among_billions(void) {
    const char *body = wrong ? "out[0] = in[get_global_id(0) / 1000000];"
                             : "out[0] = in[get_global_id(0) / 1000001];";
    enqueue_and_leave(prepare(TAKING("uchar"), body, 3000, 0), NULL, (size_t[]){3000000064, 0},
                      (size_t[]){GROUP});
}

/* Only values in memory keep these accesses inside, so nothing can be proved against them. */
static void guarded_by_data(void) {
    enqueue_floats("for (int k = 0; in[k] != 0; k++) out[k] = 1;\n"
                   "if (in[0] > 0) out[i + 5000] = 1;",
                   "out[(int)in[0]] = 1;");
}

static void optional_buffer_absent(void) {
    cl_kernel kernel = prepare(TAKING("float"), "if (in) out[i + n] = in[i];", 4, ROUNDED);
    set_buffer(kernel, 0, NULL);
    launch(kernel, ROUNDED, GROUP);
}

static void macro_of_another_part(void) {
    const char *sources[] = {"#define COUNT 4096\nint last(void) { return COUNT; }",
                             "#ifndef COUNT\n#define COUNT 1\n#endif\n"
                             "kernel void work(global int *out) { out[COUNT] = 1; }"};
    cl_program parts[2];
    for (size_t i = 0; i < 2; i++) {
        parts[i] = clCreateProgramWithSource(context, 1, &sources[i], NULL, NULL);
        clCompileProgram(parts[i], 1, &device, "", 0, NULL, NULL, NULL, NULL);
    }
    cl_program whole = clLinkProgram(context, 1, &device, "", 2, parts, NULL, NULL, NULL);
    cl_kernel kernel = clCreateKernel(whole, "work", NULL);
    set_buffer(kernel, 0, unwritten(0, BYTES));
    launch(kernel, 1, 1);
}

/* ---- Regions */

static void read_corner(const size_t region[3], size_t row_pitch) {
    static int corner[4 * N];
    const size_t zero[3] = {0};
    clEnqueueReadBufferRect(queue, zeros(0, BYTES), CL_TRUE, zero, zero, region, row_pitch, 0, 0, 0,
                            corner, 0, NULL, NULL);
}

static void region_height_in_bytes(void) {
    read_corner((size_t[]){32, wrong ? 32 : 8, 1}, SIDE * sizeof(int));
}

static void region_a_row_too_tall(void) {
    read_corner((size_t[]){32, SIDE + wrong, 1}, SIDE * sizeof(int));
}

static void region_depth_zero(void) {
    read_corner((size_t[]){32, 8, !wrong}, SIDE * sizeof(int));
}

static void pitch_in_elements(void) {
    read_corner((size_t[]){32, 8, 1}, wrong ? SIDE : SIDE * sizeof(int));
}

static void read_pixels(size_t width, size_t row_pitch) {
    static float pixels[SIDE][SIDE][4];
    clEnqueueReadImage(queue, square_image(CL_FLOAT, SIDE), CL_TRUE, (size_t[3]){0},
                       (size_t[]){width, SIDE, 1}, row_pitch, 0, pixels, 0, NULL, NULL);
}

static void image_width_in_bytes(void) {
    read_pixels(wrong ? SIDE * sizeof(cl_float4) : SIDE, 0);
}

static void image_pitch_in_pixels(void) {
    read_pixels(SIDE, wrong ? SIDE : SIDE * sizeof(cl_float4));
}

static void image_sides_swapped(void) {
    static float pixels[SIDE][SIDE][4];
    const cl_image_desc size = {
        .image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = SIDE, .image_height = 1};
    cl_mem image =
        clCreateImage(context, 0, &(cl_image_format){CL_RGBA, CL_FLOAT}, &size, NULL, NULL);
    clEnqueueReadImage(queue, image, CL_TRUE, (size_t[3]){0},
                       (size_t[]){wrong ? 1 : SIDE, wrong ? SIDE : 1, 1}, 0, 0, pixels, 0, NULL,
                       NULL);
}

/* A driver that refuses the image leaves only a suspicion, which the program's failure confirms. */
static void new_image_pitch_in_pixels(void) {
    static float pixels[SIDE][SIDE][4];
    const cl_image_desc size = {.image_type = CL_MEM_OBJECT_IMAGE2D,
                                .image_width = SIDE,
                                .image_height = SIDE,
                                .image_row_pitch = wrong ? SIDE : sizeof *pixels};
    if (!clCreateImage(context, CL_MEM_COPY_HOST_PTR, &(cl_image_format){CL_RGBA, CL_FLOAT}, &size,
                       pixels, NULL))
        exit(EXIT_FAILURE);
}

/* ---- Image functions */

#define NEAREST "const sampler_t plain = CLK_FILTER_NEAREST | CLK_ADDRESS_CLAMP;\n"

static void launch_on_image(const char *parameter, const char *body, cl_channel_type type) {
    cl_kernel kernel = build_body(parameter, body);
    set_buffer(kernel, 0, square_image(type, SIDE));
    set_buffer(kernel, 1, unwritten(0, BYTES));
    launch(kernel, SIDE, 0);
}

#define READING "read_only image2d_t photo, global float *out"

static void float_read_of_integers(void) {
    launch_on_image(READING, NEAREST "out[i] = read_imagef(photo, plain, (int2)(i, 0)).x;",
                    wrong ? CL_UNSIGNED_INT8 : CL_UNORM_INT8);
}

static void signed_read_in_helper(void) {
    preamble =
        NEAREST "#define FETCH(from, x) read_imagei((from), plain, (int2)(x, 0))\n"
                "int red(int x, read_only image2d_t source) { return FETCH(source, x).x; }\n";
    launch_on_image(READING, "out[i] = red(i, photo);", wrong ? CL_UNSIGNED_INT8 : CL_SIGNED_INT8);
}

static void integer_write_of_floats(void) {
    launch_on_image("write_only image2d_t photo, global float *out",
                    "write_imageui(photo, (int2)(i, 0), (uint4)(255));",
                    wrong ? CL_UNORM_INT8 : CL_UNSIGNED_INT8);
}

static void integers_filtered_linearly(void) {
    preamble = wrong ? "const sampler_t plain = CLK_FILTER_LINEAR | CLK_ADDRESS_CLAMP;\n" : NEAREST;
    launch_on_image(READING, "out[i] = read_imageui(photo, plain, (float2)(i, 0)).x;",
                    CL_UNSIGNED_INT8);
}

static void function_chosen_by_format(void) {
    launch_on_image(READING,
                    NEAREST "out[i] = get_image_width(photo) > 99\n"
                            "  ? read_imagef(photo, plain, (int2)(i, 0)).x\n"
                            "  : read_imageui(photo, plain, (int2)(i, 0)).x;",
                    CL_UNSIGNED_INT8);
}

static void unused_image_as_placeholder(void) {
    cl_kernel kernel =
        build_body(READING ", int use",
                   wrong ? NEAREST "out[i] = use == 1 ? read_imageui(photo, plain, (int2)i).x : 0;"
                         : NEAREST "if (use) out[i] = read_imageui(photo, plain, (int2)i).x;");
    set_buffer(kernel, 0, square_image(CL_FLOAT, SIDE));
    set_buffer(kernel, 1, unwritten(0, BYTES));
    clSetKernelArg(kernel, 2, sizeof(int), &(int){0});
    launch(kernel, SIDE, 0);
}

static void flat_image_for_volume(void) {
    launch_on_image(wrong ? "read_only image3d_t photo, global float *out" : READING,
                    "out[i] = get_image_width(photo);", CL_FLOAT);
}

static void stray_beside_image(void) {
    cl_kernel kernel =
        build_body(READING, NEAREST "out[i] = read_imagef(photo, plain, (int2)(i, 0)).x;");
    set_buffer(kernel, 0, square_image(CL_FLOAT, SIDE));
    set_buffer(kernel, 1, unwritten(0, wrong ? N : BYTES));
    enqueue_and_leave(kernel, NULL, (size_t[]){N, 0}, NULL);
}

#define OUTSIDE(function, mention, advice) ADVISED(function, "out-of-bounds", mention, advice)

const test_case cause_cases[] = {
    OUTSIDE(guard_missing, "work-item 1000 reads in[1000]", "guard the line"),
    OUTSIDE(guard_one_too_wide, "work-item 1000 reads in[1000]", "`<=`"),
    OUTSIDE(guard_misses_neighbour, "work-item 999 reads in[1000]", "Clamp"),
    OUTSIDE(unsigned_index_wraps, "work-item 0 reads", "below zero"),
    OUTSIDE(loop_one_too_far, "work-item 0 reads in[1000]", "`<=`"),
    OUTSIDE(guard_given_bytes, "in[1000]", "the sizes that the kernel is given"),
    OUTSIDE(guard_joined_by_or, "outside", "in any one dimension"),
    OUTSIDE(reversed_from_length, "work-item 0 reads in[1000]", "`n - 1`"),
    OUTSIDE(clamped_to_length, "work-item 999 reads in[1000]", "`n - 1`"),
    OUTSIDE(groups_rounded_down, "in[15]", "all 16 groups"),
    OUTSIDE(index_overflows, "in[-32768]", "overflows"),
    OUTSIDE(packed_triples_unguarded, "in[750]", "cl_float3"),
    OUTSIDE(size_in_elements, "in[250]", "multiply it by 4"),
    OUTSIDE(packed_triples, "in[750]", "cl_float3"),
    OUTSIDE(floats_for_longs, "in[500]", "long takes 8 bytes on the device"),
    OUTSIDE(struct_unpadded, "in[500]",
            "particle takes 32 bytes on the device, but the host gives it 16"),
    ADVISED(struct_value_unpadded, "argument", "16 bytes", "padding"),
    ADVISED(struct_larger_on_host, "argument", "one point takes 12", "layouts differ"),
    OUTSIDE(vectors_counted_as_floats, "in[250]", "only the 250 vectors"),
    OUTSIDE(vector_load_misaligned, "misaligned", "vload4"),
    OUTSIDE(vector_store_misaligned, "work-item 1 writes out[3] misaligned", "vstore2"),
    OUTSIDE(global_size_as_end, "work-item 1024 writes", "global offset"),
    OUTSIDE(rows_unguarded, "(4,34,0)", "lets surplus work-items through in dimension 1"),
    OUTSIDE(stray_among_billions, "work-item 3000000000 reads in[3000]", "guard the line"),
    CASE(guarded_by_data, "none", "-"),
    CASE(macro_of_another_part, "none", "-"),
    CASE(optional_buffer_absent, "none", "-"),
    OUTSIDE(region_height_in_bytes, "{32, 32, 1}", "Give the second in rows"),
    OUTSIDE(region_a_row_too_tall, "{32, 17, 1}", "Keep origin + region"),
    ADVISED(region_depth_zero, "api-error", "{32, 8, 0}", "Give 1"),
    OUTSIDE(pitch_in_elements, "row pitch is only 16", "Pitches count bytes"),
    OUTSIDE(image_width_in_bytes, "{256, 16, 1}", "count pixels, not bytes"),
    OUTSIDE(image_pitch_in_pixels, "host's row pitch", "Pitches count bytes"),
    OUTSIDE(image_sides_swapped, "{1, 16, 1}", "width first"),
    OUTSIDE(new_image_pitch_in_pixels, "only 16 bytes", "Pitches count bytes"),
    ADVISED(float_read_of_integers, "argument", "CL_UNORM_INT8, or a float", "read_imageui"),
    ADVISED(signed_read_in_helper, "argument", "read_imagei on photo", "read_imageui"),
    ADVISED(integer_write_of_floats, "argument", "holds CL_UNORM_INT8", "write_imagef"),
    ADVISED(integers_filtered_linearly, "argument", "linear filter", "CLK_FILTER_NEAREST"),
    CASE(unused_image_as_placeholder, "none", "-"),
    CASE(function_chosen_by_format, "none", "-"),
    ADVISED(flat_image_for_volume, "argument", "an image2d_t", "dimensions"),
    OUTSIDE(stray_beside_image, "out[64]", "multiply it by 4"),
    {0},
};

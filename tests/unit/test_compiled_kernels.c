/* What NVIDIA's compiler makes of ordinary kernels must stream at sizes beyond any card, and its
 * assembler must accept the edited PTX. Nothing runs, so the arrays take no memory. */
#include "binary_rig.h"

#include "base/child.h"

#define SIDE INT64_C(51712)
#define ARRAY_BYTES (64 * GIB)

static const char source[] =
    "#define KERNEL extern \"C\" __global__ void\n"
    "#define ID(d) (blockIdx.d * blockDim.d + threadIdx.d)\n"
    "#define FLAT ((long)blockIdx.x * blockDim.x + threadIdx.x)\n"
    "template <class T> __device__ void star(const float *a, float *b, T w, T h) {\n"
    "    T x = ID(x), y = ID(y), i = y * w + x;\n"
    "    if (x > 0 && y > 0 && x < w - 1 && y < h - 1)\n"
    "        b[i] = 0.25f * (a[i - 1] + a[i + 1] + a[i - w] + a[i + w]);\n"
    "}\n"
    "KERNEL star_int(float *a, float *b, long w, long h) { star<int>(a, b, w, h); }\n"
    "KERNEL star_long(float *a, float *b, long w, long h) { star<long>(a, b, w, h); }\n"
    "KERNEL star_size(float *a, float *b, long w, long h) { star<size_t>(a, b, w, h); }\n"
    "KERNEL volume(float *a, float *b, long w, long h) {\n"
    "    long i = (ID(z) * h + ID(y)) * w + ID(x);\n"
    "    b[i] = ID(z) ? a[i] + a[i - w * h] : 0;\n"
    "}\n"
    /* These two find rows and mirror them in the ways of CuPy's filters. */
    "__device__ long row_of(unsigned long i, unsigned long w) {\n"
    "    return w & (w - 1) ? i / w : i >> __popcll(w - 1);\n"
    "}\n"
    "KERNEL reflect(float *a, float *b, long w, long h) {\n"
    "    long i = FLAT, y = row_of(i, w), x = i - y * w;\n"
    "    for (int k = -8; i < w * h && k <= 8; k++) {\n"
    "        long r = (y + k < 0 ? -1 - (y + k) : y + k) % (2 * h);\n"
    "        b[i] += a[min(r, 2 * h - 1 - r) * w + x];\n"
    "    }\n"
    "}\n"
    "KERNEL mirror(float *a, float *b, long w, long h) {\n"
    "    long i = FLAT, y = row_of(i, w), x = i - y * w;\n"
    "    for (int k = -1; i < w * h && k <= 1; k++) {\n"
    "        long r = 1 + (abs(y + k) - 1) % (2 * h - 2);\n"
    "        b[i] += a[min(r, 2 * h - 2 - r) * w + x];\n"
    "    }\n"
    "}\n"
    "__device__ __noinline__ long place() { return FLAT; }\n"
    "KERNEL chatty(float *a, float *b, long w, long h) {\n"
    "    long i = place();\n"
    "    assert(a[i] >= 0);\n"
    "    if (a[i] == w)\n"
    "        printf(\"%s %ld\\n\", \"at\", i);\n"
    "    b[i] = sinf(a[i]);\n"
    "}\n";

static binary_rig rig;
static text ptx, edited;

/* The double cannot interpret all of this code, so it is only kept. */
static spw_status keep_binary(device *self, const text *binary, const compile_request *request,
                              program_facts *facts, device_program **program) {
    (void)request;
    text_free(&edited);
    text_printf(&edited, "%s", binary->bytes + cuda_image_offset(strlen(binary->bytes)));
    *facts = (program_facts){.max_group_size = 1024};
    *program = (device_program *)self;
    return text_status(&edited);
}

static void drop_program(device *self, device_program *program) {
    (void)self;
    (void)program;
}

void set_up(void) {
    static backend hooks;
    device *compiler = nvrtc_device(90);
    const compile_request request = {source, "user.cu", .entry = "volume",
                                     .include_dirs = (const char *const[]){NULL}, .flags = ""};
    text symbols = {0};
    if (!ptx.length)
        assert_ok(compiler->hooks->compile_ptx(compiler, &request, &symbols, &ptx));
    text_free(&symbols);
    rig_open(&rig, 256 * MIB);
    hooks = *rig.device->hooks;
    hooks.load = keep_binary;
    hooks.unload = drop_program;
    rig.device->hooks = &hooks;
}

void tear_down(void) {
    spw_context_destroy(rig.engine);
    text_free(&edited);
}

static void describe(const char *entry) {
    assert_ok(rig_describe(&rig, &ptx, entry, (pointer_place[]){{0, 0}, {1, 0}}, 2));
}

static void require_streaming(const char *entry, int64_t width, int64_t height,
                              cuda_launch launch) {
    describe(entry);
    const engine_argument arguments[] = {{.value = &width},
                                         {.value = &width},
                                         {.value = &width},
                                         {.value = &height},
                                         {.array = rig_array(&rig, ARRAY_BYTES)},
                                         {.array = rig_array(&rig, ARRAY_BYTES)}};
    assert_ok(rig_check(&rig, arguments, launch));
    assert_true(engine_description(rig.kernel)->traits.is_confined);
}

static cuda_launch flat_over(int64_t width, int64_t height) {
    return (cuda_launch){{divide_up((uint64_t)(width * height), 128)}, {128}};
}

TEST(stencils_stream_with_any_type_of_index) {
    require_streaming("star_int", 40000, 39999, (cuda_launch){{1250, 5000}, {32, 8}});
    require_streaming("star_long", SIDE, SIDE, (cuda_launch){{SIDE / 256, SIDE}, {256}});
    require_streaming("star_size", SIDE, SIDE - 1, (cuda_launch){{SIDE / 32, SIDE / 8}, {32, 8}});
    require_streaming("volume", 1280, 1280, (cuda_launch){{40, 320, 640}, {32, 4, 2}});
}

TEST(filters_stream_with_mirrored_edges) {
    static const int64_t shapes[][2] = {{65536, 65536}, {30011, 30000}, {90001, 150001}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const int64_t width = shapes[i][0], height = shapes[i][1];
        require_streaming("reflect", width, height, flat_over(width, height));
        require_streaming("mirror", width, height, flat_over(width, height));
    }
}

TEST(printing_and_asserting_do_not_stop_streaming) {
    require_streaming("chatty", SIDE, SIDE, flat_over(SIDE, SIDE));
    assert_true(engine_description(rig.kernel)->traits.prints);
}

TEST(the_assembler_accepts_edited_kernels) {
    static const char *const entries[] = {"star_long", "chatty"};
    static const char *const words[] = {
        "/bin/sh", "-c", "exec ptxas -arch=sm_90 -o /dev/null -ias \"$(cat)\"", NULL};
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        describe(entries[i]);
        text output = {0}, log = {0};
        child_end end;
        assert_ok(child_filter(words, 60, edited.bytes, &output, &log, &end));
        /* An older toolkit may stand beside a newer NVRTC. */
        bool is_missing = end.code == 127 || strstr(text_string(&log), "Unsupported .version");
        if (!is_missing && (end.code || end.signal))
            assert_string_equal(text_string(&log), "no failure");
        text_free(&output);
        text_free(&log);
        if (is_missing)
            skip();
    }
}

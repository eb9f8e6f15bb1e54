/* The engine, in contexts that plain OpenCL or CUDA calls have made, on every device that is here.
 * With the CUDA doubles loaded it leaves copies and fills out, since the doubles cannot run them.
 */
#include "unit.h"

#include <stdlib.h>

#include "device/cuda/cuda.h"
#include "device/opencl/opencl.h"
#include "runtime/engine.h"
#include "source/compiler.h"
#include "source/generated.h"
#include "support/cuda/double.h"

#define BUDGET MIB

enum {
    ARRAYS = 2,
    WORDS = 800011,
    BYTES = 4 * WORDS,
    GROUP = 64,
    RANDOM_STEPS = 60
};

/* The same as `blend` in the doubles' kernels.cu. */
static const char opencl_source[] =
    "// spillway: read in[i0-1 ... i0+1], overwrite out[i0]\n"
    "__kernel void blend(__global const uint *in, __global uint *out, long n) {\n"
    "    long i = get_global_id(0);\n"
    "    if (i < n)\n"
    "        out[i] = i && i < n - 1 ? in[i - 1] + 3 * in[i + 1] : 7;\n"
    "}\n";

/* The owner's calls that the library has no use for. */
static struct owner_calls {
    __typeof__(clGetContextInfo) *context_info;
    int (*create)(cuda_context *, unsigned, int);
    int (*destroy)(cuda_context);
} owner;

/* An engine, and beside each of its arrays the bytes that the array should hold. A rig is too
 * large for the stack. */
typedef struct rig {
    spw_context *engine;
    spw_kernel *blend;
    spw_report compiled;
    spw_array *arrays[ARRAYS];
    uint32_t expected[ARRAYS][WORDS];
    uint64_t seed;
} rig;

/* The CUDA double runs only the kernels of kernels.cu. OpenCL gets the same one as a description.
 */
static void add_blend(rig *self, language language) {
    device *device;
    assert_ok(engine_device(self->engine, language, &device));
    if (language == LANGUAGE_CUDA) {
        assert_ok(spw_kernel_load(self->engine, UNIT_FOLDER "/../devices/cuda/kernels.cu", "blend",
                                  NULL, &self->blend));
        return;
    }
    const strided_range own = {.step.times = 1, .length.times = 1};
    const strided_range neighbours = {.first.times = -1, .step.times = 1, .length.times = 3};
    generated_kernel written;
    kernel_description description;
    generated_init(&written, "blend", 0);
    generated_add_array(&written, "in", SPW_TYPE_UINT32, ACCESS_READ, &neighbours);
    generated_add_array(&written, "out", SPW_TYPE_UINT32, ACCESS_OVERWRITE, &own);
    generated_add_scalar(&written, "n", SPW_TYPE_INT64);
    text_printf(&written.body,
                "long i = (long)GROUP_INDEX(0) * %d + ITEM_INDEX;\n"
                "if (i < n) out[i] = i && i < n - 1 ? in[i - 1] + 3 * in[i + 1] : 7;\n",
                GROUP);
    assert_ok(generated_describe(&written, &(compiler){device, &self->compiled}, &device->facts,
                                 &description));
    assert_ok(engine_add_kernel(self->engine, &description, &self->blend));
    description_finish(&description);
}

static void rig_init(rig *self, foreign_context adopted) {
    const spw_options options = {sizeof options, .memory = BUDGET};
    memset(self, 0, sizeof *self);
    self->seed = 1;
    assert_ok(engine_create(&options, &adopted, &self->engine));
    add_blend(self, adopted.backend->language);
    for (int a = 0; a < ARRAYS; a++) {
        void *data;
        for (size_t i = 0; i < WORDS; i++)
            self->expected[a][i] = (uint32_t)draw(&self->seed, UINT32_MAX);
        assert_ok(spw_array_create(self->engine, SPW_TYPE_UINT8, 1, &(uint64_t){BYTES},
                                   &self->arrays[a]));
        assert_ok(spw_array_acquire(self->arrays[a], SPW_ACCESS_OVERWRITE, &data));
        memcpy(data, self->expected[a], BYTES);
        assert_ok(spw_array_release(self->arrays[a]));
    }
}

static void assert_as_expected(const rig *self) {
    for (int a = 0; a < ARRAYS; a++) {
        void *data;
        assert_ok(spw_array_acquire(self->arrays[a], SPW_ACCESS_READ, &data));
        assert_true(memcmp(data, self->expected[a], BYTES) == 0);
        assert_ok(spw_array_release(self->arrays[a]));
    }
}

static void blend(rig *self, uint64_t from) {
    int64_t n = WORDS;
    const engine_argument arguments[] = {
        {.array = self->arrays[from]}, {.array = self->arrays[1 - from]}, {.value = &n}};
    const spw_launch_options grid = {sizeof grid, 1, {WORDS}, {GROUP}, .pad = true};
    assert_ok(engine_launch(self->blend, arguments, &grid, NULL));
    const uint32_t *in = self->expected[from];
    for (int64_t i = 0; i < n; i++)
        self->expected[1 - from][i] = i && i < n - 1 ? in[i - 1] + 3 * in[i + 1] : 7;
}

static void copy(rig *self, uint64_t to, uint64_t to_offset, uint64_t from, uint64_t from_offset,
                 uint64_t bytes) {
    assert_ok(engine_copy(self->arrays[to], to_offset, self->arrays[from], from_offset, bytes));
    memmove((char *)self->expected[to] + to_offset, (char *)self->expected[from] + from_offset,
            bytes);
}

static void fill(rig *self, uint64_t to, uint64_t offset, uint64_t bytes, size_t pattern_bytes) {
    unsigned char pattern[128];
    for (size_t i = 0; i < pattern_bytes; i++)
        pattern[i] = (unsigned char)draw(&self->seed, 256);
    assert_ok(engine_fill(self->arrays[to], offset, bytes, pattern, pattern_bytes));
    for (uint64_t i = 0; i < bytes; i++)
        ((unsigned char *)self->expected[to])[offset + i] = pattern[i & (pattern_bytes - 1)];
}

static void check_running_until(rig *self) {
    const spw_report *report = spw_context_report(self->engine);
    uint64_t before = engine_last_launch(self->engine);
    for (uint64_t step = 0; step < 6; step++)
        blend(self, step % 2);
    assert_int_equal(engine_last_launch(self->engine), before + 6);
    for (int again = 0; again < 2; again++) {
        assert_ok(engine_run_until(self->engine, before + 3));
        assert_int_equal((uint64_t)report->launches_done, before + 3);
    }
    assert_as_expected(self);
    assert_true(report->peak_device_bytes <= BUDGET);
}

/* Every byte comes from the fill, so one pass needs to upload nothing. */
static void check_fusing(rig *self) {
    const spw_report *report = spw_context_report(self->engine), before = *report;
    fill(self, 0, 0, BYTES, 16);
    blend(self, 0);
    copy(self, 0, 4, 1, 0, BYTES - 4);
    blend(self, 0);
    assert_ok(engine_run_until(self->engine, engine_last_launch(self->engine)));
    assert_as_expected(self);
    assert_int_equal(report->passes, before.passes + 1);
    assert_int_equal(report->bytes_to_device, before.bytes_to_device);
}

static void check_random_steps(rig *self) {
    uint64_t *seed = &self->seed;
    for (int step = 1; step <= RANDOM_STEPS; step++) {
        uint64_t unit = UINT64_C(1) << draw(seed, 4), all = BYTES / unit;
        uint64_t count = draw(seed, (all >> (draw(seed, 2) * draw(seed, 20))) + 1);
        uint64_t to = draw(seed, ARRAYS), to_offset = draw(seed, all - count + 1) * unit;
        uint64_t from = draw(seed, ARRAYS), from_offset = draw(seed, all - count + 1) * unit;
        uint64_t kind = draw(seed, 5);
        if (kind == 0)
            blend(self, from);
        else if (kind == 1)
            fill(self, to, to_offset, count * unit, (size_t)1 << draw(seed, 8));
        else
            copy(self, to, to_offset, from, from_offset, count * unit);
        if (step % 10 == 0)
            assert_as_expected(self);
    }
}

static void check_refusals(const rig *self) {
    spw_array *a = self->arrays[0], *b = self->arrays[1];
    uint64_t last = engine_last_launch(self->engine);
    const engine_argument without_n[] = {{.array = a}, {.array = b}, {0}};
    assert_int_equal(engine_launch(self->blend, without_n, &(spw_launch_options){0}, NULL),
                     SPW_ERROR_ARGUMENT);
    assert_int_equal(engine_copy(a, 1, b, 0, BYTES), SPW_ERROR_ARGUMENT);
    assert_int_equal(engine_copy(a, 0, b, UINT64_MAX, 2), SPW_ERROR_ARGUMENT);
    assert_int_equal(engine_fill(a, BYTES, 1, "x", 1), SPW_ERROR_ARGUMENT);
    assert_int_equal(engine_fill(a, 0, 3, "xyz", 3), SPW_ERROR_ARGUMENT);
    assert_int_equal(engine_last_launch(self->engine), last);
}

static void check_engine(rig *self, const device_facts *facts) {
    print_message("%s (%s)\n", facts->info.id, facts->info.name);
    assert_string_equal(spw_context_report(self->engine)->device->id, facts->info.id);
    check_refusals(self);
    check_running_until(self);
    if (same_string(facts->info.name, DOUBLE_NAME))
        return;
    check_fusing(self);
    check_random_steps(self);
}

static cl_uint references_to(cl_context context) {
    cl_uint count = 0;
    assert_int_equal(
        owner.context_info(context, CL_CONTEXT_REFERENCE_COUNT, sizeof count, &count, NULL), 0);
    return count;
}

static void adopt_opencl(const device_facts *facts) {
    static const library_symbol symbol = {"clGetContextInfo",
                                          offsetof(struct owner_calls, context_info), false};
    const char *loader = library_path(&cl, 0);
    assert_ok(library_load("", (const char *const[]){loader, NULL}, &symbol, 1, &owner));
    cl_device_id id = facts->handle.pointer;
    cl_context context = cl.clCreateContext(NULL, 1, &id, NULL, NULL, NULL);
    assert_non_null(context);
    spw_context *engine;
    assert_int_equal(
        engine_create(NULL, &(foreign_context){&opencl_backend, context, .device = NULL}, &engine),
        SPW_ERROR_NO_DEVICE);
    assert_ok(
        engine_create(NULL, &(foreign_context){&opencl_backend, context, .device = id}, &engine));
    assert_true(references_to(context) > 1);
    spw_context_destroy(engine);
    assert_int_equal(references_to(context), 1);
    static rig rig;
    rig_init(&rig, (foreign_context){&opencl_backend, context, .device = id});
    assert_int_equal(cl.clReleaseContext(context), 0);
    check_engine(&rig, facts);
    /* A kernel from a source must serve just as well as the described one. */
    const spw_kernel_options parsed = {sizeof parsed, .source = opencl_source};
    assert_ok(spw_kernel_load(rig.engine, "blend.cl", "blend", &parsed, &rig.blend));
    check_engine(&rig, facts);
    spw_context_destroy(rig.engine);
}

static bool primary_is_active(int id) {
    unsigned flags;
    int is_active;
    assert_int_equal(cu.cuDevicePrimaryCtxGetState(id, &flags, &is_active), 0);
    return is_active;
}

/* The engine's reference keeps a primary context alive after its owner has let go. */
static void adopt_primary_cuda(const device_facts *facts) {
    int id = facts->handle.number;
    cuda_context context;
    static rig rig;
    assert_int_equal(cu.cuDevicePrimaryCtxRetain(&context, id), 0);
    rig_init(&rig, (foreign_context){&cuda_backend, .context = context});
    assert_int_equal(cu.cuDevicePrimaryCtxRelease(id), 0);
    check_engine(&rig, facts);
    spw_context_destroy(rig.engine);
    assert_false(primary_is_active(id));
}

/* The engine takes no hold of the primary context, and leaves the owner's context current and
 * usable. */
static void adopt_created_cuda(const device_facts *facts) {
    static const library_symbol symbols[] = {
        {"cuCtxCreate_v2", offsetof(struct owner_calls, create), false},
        {"cuCtxDestroy_v2", offsetof(struct owner_calls, destroy), false}};
    const char *driver = library_path(&cu, 0);
    assert_ok(
        library_load("", (const char *const[]){driver, NULL}, symbols, COUNT_OF(symbols), &owner));
    int id = facts->handle.number;
    cuda_context primary, context, current;
    cuda_pointer memory;
    static rig rig;
    assert_int_equal(cu.cuDevicePrimaryCtxRetain(&primary, id), 0);
    assert_int_equal(owner.create(&context, 0, id), 0);
    rig_init(&rig, (foreign_context){&cuda_backend, .context = context});
    assert_int_equal(cu.cuDevicePrimaryCtxRelease(id), 0);
    assert_false(primary_is_active(id));
    check_running_until(&rig);
    spw_context_destroy(rig.engine);
    assert_int_equal(cu.cuMemAlloc(&memory, 1), 0);
    assert_int_equal(cu.cuMemFree(memory), 0);
    assert_int_equal(cu.cuCtxPopCurrent(&current), 0);
    assert_ptr_equal(current, context);
    assert_int_equal(owner.destroy(context), 0);
}

TEST(engines_work_in_adopted_contexts) {
    device_list list = {0};
    assert_ok(device_list_all(&list));
    if (list.count == 0) {
        device_list_free(&list);
        exit(SKIPPED);
    }
    for (const device_facts *each = list.items; each < list.items + list.count; each++) {
        if (each->backend == &opencl_backend) {
            adopt_opencl(each);
        } else {
            adopt_primary_cuda(each);
            adopt_created_cuda(each);
        }
    }
    device_list_free(&list);
}

/* Mapped windows as the interposer meets them: a kernel of which only the PTX is known, and arrays
 * of plain bytes into which pointers lead at any place. */
#include "doubles.h"

#include "binary/kernel.h"
#include "runtime/runtime.h"

enum {
    GROUP = 64,
    CELLS = 30011,
    STEPS = 4
};

#define GRANULE (4 * KIB)
#define LAYER_BYTES (CELLS * sizeof(uint32_t))

/* For each q below `layers`: out[q*n + i] = 3 * in[q*n + max(i - 1, 0)] + q. */
static const char ptx[] =
    ".version 8.0\n.target sm_80\n.address_size 64\n"
    ".visible .entry pull(.param .u64 in, .param .u64 out, .param .u32 n, .param .u32 layers) {\n"
    "    .reg .pred %p<2>; .reg .b32 %r<10>; .reg .b64 %rd<6>;\n"
    "    ld.param.u64 %rd0, [in]; ld.param.u64 %rd1, [out];\n"
    "    ld.param.u32 %r0, [n]; ld.param.u32 %r1, [layers];\n"
    "    mov.u32 %r2, %ctaid.x; mov.u32 %r3, %ntid.x; mov.u32 %r4, %tid.x;\n"
    "    mad.lo.s32 %r5, %r2, %r3, %r4;\n"
    "    setp.ge.s32 %p0, %r5, %r0; @%p0 bra DONE;\n"
    "    add.s32 %r6, %r5, -1; max.s32 %r6, %r6, 0; mov.u32 %r7, 0;\n"
    "LAYER:\n"
    "    mad.lo.s32 %r8, %r7, %r0, %r6; mul.wide.s32 %rd2, %r8, 4; add.s64 %rd3, %rd0, %rd2;\n"
    "    ld.global.u32 %r9, [%rd3]; mad.lo.s32 %r9, %r9, 3, %r7;\n"
    "    mad.lo.s32 %r8, %r7, %r0, %r5; mul.wide.s32 %rd4, %r8, 4; add.s64 %rd5, %rd1, %rd4;\n"
    "    st.global.u32 [%rd5], %r9;\n"
    "    add.s32 %r7, %r7, 1; setp.lt.s32 %p1, %r7, %r1; @%p1 bra LAYER;\n"
    "DONE:\n"
    "    ret;\n"
    "}\n";

/* Where the two grids lie. */
typedef struct arrangement {
    uint32_t layers;
    uint64_t array_bytes, starts[2];
    bool is_one_array;
} arrangement;

static spw_context *engine;
static uint32_t *expected[2], *result;

void set_up(void) {
    load_doubles();
}

void tear_down(void) {
    spw_context_destroy(engine);
    free(expected[0]);
    free(expected[1]);
    free(result);
    engine = NULL;
    expected[0] = expected[1] = result = NULL;
    require_nothing_held();
}

static spw_kernel *open_engine(uint64_t budget) {
    const pointer_place pointers[] = {{0, 0}, {1, 0}};
    const text code = {.bytes = (char *)ptx, .length = sizeof ptx - 1};
    const binary_request request = {&code, "pull", pointers, .pointer_count = 2};
    kernel_description description = {0};
    device *device;
    spw_kernel *kernel;
    settings.granule = GRANULE;
    assert_ok(engine_create(&(spw_options){sizeof(spw_options), "cuda:0", .memory = budget}, NULL,
                            &engine));
    assert_ok(engine_device(engine, LANGUAGE_CUDA, &device));
    assert_ok(binary_describe(device, &request, &description));
    assert_ok(engine_add_kernel(engine, &description, &kernel));
    description_finish(&description);
    return kernel;
}

static spw_array *make_array(uint64_t bytes, uint32_t **words) {
    spw_array *array;
    assert_non_null(*words = malloc(bytes));
    for (uint32_t i = 0; i < bytes / 4; i++)
        (*words)[i] = i * 2654435761u;
    assert_ok(spw_array_create(engine, SPW_TYPE_UINT8, 1, &bytes, &array));
    assert_ok(engine_open_part(array, (span){0, bytes}, SPW_ACCESS_OVERWRITE));
    assert_ok(engine_write(array, (span){0, bytes}, *words));
    return array;
}

static void pull_on_host(const uint32_t *in, uint32_t *out, uint32_t layers) {
    for (uint32_t q = 0; q < layers; q++)
        for (uint32_t i = 0; i < CELLS; i++)
            out[q * CELLS + i] = 3 * in[q * CELLS + (i ? i - 1 : 0)] + q;
}

/* Runs the steps in a fifth of the grids' size, compares all bytes, and counts the passes. */
static uint64_t check_steps(arrangement grids) {
    const uint64_t budget = 2 * (uint64_t)grids.layers * LAYER_BYTES / 5, unused = 0;
    const spw_launch_options grid = {sizeof grid,
                                     3,
                                     {round_up(CELLS, GROUP), 1, 1},
                                     {GROUP, 1, 1},
                                     .allow_narrow_indices = true};
    const uint32_t n = CELLS;
    const size_t second = grids.is_one_array ? 0 : 1;
    spw_kernel *kernel = open_engine(budget);
    spw_array *arrays[2] = {make_array(grids.array_bytes, &expected[0])};
    arrays[1] = second ? make_array(grids.array_bytes, &expected[1]) : arrays[0];
    uint32_t *words[2] = {expected[0] + grids.starts[0] / 4,
                          expected[second] + grids.starts[1] / 4};
    for (size_t step = 0; step < STEPS; step++) {
        const size_t in = step % 2, out = 1 - in;
        const engine_argument arguments[] = {{.value = &unused},
                                             {.value = &unused},
                                             {.value = &n},
                                             {.value = &grids.layers},
                                             {arrays[in], .start = grids.starts[in]},
                                             {arrays[out], .start = grids.starts[out]}};
        assert_ok(engine_check_streaming(kernel, arguments, &grid, NULL, budget));
        assert_ok(engine_launch(kernel, arguments, &grid, NULL));
        pull_on_host(words[in], words[out], grids.layers);
    }
    assert_non_null(result = malloc(grids.array_bytes));
    for (size_t i = 0; i <= second; i++) {
        assert_ok(engine_open_part(arrays[i], (span){0, grids.array_bytes}, SPW_ACCESS_READ));
        assert_ok(engine_read(arrays[i], (span){0, grids.array_bytes}, result));
        assert_true(memcmp(result, expected[i], grids.array_bytes) == 0);
    }
    assert_int_equal(counts.kernel_host_bytes, 0);
    assert_true(spw_context_report(engine)->peak_device_bytes <= budget);
    return spw_context_report(engine)->passes;
}

TEST(allocations_that_a_pool_has_rounded_up) {
    assert_int_equal(check_steps((arrangement){5, .array_bytes = round_up(5 * LAYER_BYTES, 512)}),
                     1);
}

TEST(layers_that_start_within_their_allocations) {
    const arrangement grids = {3, 9 * LAYER_BYTES, .starts = {4 * LAYER_BYTES + 36, 1024}};
    assert_int_equal(check_steps(grids), 1);
}

TEST(two_plain_grids_in_one_allocation) {
    const uint64_t distance = round_up(LAYER_BYTES, 512);
    const arrangement grids = {1, 1024 + distance + LAYER_BYTES, {1024 + distance, 1024}, true};
    assert_int_equal(check_steps(grids), 1);
}

TEST(two_structures_of_arrays_in_one_allocation) {
    assert_int_equal(check_steps((arrangement){3, 6 * LAYER_BYTES, {0, 3 * LAYER_BYTES}, true}), 1);
}

TEST(a_sparse_buffer_that_lacks_memory_leaves_nothing_behind) {
    const span backed[] = {{GRANULE, 3 * GRANULE}, {9 * GRANULE, 10 * GRANULE}};
    device_buffer *buffer;
    open_engine(MIB);
    device *device = engine->device;
    const double_counts before = counts;
    for (uint64_t granules = 0; granules < 3; granules++) {
        settings.memory = before.device_bytes + granules * GRANULE;
        assert_int_equal(device->hooks->allocate_sparse(device, backed, 2, &buffer),
                         SPW_ERROR_DEVICE_MEMORY);
        assert_int_equal(counts.objects, before.objects);
        assert_int_equal(counts.device_bytes, before.device_bytes);
    }
    settings.memory += GRANULE;
    assert_ok(device->hooks->allocate_sparse(device, backed, 2, &buffer));
    device->hooks->release(device, buffer);
}

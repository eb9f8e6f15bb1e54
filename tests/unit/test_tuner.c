/* Choosing the size of cache tiles, on modelled devices and on a real one. */
#include "unit.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/runtime.h"

enum {
    DEPTH = 64,
    WORDS = 1 << 20
};

/* A device whose cache holds so many MiB, for a kernel that gains this factor from it. */
typedef struct modelled {
    double cache, gain;
    uint64_t scant; /* subrounds are so many sixteenths smaller than asked for */
} modelled;

static double launch_seconds(modelled device, uint64_t bytes) {
    double hits = fmax(fmin(3 - 2 * (double)bytes / MIB / device.cache, 1), 0);
    return 2e-6 + (double)bytes / 2e12 / (1 + hits * (device.gain - 1));
}

/* Begins a pass of this many launches over one array, with a work-item for each byte and without a
 * budget. */
static void begin_layered_pass(tuner *self, size_t depth, uint64_t bytes, host_traffic traffic,
                               uint64_t layers) {
    static launch launches[DEPTH];
    for (size_t k = 0; k < depth; k++)
        launches[k] =
            (launch){.grid = {.local = {1, 1, 1}, .groups = {bytes, 1, 1}}, .end_group = bytes};
    placement place = {.bytes = bytes};
    pass_array array = {&place, WINDOW_LAYERED, .shape = {layers, bytes / layers},
                        .touched = {0, bytes / layers}};
    const plan plan = {
        {.depth = depth,
         .large_launches = depth,
         .tiles_a_round = (double)depth,
         .launches = launches,
         .arrays = &array,
         .array_count = 1},
        .forecast = {.work_bytes = depth * bytes, .device_seconds = (double)(depth * bytes) / 3e12},
        .is_skewed = true};
    tuner_begin_pass(self, &plan, &(limits){.rates = NOMINAL_RATES}, traffic, true);
}

static void begin_pass(tuner *self, size_t depth, uint64_t bytes, host_traffic traffic) {
    begin_layered_pass(self, depth, bytes, traffic, 1);
}

/* Gives the size that is chosen, in MiB. The sample with the index `disturbed` takes twice as long.
 */
static uint64_t tune(tuner *self, modelled device, int disturbed) {
    assert_ok(tuner_init(self, &(spw_device_info){.type = SPW_DEVICE_GPU}));
    begin_pass(self, DEPTH, 8 * GIB, (host_traffic){0});
    uint64_t swept = 0;
    for (int sample = 0; tuner_is_trying(self); sample++) {
        uint64_t bytes = tuner_tile_bytes(self) / 16 * (16 - device.scant);
        double seconds = DEPTH * launch_seconds(device, bytes) * (sample == disturbed ? 2 : 1);
        const double share = (double)bytes / (8 * GIB);
        if (tuner_wants_sample(self, share, (double)(DEPTH * bytes)))
            tuner_add_sample(self, share, (double)(DEPTH * bytes), seconds);
        swept += bytes;
    }
    assert_in_range(swept, 1, 3 * GIB / 2);
    return tuner_tile_bytes(self) / MIB;
}

TEST(the_size_suits_the_cache_and_never_loses) {
    tuner tuner;
    for (int disturbed = -1; disturbed < 20; disturbed++) {
        assert_int_equal(tune(&tuner, (modelled){24, 1.5, 0}, disturbed), 24);
        assert_int_equal(tune(&tuner, (modelled){48, 3, 0}, disturbed), 48);
        assert_int_equal(tune(&tuner, (modelled){4, 3, 0}, disturbed), 0);
        assert_int_equal(tune(&tuner, (modelled){24, 1, 0}, disturbed), 0);
    }
}

TEST(the_size_is_the_one_that_was_timed) {
    tuner tuner;
    assert_int_equal(tune(&tuner, (modelled){24, 1.5, .scant = 8}, -1), 24);
}

TEST(later_passes_use_the_size_unless_the_host_cannot_keep_up) {
    tuner tuner;
    assert_int_equal(tune(&tuner, (modelled){24, 1.5, 0}, -1), 24);
    begin_pass(&tuner, DEPTH / 2, 8 * GIB, (host_traffic){0});
    assert_false(tuner_is_trying(&tuner));
    assert_int_equal(tuner_tile_bytes(&tuner), 24 * MIB);
    begin_pass(&tuner, DEPTH, 8 * GIB, (host_traffic){.staged_bytes = 8 * GIB});
    assert_int_equal(tuner_tile_bytes(&tuner), 0);
}

TEST(a_pass_that_waits_for_its_file_has_large_tiles) {
    tuner tuner;
    assert_int_equal(tune(&tuner, (modelled){24, 1.5, 0}, -1), 24);
    begin_pass(&tuner, DEPTH, 8 * GIB, (host_traffic){.staged_bytes = GIB});
    assert_int_equal(tuner_tile_bytes(&tuner), 24 * MIB);
    begin_pass(&tuner, DEPTH, 8 * GIB, (host_traffic){GIB, GIB});
    assert_int_equal(tuner_tile_bytes(&tuner), 0);
}

TEST(a_pass_whose_copies_would_undo_the_gain_has_large_tiles) {
    tuner tuner;
    assert_int_equal(tune(&tuner, (modelled){24, 1.5, 0}, -1), 24);
    begin_layered_pass(&tuner, DEPTH, 8 * GIB, (host_traffic){0}, 4);
    assert_int_equal(tuner_tile_bytes(&tuner), 24 * MIB);
    begin_layered_pass(&tuner, DEPTH, 8 * GIB, (host_traffic){0}, 32);
    assert_int_equal(tuner_tile_bytes(&tuner), 0);
}

TEST(short_or_shallow_work_is_not_timed) {
    tuner tuner;
    assert_ok(tuner_init(&tuner, &(spw_device_info){.type = SPW_DEVICE_GPU}));
    begin_pass(&tuner, 4, 80 * GIB, (host_traffic){0});
    assert_false(tuner_is_trying(&tuner));
    int passes = 0;
    for (; !tuner_is_trying(&tuner) && passes < 100; passes++)
        begin_pass(&tuner, DEPTH, 128 * MIB, (host_traffic){0});
    assert_in_range(passes, 2, 20);
}

static const char blend[] = "// spillway: read in[i0-1 ... i0+1], overwrite out[i0]\n"
                            "kernel void blend(global const uint *in, global uint *out, long n) {\n"
                            "    long i = get_global_id(0);\n"
                            "    out[i] = i && i < n - 1 ? in[i - 1] + 3 * in[i + 1] : 7;\n"
                            "}\n";

static const char blend_planes[] =
    "// spillway: read in[i2-1 ... i2+1][64][64], overwrite out[i2][64][64]\n"
    "kernel void blend(global const uint *in, global uint *out, long n) {\n"
    "    long i = (get_global_id(2) * 64 + get_global_id(1)) * 64 + get_global_id(0);\n"
    "    out[i] = i >= 4096 && i < n - 4096 ? in[i - 4096] + 3 * in[i + 4096] : 7;\n"
    "}\n";

/* The device is made to look slow and its cache small, so that a small job deserves the trials.
 * `distance` is that between the words that the kernel blends. */
static void check_trials(const char *source, size_t distance, const spw_launch_options *range) {
    const spw_options options = {sizeof options, "opencl:0",
                                 .memory = range ? 2 * WORDS : WORDS / 2};
    const spw_kernel_options given = {.size = sizeof given, .source = source};
    spw_context *context;
    spw_kernel *kernel;
    spw_array *arrays[2];
    spw_status status = spw_context_create(&options, &context);
    if (status == SPW_ERROR_NO_DEVICE)
        skip();
    assert_ok(status);
    assert_ok(spw_kernel_load(context, "blend.cl", NULL, &given, &kernel));
    context->stream.tuner.unit = range ? 3 * KIB / 2 : 2 * KIB;
    context->stream.pool.limits.rates.copy = 1e8;

    static uint32_t expected[2][WORDS];
    uint64_t seed = 1;
    for (size_t i = 0; i < WORDS; i++)
        expected[0][i] = (uint32_t)draw(&seed, UINT32_MAX);
    for (size_t a = 0; a < 2; a++)
        assert_ok(spw_array_create(context, SPW_TYPE_UINT32, 1, (uint64_t[]){WORDS}, &arrays[a]));
    assert_ok(spw_array_write(arrays[0], 0, sizeof expected[0], expected[0]));
    assert_ok(spw_bind_int(kernel, "n", WORDS));
    for (size_t t = 0; t < DEPTH / 2; t++) {
        const uint32_t *in = expected[t % 2];
        for (size_t i = 0; i < WORDS; i++)
            expected[1 - t % 2][i] =
                i >= distance && i < WORDS - distance ? in[i - distance] + 3 * in[i + distance] : 7;
        assert_ok(spw_bind_array(kernel, "in", arrays[t % 2]));
        assert_ok(spw_bind_array(kernel, "out", arrays[1 - t % 2]));
        assert_ok(spw_launch(kernel, range));
    }
    assert_ok(spw_array_read(arrays[0], 0, sizeof expected[1], expected[1]));
    assert_memory_equal(expected[0], expected[1], sizeof expected[0]);
    const tuning *tuned = context->stream.tuner.current;
    assert_true(tuned && tuned->has_ended && tuned->plain_rate > 0 && tuned->best_rate > 0);
    assert_int_equal(context->stream.tuner.is_for_panels, range != NULL);
    spw_context_destroy(context);
}

TEST(the_trials_do_the_work_of_a_streamed_pass) {
    check_trials(blend, 1, NULL);
}

TEST(planes_that_overflow_the_cache_are_tried_in_panels) {
    const spw_launch_options range = {sizeof range, .dimensions = 3,
                                      .global = {64, 64, WORDS / 4096}, .local = {64, 1, 1}};
    check_trials(blend_planes, 4096, &range);
}

/* A kernel needs no source: a description that is built by hand makes checked launches. */
#include <stdlib.h>

#include "launch/grid.h"
#include "launch/launch.h"
#include "unit.h"

enum {
    ITEMS = 1024,
    GROUP = 64
};

static unsigned builds, unloads;

static spw_status build(const kernel_description *kernel, device *device, unsigned cut,
                        unsigned guarded, program *result) {
    (void)kernel;
    (void)cut;
    (void)guarded;
    builds++;
    *result = (program){(device_program *)device, .facts = {.max_group_size = GROUP}};
    return SPW_OK;
}

static void unload(device *device, device_program *program) {
    assert_ptr_equal(program, device);
    unloads++;
}

static const backend hooks = {.unload = unload};
static device first = {{.info = {.max_group_size = GROUP,
                                 .max_local_size = {GROUP, 1, 1},
                                 .max_groups = {MAX_GROUPS, 1, 1}}},
                       .hooks = &hooks};

static expression item_plus(int64_t offset) {
    const step steps[] = {{PUSH_ITEM, 0}, {PUSH_NUMBER, offset}, {ADD, 0}};
    step *copy = malloc(sizeof steps);
    assert_non_null(copy);
    return (expression){memcpy(copy, steps, sizeof steps), COUNT_OF(steps), COUNT_OF(steps)};
}

static void add_array(kernel_description *kernel, const char *name, access_mode mode, int halo) {
    const spw_parameter floats = {
        name, "float", SPW_PARAMETER_ARRAY, SPW_TYPE_FLOAT32, 1, .element_bytes = sizeof(float)};
    clause *added = access_add_clause(&kernel->access, mode);
    assert_non_null(added);
    *added = (clause){mode, kernel->parameter_count, .low = item_plus(-halo),
                      .high = item_plus(halo), .text = strdup(name)};
    assert_ok(description_add_parameter(kernel, &(parameter){.info = floats}));
}

static void describe_blur(kernel_description *kernel) {
    static const program_hooks maker = {.build = build};
    *kernel = (kernel_description){strdup("blur"), .access.has_index = true, .hooks = &maker};
    add_array(kernel, "in", ACCESS_READ, 1);
    add_array(kernel, "out", ACCESS_OVERWRITE, 0);
    assert_ok(description_complete(kernel, &first));
}

TEST(a_launch_is_checked_against_the_access_model) {
    kernel_description kernel;
    describe_blur(&kernel);
    placement in = {.bytes = ITEMS * sizeof(float)}, out = in;
    const spw_launch_options options = {.local = {GROUP}};
    const call call = {&kernel, &kernel.access, (int64_t[2]){0}, (placement *[]){&in, &out},
                       .options = &options};
    grid grid;
    launch launch;
    assert_ok(grid_choose(&call, &first.facts, &grid));
    assert_ok(launch_init(&launch, &call, &grid));
    assert_int_equal(launch_groups(&launch), ITEMS / GROUP);
    assert_int_equal(use_begin(&launch, &launch.uses[0], TOUCHED, 1), (GROUP - 1) * sizeof(float));
    assert_int_equal(span_bytes(use_filled(&launch, &launch.uses[1])), out.bytes);
    launch_finish(&launch);

    out.bytes -= sizeof(float);
    assert_int_equal(launch_init(&launch, &call, &grid), SPW_ERROR_ARGUMENT);
    assert_holds(spw_error_message(), "out is too short");
    launch_finish(&launch);
    description_finish(&kernel);
}

TEST(a_program_is_built_once_for_each_device_cut_and_guard) {
    builds = unloads = 0;
    kernel_description kernel;
    describe_blur(&kernel);
    device second = first;
    const program *program;
    for (unsigned i = 0; i < 24; i++) {
        device *asked = i & 1 ? &second : &first;
        assert_ok(description_program(&kernel, asked, i % 3, i & 2, &program));
        assert_ptr_equal(program->handle, asked);
    }
    description_finish(&kernel);
    assert_int_equal(builds, 12);
    assert_int_equal(unloads, 12);
}

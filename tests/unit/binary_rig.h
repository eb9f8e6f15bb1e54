/* An engine on the CUDA driver's double, for kernels of which only the PTX is given. */
#ifndef SPW_TESTS_BINARY_RIG_H
#define SPW_TESTS_BINARY_RIG_H

#include "unit.h"

#include <stdlib.h>

#include "binary/kernel.h"
#include "runtime/engine.h"

typedef struct binary_rig {
    spw_context *engine;
    device *device;
    uint64_t budget;
    spw_kernel *kernel; /* the one that was described last */
} binary_rig;

static inline void rig_open(binary_rig *self, uint64_t budget) {
    assert_false(setenv("SPILLWAY_CUDA_LIBRARY", DRIVER_DOUBLE, 1) ||
                 setenv("SPILLWAY_OPENCL_LIBRARY", "/dev/null/absent.so", 1));
    *self = (binary_rig){.budget = budget};
    assert_ok(
        engine_create(&(spw_options){sizeof(spw_options), .memory = budget}, NULL, &self->engine));
    assert_ok(engine_device(self->engine, LANGUAGE_CUDA, &self->device));
}

static inline spw_array *rig_array(const binary_rig *self, uint64_t bytes) {
    spw_array *array = NULL;
    assert_ok(spw_array_create(self->engine, SPW_TYPE_UINT8, 1, &bytes, &array));
    return array;
}

static inline bool is_not_hidden(void *user, const char *symbol) {
    (void)user;
    return !same_string(symbol, "hidden");
}

static inline spw_status rig_describe(binary_rig *self, const text *ptx, const char *entry,
                                      const pointer_place *pointers, size_t count) {
    const binary_request request = {ptx, entry, pointers, count, .has_variable = is_not_hidden};
    kernel_description description;
    spw_status status = binary_describe(self->device, &request, &description);
    if (!status)
        status = engine_add_kernel(self->engine, &description, &self->kernel);
    description_finish(&description);
    return status;
}

typedef struct cuda_launch {
    uint64_t grid[3], block[3]; /* 0 means 1 */
} cuda_launch;

static inline spw_launch_options options_of(cuda_launch launch) {
    spw_launch_options options = {sizeof options, 3, .allow_narrow_indices = true};
    for (int d = 0; d < 3; d++) {
        options.local[d] = max_u64(launch.block[d], 1);
        options.global[d] = max_u64(launch.grid[d], 1) * options.local[d];
    }
    return options;
}

static inline spw_status rig_check(const binary_rig *self, const engine_argument *arguments,
                                   cuda_launch launch) {
    const spw_launch_options options = options_of(launch);
    return engine_check_streaming(self->kernel, arguments, &options, NULL, self->budget);
}

static inline void assert_refused(spw_status status, const char *reason) {
    assert_holds(status ? current_message() : "no failure", reason);
}

#endif

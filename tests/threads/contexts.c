/* Two contexts in two threads, from the first call on. They share the compile cache, and their
 * tiles are large enough to be staged by several threads. */
#include <pthread.h>

#include "support/rig.h"

enum {
    THREADS = 2,
    CELLS = 4 << 20,
    STEPS = 4
};

static const char source[] = "// spillway: read in[i0], overwrite out[i0]\n"
                             "kernel void add(global const uint *in, global uint *out, uint k) {\n"
                             "    out[get_global_id(0)] = in[get_global_id(0)] + k;\n"
                             "}\n";

typedef struct worker {
    pthread_t thread;
    uint32_t increment;
    uint64_t host_memory;
    bool found_device;
    uint32_t cells[CELLS];
} worker;

#define MUST(call) REQUIRE((call) == SPW_OK)

static void compute(worker *self, spw_context *context, spw_kernel *add) {
    spw_array *grids[2] = {NULL, NULL};
    for (uint32_t i = 0; i < CELLS; i++)
        self->cells[i] = i;
    MUST(spw_array_wrap(context, self->cells, SPW_TYPE_UINT32, 1, (const uint64_t[]){CELLS},
                        &grids[0]));
    MUST(spw_array_like(grids[0], &grids[1]));
    MUST(spw_bind_uint(add, "k", self->increment));
    for (int step = 0; step < STEPS; step++) {
        MUST(spw_bind_array(add, "in", grids[step % 2]));
        MUST(spw_bind_array(add, "out", grids[1 - step % 2]));
        MUST(spw_launch(add, NULL));
    }
    for (uint32_t which = 0; which < 2; which++) {
        void *data = NULL;
        MUST(spw_array_acquire(grids[which], SPW_ACCESS_READ, &data));
        for (uint32_t i = 0; i < CELLS; i++)
            REQUIRE(((uint32_t *)data)[i] == i + (STEPS - which) * self->increment);
        MUST(spw_array_release(grids[which]));
    }
    REQUIRE(spw_context_report(context)->tiles > STEPS);
}

static void *work(void *argument) {
    worker *self = argument;
    const spw_options options = {.size = sizeof options,
                                 .device = "cpu",
                                 .memory = 12 << 20,
                                 .host_memory = self->host_memory};
    const spw_kernel_options kernel_options = {.size = sizeof kernel_options, .source = source};
    spw_context *context = NULL;
    spw_kernel *add = NULL;
    spw_status status = spw_context_create(&options, &context);
    if (!status)
        status = spw_kernel_load(context, "add.cl", NULL, &kernel_options, &add);
    self->found_device = status != SPW_ERROR_NO_DEVICE;
    if (self->found_device) {
        MUST(status);
        compute(self, context, add);
    }
    spw_context_destroy(context);
    return NULL;
}

int main(void) {
    /* The second has too little host memory for its arrays, and stages through a scratch file. */
    static worker workers[THREADS];
    for (uint32_t i = 0; i < THREADS; i++) {
        workers[i].increment = i + 1;
        workers[i].host_memory = (uint64_t)i * (12 << 20);
        REQUIRE(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    for (size_t i = 0; i < THREADS; i++)
        REQUIRE(!pthread_join(workers[i].thread, NULL));
    REQUIRE(workers[0].found_device == workers[1].found_device);
    return workers[0].found_device ? 0 : SKIPPED;
}

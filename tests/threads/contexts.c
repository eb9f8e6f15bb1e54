/* Two contexts in two threads, from the first call on. They share the compile cache, and their
 * tiles are large enough to be staged by several threads. */
#include <pthread.h>
#include <spillway.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    THREADS = 2,
    CELLS = 4 << 20,
    STEPS = 4,
    SKIPPED = 77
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

static void require(bool holds, const char *complaint) {
    if (holds)
        return;
    (void)fprintf(stderr, "%s\n", complaint);
    _Exit(EXIT_FAILURE);
}

static void must(spw_status status) {
    require(status == SPW_OK, spw_error_message());
}

static void record_steps(spw_kernel *add, spw_array *const grids[2], uint32_t increment) {
    must(spw_bind_uint(add, "k", increment));
    for (int step = 0; step < STEPS; step++) {
        must(spw_bind_array(add, "in", grids[step % 2]));
        must(spw_bind_array(add, "out", grids[1 - step % 2]));
        must(spw_launch(add, NULL));
    }
}

static void compute(worker *self, spw_context *context, spw_kernel *add) {
    spw_array *grids[2] = {NULL, NULL};
    for (uint32_t i = 0; i < CELLS; i++)
        self->cells[i] = i;
    must(spw_array_wrap(context, self->cells, SPW_TYPE_UINT32, 1, (const uint64_t[]){CELLS},
                        &grids[0]));
    must(spw_array_like(grids[0], &grids[1]));
    record_steps(add, grids, self->increment);
    for (uint32_t which = 0; which < 2; which++) {
        void *data = NULL;
        must(spw_array_acquire(grids[which], SPW_ACCESS_READ, &data));
        for (uint32_t i = 0; i < CELLS; i++)
            require(((uint32_t *)data)[i] == i + (STEPS - which) * self->increment,
                    "a wrong value");
        must(spw_array_release(grids[which]));
    }
    require(spw_context_report(context)->tiles > STEPS, "nothing was streamed");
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
        must(status);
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
        require(!pthread_create(&workers[i].thread, NULL, work, &workers[i]), "no thread");
    }
    for (size_t i = 0; i < THREADS; i++)
        require(!pthread_join(workers[i].thread, NULL), "a thread was lost");
    require(workers[0].found_device == workers[1].found_device, "only one thread found the device");
    return workers[0].found_device ? EXIT_SUCCESS : SKIPPED;
}

/* Modules and launches. Whatever a module's image holds, its kernels are those of kernels.cu, as
 * Spillway rewrites them: each learns its first block from the variable spw_tile. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum {
    MOST_ARRAYS = 2,
    MOST_THREADS = 1024,
    FUNCTION_MAX_THREADS = 0
};

typedef struct module module;

/* Every kernel takes arrays of words and then their length. Spillway shifts the pointers, so they
 * are mere numbers until an index is added. */
typedef struct launch {
    const struct function *function;
    uintptr_t arrays[MOST_ARRAYS];
    int64_t n, blocks, threads;
    unsigned tile_argument[2];
} launch;

/* Runs the items from `first` up to `end`, and returns false on an illegal address. */
typedef bool kernel_body(const launch *self, int64_t first, int64_t end);

typedef struct function {
    const char *name;
    size_t array_count;
    kernel_body *body;
    const module *module;
} function;

/* Word `first` of an array, or NULL unless the device can reach all words up to `end`. */
static uint32_t *words(const launch *self, size_t array, int64_t first, int64_t end) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    uint32_t *start = (uint32_t *)(self->arrays[array] + sizeof *start * (uint64_t)first);
    return memory_is_mapped(start, sizeof *start * (size_t)(end - first)) ? start : NULL;
}

static bool advance(const launch *self, int64_t first, int64_t end) {
    uint32_t *x = words(self, 0, first, end);
    for (int64_t i = 0; x && i < end - first; i++)
        x[i] = 5 * x[i] + 1;
    return x;
}

static bool blend(const launch *self, int64_t first, int64_t end) {
    int64_t lowest = first ? first - 1 : 0;
    const uint32_t *in = words(self, 0, lowest, end < self->n ? end + 1 : end);
    uint32_t *out = words(self, 1, first, end);
    for (int64_t i = first; in && out && i < end; i++)
        out[i - first] = i && i < self->n - 1 ? in[i - 1 - lowest] + 3 * in[i + 1 - lowest] : 7;
    return in && out;
}

static bool reverse(const launch *self, int64_t first, int64_t end) {
    const uint32_t *table = words(self, 0, 0, self->n);
    uint32_t *out = words(self, 1, first, end);
    for (int64_t i = first; table && out && i < end; i++)
        out[i - first] = table[self->n - 1 - i];
    return table && out;
}

/* The last stands for every other name: it loads, and cannot be launched. */
static const function known[] = {{"advance", 1, advance, NULL},
                                 {"blend", 2, blend, NULL},
                                 {"reverse", 2, reverse, NULL},
                                 {NULL, 0, NULL, NULL}};

struct module {
    unsigned tile[2];
    function functions[sizeof known / sizeof *known];
};

/* A real NVRTC's images pass unread. */
static int check_image(const char *image) {
    if (strncmp(image, DOUBLE_IMAGE, strlen(DOUBLE_IMAGE)) != 0)
        return 0;
    char *rest;
    uint64_t version = strtoull(image + strlen(DOUBLE_IMAGE), &rest, 10);
    if (strncmp(rest, " PTX", strlen(" PTX")) == 0)
        return version > settings.driver ? UNSUPPORTED_PTX_VERSION : 0;
    return version / 1000 > settings.driver / 1000 ? INVALID_IMAGE : 0;
}

int cuModuleLoadData(module **loaded, const void *image) {
    int code = call_begin();
    code = code ? code : check_image(image);
    if (!code) {
        module *self = *loaded = object_create(sizeof *self);
        memcpy(self->functions, known, sizeof known);
        memory_map(self->tile, sizeof self->tile);
    }
    return call_end(code);
}

int cuModuleUnload(module *self) {
    int code = call_begin_freeing();
    if (!code) {
        memory_unmap(self->tile);
        object_destroy(self);
    }
    return call_end(code);
}

int cuModuleGetFunction(const function **found, module *self, const char *name) {
    int code = call_begin();
    function *each = self->functions;
    while (each->name && strcmp(each->name, name) != 0)
        each++;
    each->module = self;
    if (!code)
        *found = each;
    return call_end(code);
}

int cuModuleGetGlobal_v2(void **start, size_t *bytes, module *self, const char *name) {
    int code = call_begin();
    if (!code && strcmp(name, "spw_tile") != 0)
        code = NOT_FOUND;
    if (!code && start)
        *start = self->tile;
    if (!code && bytes)
        *bytes = sizeof self->tile;
    return call_end(code);
}

int cuFuncGetAttribute(int *value, int attribute, const function *self) {
    *value = attribute == FUNCTION_MAX_THREADS ? MOST_THREADS : 0;
    return call_end(call_begin());
}

int cuFuncSetAttribute(const function *self, int attribute, int value) {
    return call_end(call_begin());
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const function *self, int threads,
                                                size_t shared_bytes) {
    int code = call_begin();
    *blocks = threads > 0 ? MOST_THREADS / threads : 0;
    return call_end(code);
}

/* A real kernel reads either the variable or its last argument, so both must be right. */
static bool run_launch(const void *argument) {
    const launch *self = argument;
    const unsigned *tile = self->function->module->tile;
    int64_t first = tile[0] * self->threads, end = first + self->blocks * self->threads;
    end = end < self->n ? end : self->n;
    return memcmp(tile, self->tile_argument, sizeof self->tile_argument) == 0 &&
           (first >= end || self->function->body(self, first, end));
}

int cuLaunchKernel(const function *kernel, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                   stream *queue, void **arguments, void **extra) {
    int code = call_begin();
    if (!code && (blocks == 0 || threads == 0 || threads > MOST_THREADS))
        code = INVALID_VALUE;
    if (!code && (!kernel->body || extra || blocks_y * blocks_z * threads_y * threads_z != 1))
        code = NOT_SUPPORTED;
    if (code)
        return call_end(code);
    launch *self = stream_queue(queue, run_launch, sizeof *self);
    *self = (launch){kernel, .blocks = blocks, .threads = threads};
    for (size_t i = 0; i < kernel->array_count; i++)
        memcpy(&self->arrays[i], *arguments++, sizeof self->arrays[i]);
    memcpy(&self->n, arguments[0], sizeof self->n);
    memcpy(self->tile_argument, arguments[1], sizeof self->tile_argument);
    return call_end(0);
}

/* The kernels of kernels.cu, for images without PTX. They are as Spillway rewrites them: each
 * learns its first block from the variable spw_tile. */
#include <string.h>

#include "modules.h"

enum {
    MOST_ARRAYS = 2
};

/* Every kernel takes arrays of words and then their length. Spillway shifts the pointers, so they
 * are mere numbers until an index is added. */
typedef struct operands {
    uintptr_t arrays[MOST_ARRAYS];
    int64_t n;
} operands;

/* Word `first` of an array, or NULL unless the device can reach all words up to `end`. */
static uint32_t *words(const operands *self, size_t array, int64_t first, int64_t end) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    uint32_t *start = (uint32_t *)(self->arrays[array] + sizeof *start * (uint64_t)first);
    size_t bytes = sizeof *start * (size_t)(end - first);
    const region *found = region_at(start);
    return found && bytes <= region_rest(found, start) ? region_data(found, start) : NULL;
}

static bool advance(const operands *self, int64_t first, int64_t end) {
    uint32_t *x = words(self, 0, first, end);
    for (int64_t i = 0; x && i < end - first; i++)
        x[i] = 5 * x[i] + 1;
    return x;
}

static bool blend(const operands *self, int64_t first, int64_t end) {
    int64_t lowest = first ? first - 1 : 0;
    const uint32_t *in = words(self, 0, lowest, end < self->n ? end + 1 : end);
    uint32_t *out = words(self, 1, first, end);
    for (int64_t i = first; in && out && i < end; i++)
        out[i - first] = i && i < self->n - 1 ? in[i - 1 - lowest] + 3 * in[i + 1 - lowest] : 7;
    return in && out;
}

static bool reverse(const operands *self, int64_t first, int64_t end) {
    const uint32_t *table = words(self, 0, 0, self->n);
    uint32_t *out = words(self, 1, first, end);
    for (int64_t i = first; table && out && i < end; i++)
        out[i - first] = table[self->n - 1 - i];
    return table && out;
}

/* A body runs the items from `first` up to `end`, and returns false on an illegal address. */
static const struct {
    const char *name;
    size_t array_count;
    bool (*body)(const operands *self, int64_t first, int64_t end);
} known[NAMED_KERNELS] = {{"advance", 1, advance}, {"blend", 2, blend}, {"reverse", 2, reverse}};

/* A real kernel reads either the variable or its last argument, so both must be right. */
static bool run(const launch *self) {
    const module *owner = self->function->module;
    size_t index = (size_t)(self->function - owner->functions), arrays = known[index].array_count;
    operands given;
    memcpy(given.arrays, self->arguments, arrays * sizeof *given.arrays);
    const char *rest = self->arguments + arrays * sizeof *given.arrays;
    memcpy(&given.n, rest, sizeof given.n);
    int64_t threads = self->block[0], first = owner->tile[0] * threads;
    int64_t end = first + self->grid[0] * threads;
    end = end < given.n ? end : given.n;
    return memcmp(owner->tile, rest + sizeof given.n, sizeof owner->tile) == 0 &&
           (first >= end || known[index].body(&given, first, end));
}

void named_kernel_describe(size_t index, function *described) {
    static const parameter words[] = {{0, 8}, {8, 8}, {16, 8}, {24, 8}};
    described->name = known[index].name;
    described->parameters = words;
    described->parameter_count = known[index].array_count + 2;
    described->run = run;
}

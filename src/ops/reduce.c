/* Recording a reduction, level by level. */
#include <inttypes.h>
#include <math.h>

#include "base/types.h"
#include "ops/level.h"
#include "ops/task.h"

/* No matrix that a device can reduce is wider, and sizes made from this cannot overflow. */
#define MOST_LANES (UINT64_C(1) << 32)

typedef struct tree {
    task *task;
    accumulator accumulator;
    uint64_t lanes;
    /* What the level below has left: nothing at first, and in the end the results. */
    spw_array *states;
    uint64_t count;
    bool complete;
} tree;

static spw_status bind_sizes(const tree *self, const level *level, uint64_t out_bytes,
                             spw_kernel *kernel) {
    const struct {
        const char *name;
        uint64_t value;
    } sizes[] = {{"count", self->count},
                 {"block", level_block(level)},
                 {"lanes", self->lanes},
                 {"out_bytes", out_bytes},
                 {"total", self->complete ? self->task->count : 0},
                 {"origin", self->task->asked.origin}};
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(sizes); i++)
        status = spw_bind_uint(kernel, sizes[i].name, sizes[i].value);
    return status;
}

static spw_status load_level(const tree *self, level *level, spw_kernel **kernel) {
    task *task = self->task;
    spw_status status = SPW_OK;
    for (*kernel = NULL; !status && !*kernel;) {
        text source = {0};
        *level = level_make(&task->target, &self->accumulator, self->states ? NULL : &task->formula,
                            self->lanes);
        level_write(level, &source);
        status = task_load(task, &source, kernel);
    }
    return status;
}

static spw_status record_level(const tree *self, const level *level, spw_kernel *kernel,
                               spw_array *out) {
    uint64_t blocks = divide_up(self->count, level_block(level));
    spw_status status = self->states ? spw_bind_array(kernel, "in", self->states)
                                     : task_bind_inputs(self->task, kernel);
    if (!status)
        status = spw_bind_array(kernel, "out", out);
    if (!status)
        status = bind_sizes(self, level, out->layout.bytes / blocks, kernel);
    spw_launch_options options = level_launch(level, blocks);
    return status ? status : spw_launch(kernel, &options);
}

static spw_status add_level(tree *self) {
    level level;
    spw_kernel *kernel;
    spw_status status = load_level(self, &level, &kernel);
    if (status)
        return status;
    uint64_t blocks = divide_up(self->count, level_block(&level));
    self->complete = blocks == 1;
    size_t each = self->complete ? type_bytes(self->accumulator.result) : self->accumulator.bytes;
    uint64_t bytes = multiply_or_max(blocks * self->lanes, each);
    spw_array *out = NULL;
    status = spw_array_create(self->task->context, SPW_TYPE_UINT8, 1, &bytes, &out);
    if (status)
        return status;
    out->storage.recurs = true;
    copy_string(out->storage.name, sizeof out->storage.name,
                self->complete ? "result" : "partial results");
    status = record_level(self, &level, kernel, out);
    /* With its handle gone, an array that only the next level reads never leaves the device. */
    (void)spw_array_destroy(self->states);
    self->states = out;
    self->count = blocks * self->lanes;
    return status;
}

/* The kernels write bytes, so that one of them serves every level above the first. */
static spw_status record_tree(tree *self) {
    spw_status status = SPW_OK;
    while (!status && !self->complete)
        status = add_level(self);
    return status ? status
                  : layout_init(&self->states->layout, self->accumulator.result, 1, &self->lanes);
}

static spw_status answer_without_elements(tree *self) {
    spw_status status = spw_array_create(self->task->context, self->accumulator.result, 1,
                                         &self->lanes, &self->states);
    if (status || self->accumulator.reduction == SPW_REDUCTION_SUM)
        return status;
    void *data = NULL;
    status = spw_array_acquire(self->states, SPW_ACCESS_OVERWRITE, &data);
    for (uint64_t lane = 0; !status && lane < self->lanes; lane++)
        ((double *)data)[lane] = NAN;
    return status ? status : spw_array_release(self->states);
}

static spw_status check_request(const task *self, spw_reduction reduction, uint64_t lanes) {
    if ((unsigned)reduction > SPW_REDUCTION_ARGMAX)
        return fail(SPW_ERROR_ARGUMENT, "%d is no spw_reduction", (int)reduction);
    if (self->asked.into)
        return fail(SPW_ERROR_ARGUMENT, "a reduction makes its own result; `into` is for spw_map");
    if (lanes > MOST_LANES)
        return fail(SPW_ERROR_ARGUMENT, "a reduction has at most 2^32 lanes, not %" PRIu64, lanes);
    if (self->asked.origin % lanes)
        return fail(SPW_ERROR_ARGUMENT,
                    "the origin must be a multiple of the %" PRIu64
                    " lanes, so that the first element is in the first",
                    lanes);
    if (reduction == SPW_REDUCTION_SUM || reduction == SPW_REDUCTION_MEAN || self->count >= lanes)
        return SPW_OK;
    if (self->count == 0)
        return fail(SPW_ERROR_ARGUMENT, "the input is empty, so it has no least or greatest value");
    return fail(SPW_ERROR_ARGUMENT,
                "%" PRIu64 " elements leave some of %" PRIu64
                " lanes empty, with no least or greatest value; use fewer lanes",
                self->count, lanes);
}

static spw_status reduce(task *self, spw_reduction reduction, spw_array **result) {
    tree tree = {self, .lanes = max_u64(self->asked.lanes, 1), .count = self->count};
    spw_status status = check_request(self, reduction, tree.lanes);
    if (status)
        return status;
    tree.accumulator = accumulator_for(reduction, self->formula.value.type, &self->target);
    status = self->count ? record_tree(&tree) : answer_without_elements(&tree);
    if (status)
        (void)spw_array_destroy(tree.states);
    else
        *result = tree.states;
    return status;
}

spw_status spw_reduce(spw_context *context, spw_reduction reduction, const spw_formula *formula,
                      spw_array **result) {
    if (!result)
        return fail(SPW_ERROR_ARGUMENT, "spw_reduce needs room for its result");
    task task;
    spw_status status = task_init(&task, context, formula);
    if (!status)
        status = reduce(&task, reduction, result);
    task_finish(&task);
    return status;
}

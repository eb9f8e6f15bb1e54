/* spw_reduce: recording the launches of a reduction, level by level. */
#include <inttypes.h>
#include <math.h>

#include "base/types.h"
#include "ops/evaluation.h"
#include "ops/level.h"

/* No matrix that a device can reduce is wider, and sizes made from this cannot overflow. */
#define MOST_LANES (UINT64_C(1) << 32)

typedef struct reduction_tree {
    evaluation *evaluation;
    reducer reducer;
    uint64_t lanes;
    /* The output of the previous level, with `count` states. It is NULL at first, and in the end
     * holds the results. */
    spw_array *states;
    uint64_t count;
    bool complete;
    /* Once a launch is refused for the budget, the remaining launches are only checked, so that the
     * budget in the message is enough for all of them. */
    failure refusal;
    uint64_t least_budget;
} reduction_tree;

static spw_status load_level(const reduction_tree *self, bool by_rows, level *level,
                             spw_kernel **kernel) {
    evaluation *evaluation = self->evaluation;
    spw_status status = SPW_OK;
    for (*kernel = NULL; !status && !*kernel;) {
        generated_kernel written;
        *level = level_make(&evaluation->target, &self->reducer,
                            self->states ? NULL : &evaluation->formula, self->lanes);
        level->by_rows = by_rows;
        level_write(level, &written);
        status = evaluation_load(evaluation, &written, kernel);
    }
    return status;
}

static spw_status submit(reduction_tree *self, spw_kernel *kernel,
                         const spw_launch_options *options) {
    if (!self->refusal.status) {
        spw_status launched = spw_launch(kernel, options);
        if (launched != SPW_ERROR_DEVICE_MEMORY)
            return launched;
        failure_keep(&self->refusal, launched);
    }
    uint64_t least = 0;
    spw_status status = spw_least_budget(kernel, options, false, &least);
    if (status || least <= self->least_budget)
        return status;
    /* This launch is refused too, and its message names the larger budget. */
    self->least_budget = least;
    failure_clear(&self->refusal);
    failure_keep(&self->refusal, spw_launch(kernel, options));
    return SPW_OK;
}

static spw_status create_bytes(const reduction_tree *self, uint64_t bytes, const char *name,
                               spw_array **result) {
    spw_status status =
        spw_array_create(self->evaluation->context, SPW_TYPE_UINT8, 1, &bytes, result);
    if (status)
        return status;
    (*result)->state.recurs = true;
    copy_string((*result)->state.name, sizeof(*result)->state.name, name);
    return SPW_OK;
}

static spw_status create_states(const reduction_tree *self, spw_array **result) {
    return create_bytes(self, self->lanes * self->reducer.bytes, "partial results", result);
}

/* Adds one row to its block's states, which go to `out` after the block's last row. The lanes that
 * a short row lacks only pass their states on. */
static spw_status record_row(reduction_tree *self, const level *level, spw_kernel *kernel,
                             uint64_t row, spw_array *out, spw_array **states) {
    uint64_t start = row * self->lanes, width = min_u64(self->lanes, self->count - start);
    bool ends_block = (row + 1) % level->rows == 0 || start + width == self->count;
    bool finishes = ends_block && self->complete;
    uint64_t each = finishes ? type_bytes(self->reducer.result) : self->reducer.bytes;
    spw_array *after = NULL;
    spw_status status = create_states(self, &after);
    if (!status)
        status = spw_bind_array(kernel, "before", *states);
    for (uint64_t first = 0; !status && first < self->lanes;
         first += width, width = self->lanes - first) {
        uint64_t out_start = ends_block ? row / level->rows * self->lanes * each : 0;
        const named_size sizes[] = {
            {"first", first},         {"width", width},
            {"start", start},         {"takes", first == 0},
            {"out_start", out_start}, {"out_first", out_start + first * each},
            {"each", each},           {"resumes", row % level->rows != 0},
            {"lanes", self->lanes},   {"total", finishes ? self->evaluation->count : 0}};
        spw_launch_options options = level_launch(level, width);
        status = evaluation_bind(self->evaluation, kernel, self->states, ends_block ? out : after,
                                 sizes, COUNT_OF(sizes));
        if (!status)
            status = submit(self, kernel, &options);
    }
    (void)spw_array_destroy(*states);
    *states = after;
    return status;
}

/* Records a wide level row by row, because its blocks fit neither the budget nor one buffer. */
static spw_status record_rows(reduction_tree *self, level *level, spw_array *out) {
    spw_kernel *kernel;
    spw_array *states = NULL;
    spw_status status = load_level(self, true, level, &kernel);
    if (!status)
        status = create_states(self, &states);
    uint64_t rows = divide_up(self->count, self->lanes);
    for (uint64_t row = 0; !status && row < rows; row++) {
        status = record_row(self, level, kernel, row, out, &states);
        /* No block needs more memory than the first. */
        if (self->refusal.status && (row + 1) % level->rows == 0)
            break;
    }
    (void)spw_array_destroy(states);
    return status;
}

static spw_status add_level(reduction_tree *self) {
    level level;
    spw_kernel *kernel;
    spw_status status = load_level(self, false, &level, &kernel);
    if (status)
        return status;
    uint64_t block = level.rows * level.row, blocks = divide_up(self->count, block);
    self->complete = blocks == 1;
    size_t each = self->complete ? type_bytes(self->reducer.result) : self->reducer.bytes;
    spw_array *out = NULL;
    status = create_bytes(self, multiply_or_max(blocks * self->lanes, each),
                          self->complete ? "result" : "partial results", &out);
    if (status)
        return status;
    const named_size sizes[] = {{"count", self->count},
                                {"block", block},
                                {"out_bytes", self->lanes * each},
                                {"lanes", self->lanes},
                                {"total", self->complete ? self->evaluation->count : 0}};
    spw_launch_options options = level_launch(&level, blocks);
    status = evaluation_bind(self->evaluation, kernel, self->states, out, sizes, COUNT_OF(sizes));
    uint64_t least = 0;
    if (!status && level.wide)
        status = spw_least_budget(kernel, &options, false, &least);
    if (!status)
        status = least ? record_rows(self, &level, out) : submit(self, kernel, &options);
    /* Once its handle is destroyed, an array that only the next level reads never leaves the
     * device. */
    (void)spw_array_destroy(self->states);
    self->states = out;
    self->count = blocks * self->lanes;
    return status;
}

/* The kernels write plain bytes, so that one kernel serves every level above the first. The last
 * array is given its real type afterwards. */
static spw_status record_tree(reduction_tree *self) {
    spw_status status = SPW_OK;
    while (!status && !self->complete)
        status = add_level(self);
    if (!status)
        status = failure_repeat(&self->refusal);
    failure_clear(&self->refusal);
    if (status)
        return status;
    self->states->is_reduction = true;
    return layout_init(&self->states->layout, self->reducer.result, 1, &self->lanes);
}

static spw_status answer_without_elements(reduction_tree *self) {
    spw_status status = spw_array_create(self->evaluation->context, self->reducer.result, 1,
                                         &self->lanes, &self->states);
    if (status || self->reducer.reduction == SPW_REDUCTION_SUM)
        return status;
    void *data = NULL;
    status = spw_array_acquire(self->states, SPW_ACCESS_OVERWRITE, &data);
    for (uint64_t lane = 0; !status && lane < self->lanes; lane++)
        ((double *)data)[lane] = NAN;
    return status ? status : spw_array_release(self->states);
}

static spw_status check_request(const evaluation *self, spw_reduction reduction, uint64_t lanes) {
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

static spw_status reduce(evaluation *self, spw_reduction reduction, spw_array **result) {
    reduction_tree tree = {self, .lanes = max_u64(self->asked.lanes, 1), .count = self->count};
    spw_status status = check_request(self, reduction, tree.lanes);
    if (status)
        return status;
    tree.reducer = reducer_for(reduction, self->formula.value.type, &self->target);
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
    evaluation evaluation;
    spw_status status = evaluation_init(&evaluation, context, formula);
    if (!status)
        status = reduce(&evaluation, reduction, result);
    formula_finish(&evaluation.formula);
    return status;
}

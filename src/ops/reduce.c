/* spw_reduce: recording the launches of a reduction, level by level. */
#include <inttypes.h>
#include <math.h>

#include "base/settings.h"
#include "base/types.h"
#include "ops/evaluation.h"
#include "ops/level.h"

/* No matrix that a device can reduce is wider, and sizes made from this cannot overflow. */
#define MOST_LANES (UINT64_C(1) << 32)

typedef struct reduction_tree {
    evaluation *evaluation;
    reducer reducer;
    space shape;    /* of the results */
    uint64_t terms; /* the elements that go into each result, or with lanes into all together */
    /* What the present levels reduce: each section to one state for each lane. The last such stage
     * gives the results. */
    uint64_t lanes, section;
    bool is_last_stage;
    /* The output of the previous level, with `count` states. It is NULL at first, and in the end
     * holds the results. */
    spw_array *states;
    uint64_t count;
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
                            self->states ? NULL : &evaluation->formula, self->lanes, self->section,
                            self->count);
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

static bool is_top(const reduction_tree *self, const level *level) {
    return self->is_last_stage && level->blocks == 1;
}

/* What the kernels call `total` at the top. */
static uint64_t total_of(const reduction_tree *self) {
    return self->evaluation->asked.lanes > 1 ? self->terms : self->terms * self->lanes;
}

static size_t bytes_a_lane(const reduction_tree *self, const level *level) {
    return is_top(self, level) ? type_bytes(self->reducer.stored) : self->reducer.bytes;
}

/* No launch may take elements on both sides of a multiple of this. */
static uint64_t run_of(const reduction_tree *self) {
    const formula *formula = &self->evaluation->formula;
    return self->states ? self->count : space_elements(&formula->space, formula->split, 0);
}

/* ---- A wide level row by row, because its blocks fit neither the budget nor one buffer. It goes
 * through some lanes at a time, whose states then stay on the device from one row to the next. */

typedef struct row_launches {
    level level;
    spw_kernel *kernel;
    span lanes;
    spw_array *states, *out;
} row_launches;

/* Adds one row to its block's states, which go to `out` after the block's last row. The lanes that
 * a short row lacks only pass their states on. */
static spw_status record_row(reduction_tree *self, const row_launches *rows, uint64_t row) {
    const level *level = &rows->level;
    const uint64_t rows_a_section = divide_up(self->section, self->lanes),
                   own = row % rows_a_section;
    const uint64_t block = row / rows_a_section * level->blocks + own / level->rows;
    const bool ends_block = (own + 1) % level->rows == 0 || own + 1 == rows_a_section;
    const uint64_t each = ends_block ? bytes_a_lane(self, level) : self->reducer.bytes;
    spw_status status = spw_bind_array(rows->kernel, "before", rows->states);
    for (uint64_t first = rows->lanes.begin, width; !status && first < rows->lanes.end;
         first += width) {
        const bool takes = row * self->lanes + first < self->count;
        const uint64_t start = takes ? row * self->lanes + first : 0;
        const uint64_t state = first - rows->lanes.begin;
        width = rows->lanes.end - first;
        width = takes ? min_u64(width, run_of(self) - start % run_of(self)) : width;
        const named_size sizes[] = {
            {"first", first},
            {"width", width},
            {"start", start},
            {"takes", takes},
            {"before_first", state},
            {"out_first", (ends_block ? block * self->lanes + first : state) * each},
            {"each", each},
            {"resumes", own % level->rows != 0},
            {"lanes", self->lanes},
            {"total", ends_block && is_top(self, level) ? total_of(self) : 0}};
        spw_launch_options options = level_launch(level, width);
        status = evaluation_bind(self->evaluation, rows->kernel, start, self->states,
                                 ends_block ? rows->out : rows->states, sizes, COUNT_OF(sizes));
        if (!status)
            status = submit(self, rows->kernel, &options);
    }
    return status;
}

static spw_status record_rows(reduction_tree *self, spw_array *out) {
    row_launches rows = {.out = out};
    const uint64_t most = evaluation_segment_elements(self->evaluation, 2 * self->reducer.bytes);
    spw_status status = load_level(self, true, &rows.level, &rows.kernel);
    for (uint64_t first = 0; !status && first < self->lanes; first += most) {
        rows.lanes = (span){first, min_u64(first + most, self->lanes)};
        rows.states = NULL;
        status = create_bytes(self, span_bytes(rows.lanes) * self->reducer.bytes, "partial results",
                              &rows.states);
        /* No block needs more memory than the first. */
        for (uint64_t row = 0; !status && row * self->lanes < self->count &&
                               !(self->refusal.status && row >= rows.level.rows);
             row++)
            status = record_row(self, &rows, row);
        (void)spw_array_destroy(rows.states);
        if (self->refusal.status)
            break;
    }
    return status;
}

/* ---- A level block by block */

static spw_status bind_blocks(const reduction_tree *self, const level *level, spw_kernel *kernel,
                              const segment *part, spw_array *out, spw_launch_options *options) {
    *options = level_launch(level, part->end - part->start);
    const named_size sizes[] = {{"count", self->count},
                                {"block", level->block},
                                {"blocks", level->blocks},
                                {"shortfall", level->blocks * level->block - self->section},
                                {"first_block", part->start},
                                {"end_block", part->end},
                                {"width", options->local[0]},
                                {"height", options->local[1]},
                                {"out_bytes", self->lanes * bytes_a_lane(self, level)},
                                {"lanes", self->lanes},
                                {"total", is_top(self, level) ? total_of(self) : 0}};
    return evaluation_bind(self->evaluation, kernel, part->start / level->blocks * self->section,
                           self->states, out, sizes, COUNT_OF(sizes));
}

static spw_status record_level(reduction_tree *self, const level *level, spw_kernel *kernel,
                               spw_array *out) {
    if (run_of(self) % self->section)
        return record_rows(self, out);
    segment part = {
        self->count / self->section * level->blocks, run_of(self) / self->section * level->blocks,
        .most = divide_up(evaluation_segment_elements(self->evaluation, 0), level->block)};
    spw_status status = SPW_OK;
    while (!status && segment_next(&part)) {
        spw_launch_options options;
        uint64_t least = 0;
        status = bind_blocks(self, level, kernel, &part, out, &options);
        if (!status && self->lanes > level->target->group && part.start == 0)
            status = spw_least_budget(kernel, &options, false, &least);
        if (least)
            return record_rows(self, out);
        if (!status)
            status = submit(self, kernel, &options);
        if (self->refusal.status)
            break;
    }
    return status;
}

static spw_status add_level(reduction_tree *self) {
    level level;
    spw_kernel *kernel;
    spw_status status = load_level(self, false, &level, &kernel);
    if (status)
        return status;
    const uint64_t states = self->count / self->section * level.blocks * self->lanes;
    spw_array *out = NULL;
    status = create_bytes(self, multiply_or_max(states, bytes_a_lane(self, &level)),
                          is_top(self, &level) ? "result" : "partial results", &out);
    if (!status)
        status = record_level(self, &level, kernel, out);
    /* Once its handle is destroyed, an array that only the next level reads never leaves the
     * device. */
    (void)spw_array_destroy(self->states);
    self->states = out;
    self->count = states;
    self->section = level.blocks * self->lanes;
    return status;
}

/* ---- The tree */

static spw_status record_stage(reduction_tree *self, uint64_t lanes, uint64_t section,
                               bool is_last) {
    self->lanes = lanes;
    self->section = section;
    self->is_last_stage = is_last;
    spw_status status;
    do
        status = add_level(self);
    while (!status && self->section != lanes);
    return status;
}

/* A stage reduces neighbouring axes, and the last axes come first. The first stage stops short of
 * any axis that the formula may be split before, so that its blocks suit every budget. */
static spw_status record_axes(reduction_tree *self) {
    const evaluation *evaluation = self->evaluation;
    const space *space = &evaluation->formula.space;
    const axis_set all = (axis_set)((UINT64_C(1) << space->rank) - 1);
    const axis_set reduced = evaluation->axes ? evaluation->reduced : all;
    spw_status status = reduced ? SPW_OK : record_stage(self, 1, 1, true);
    for (axis_set left = reduced; !status && left;) {
        size_t axis = space->rank - 1;
        while (!axis_set_has(left, axis))
            axis--;
        const uint64_t lanes = space_elements(space, axis + 1, reduced);
        uint64_t section = lanes;
        for (bool goes_on = true; goes_on; axis--) {
            section *= space->lengths[axis];
            left &= ~((axis_set)1 << axis);
            goes_on = axis && axis_set_has(left, axis - 1) &&
                      (self->states || !evaluation_may_split(evaluation, axis));
        }
        status = record_stage(self, lanes, section, !left);
    }
    return status;
}

/* The kernels write plain bytes, so that one kernel serves every level above the first. The last
 * array is given its real type afterwards. */
static spw_status record_tree(reduction_tree *self) {
    evaluation *evaluation = self->evaluation;
    const uint64_t lanes = evaluation->asked.lanes;
    spw_status status = evaluation_prepare(evaluation);
    /* Lanes need not line up with any axis, so only launches of single rows can follow a split. */
    if (lanes > 1 && lanes <= evaluation->target.group)
        evaluation->formula.split = 0;
    if (!status)
        status = lanes > 1 ? record_stage(self, lanes, self->count, true) : record_axes(self);
    if (!status)
        status = failure_repeat(&self->refusal);
    failure_clear(&self->refusal);
    if (status)
        return status;
    self->states->is_reduction = true;
    return layout_init(&self->states->layout, self->reducer.stored, self->shape.rank,
                       self->shape.lengths);
}

static spw_status answer_without_elements(reduction_tree *self) {
    const spw_type type = self->reducer.stored;
    spw_status status = spw_array_create(self->evaluation->context, type, self->shape.rank,
                                         self->shape.lengths, &self->states);
    const uint64_t bytes = space_elements(&self->shape, 0, 0) * type_bytes(type);
    if (status || self->reducer.reduction == SPW_REDUCTION_SUM || !bytes)
        return status;
    void *data = NULL;
    status = spw_array_acquire(self->states, SPW_ACCESS_OVERWRITE, &data);
    for (uint64_t at = 0; !status && at < bytes; at += type_bytes(type))
        (void)number_store((number){NUMBER_REAL, .as_real = NAN}, type, (char *)data + at);
    return status ? status : spw_array_release(self->states);
}

/* ---- The request */

static void find_result_shape(reduction_tree *self) {
    const evaluation *evaluation = self->evaluation;
    const space *shape = &evaluation->shape;
    const axis_set axes = evaluation->axes ? evaluation->axes : ~(axis_set)0;
    self->terms = space_elements(shape, 0, ~axes);
    if (!evaluation->axes && !evaluation->asked.keepdims) {
        self->shape = (space){1, {max_u64(evaluation->asked.lanes, 1)}};
        return;
    }
    for (size_t axis = 0; axis < shape->rank; axis++)
        if (!axis_set_has(axes, axis) || evaluation->asked.keepdims)
            self->shape.lengths[self->shape.rank++] =
                axis_set_has(axes, axis) ? 1 : shape->lengths[axis];
}

static spw_status check_lanes(const reduction_tree *self) {
    const spw_formula *asked = &self->evaluation->asked;
    const uint64_t lanes = max_u64(asked->lanes, 1);
    if (lanes > 1 && (asked->axis_count || asked->keepdims))
        return fail(SPW_ERROR_ARGUMENT, "%s combines with neither %s nor keepdims; drop it",
                    setting_name(SETTING_LANES), setting_name(SETTING_AXIS));
    if (lanes > MOST_LANES)
        return fail(SPW_ERROR_ARGUMENT, "a reduction has at most 2^32 lanes, not %" PRIu64, lanes);
    if (asked->origin % lanes)
        return fail(SPW_ERROR_ARGUMENT,
                    "the origin must be a multiple of the %" PRIu64
                    " lanes, so that the first element is in the first",
                    lanes);
    bool is_extreme =
        self->reducer.keeps == KEEPS_EXTREME || self->reducer.keeps == KEEPS_EXTREME_AND_INDEX;
    if (!is_extreme || self->terms >= lanes)
        return SPW_OK;
    if (self->terms == 0)
        return fail(SPW_ERROR_ARGUMENT, "the input is empty, so it has no least or greatest value");
    return fail(SPW_ERROR_ARGUMENT,
                "%" PRIu64 " elements leave some of %" PRIu64
                " lanes empty, with no least or greatest value; use fewer lanes",
                self->terms, lanes);
}

static spw_status choose_reducer(reduction_tree *self, spw_reduction reduction) {
    const evaluation *evaluation = self->evaluation;
    const axis_set axes = evaluation->axes;
    const spw_type wanted = evaluation->asked.result_type;
    reducer *reducer = &self->reducer;
    if ((unsigned)reduction > SPW_REDUCTION_STD)
        return fail(SPW_ERROR_ARGUMENT, "%d is no spw_reduction", (int)reduction);
    *reducer = reducer_for(reduction, evaluation->formula.value.type, &evaluation->target);
    reducer->gives_position = axes && reducer->keeps == KEEPS_EXTREME_AND_INDEX;
    /* Adding the lowest bit clears the first run of bits. */
    if (reducer->gives_position && (axes + (axes & -axes)) & axes)
        return fail(SPW_ERROR_ARGUMENT,
                    "a position lies along one axis, or along axes that adjoin; give such axes");
    if (!wanted || wanted == reducer->result)
        return SPW_OK;
    if (!type_is_known(wanted) || formula_held_as(&evaluation->formula, wanted) != wanted ||
        !(type_is_real(reducer->result) ? type_is_real(wanted) : type_is_integer(wanted)))
        return fail(SPW_ERROR_ARGUMENT,
                    "results of type %s cannot be converted to %s here; leave `result_type` out, "
                    "and convert them with a map",
                    type_name(reducer->result), type_name(wanted));
    reducer->stored = wanted;
    return SPW_OK;
}

static spw_status reduce(evaluation *self, spw_reduction reduction, spw_array **result) {
    reduction_tree tree = {self, .count = self->count};
    if (self->asked.into)
        return fail(SPW_ERROR_ARGUMENT, "a reduction makes its own result; `into` is for spw_map");
    find_result_shape(&tree);
    spw_status status = choose_reducer(&tree, reduction);
    if (!status)
        status = check_lanes(&tree);
    if (status)
        return status;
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
    evaluation_finish(&evaluation);
    return status;
}

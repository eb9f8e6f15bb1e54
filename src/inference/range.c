/* Telling the range of a launch that has none, from the kernel's guards and from its arrays.
 *
 * A guard such as `x < w` shows where the work ends. An index such as `y * w + x` shows the length
 * of a row, and with the size of its array the number of rows. In any doubt the caller is asked,
 * since a guess could leave work undone, or do it twice, in silence. */
#include <inttypes.h>

#include "base/types.h"
#include "inference/fit.h"
#include "inference/steps.h"

enum {
    /* A launch of this many groups in each dimension shows the strides, and overflows no index. */
    PROBED_GROUPS = 16,
    PROBED_GROUP_SIZE = 64,
    /* The analysis of an unrolled loop may overshoot its end by this many iterations. */
    MOST_OVERSHOOT = 8
};

/* This leaves room for an offset that is added to an id of type int. */
#define LONGEST_INT_RANGE ((UINT64_C(1) << 31) - (1 << 20))

/* What is known about the length of one dimension. */
typedef struct length_clues {
    uint64_t guard; /* no work-item from here on writes, or UINT64_MAX */
    bool has_proposal, is_inner;
    uint64_t least, most; /* of the lengths that the arrays propose */
    const char *least_name, *most_name;
} length_clues;

typedef struct range_search {
    const inquiry *asked;
    unsigned used; /* a bit for each dimension that the kernel asks about */
    grid probe;
    length_clues clues[3];
    bool has_group_size; /* the caller or the kernel has fixed it */
    bool has_separate_guards;
    bool is_misleading[MAX_ARGUMENTS]; /* by parameter: the launch need not cover its array */
} range_search;

static spw_status probe_with(range_search *self, uint64_t items, uint64_t groups, survey *seen) {
    grid *probe = &self->probe;
    for (unsigned d = 0; d < 3; d++) {
        probe->groups[d] = self->used >> d & 1 ? max_u64(items / probe->local[d], groups) : 1;
        probe->global[d] = probe->groups[d] * probe->local[d];
    }
    return survey_take(seen, self->asked, probe);
}

/* ---- Guards */

static bool lacks_guard(const range_search *self) {
    for (unsigned d = 0; d < 3; d++)
        if (self->used >> d & 1 && self->clues[d].guard == UINT64_MAX)
            return true;
    return false;
}

/* In the larger launches, ids of 32 bits or their multiples wrap, and then pass any guard again. */
static spw_status find_guards(range_search *self, survey *seen) {
    static const uint64_t sizes[] = {UINT64_C(1) << 40, LONGEST_INT_RANGE, (1 << 30) - (1 << 20),
                                     (1 << 28) - (1 << 20)};
    for (size_t i = 0; lacks_guard(self) && i < COUNT_OF(sizes); i++) {
        spw_status status = probe_with(self, sizes[i], 1, seen);
        if (status)
            return status;
        for (unsigned d = 0; d < self->probe.dimensions; d++) {
            uint64_t end = seen->footprints.write_end[d];
            if (self->clues[d].guard == UINT64_MAX && end <= self->probe.global[d] / 2)
                self->clues[d].guard = end;
        }
        self->has_separate_guards = seen->footprints.reaches_corner;
    }
    return SPW_OK;
}

/* ---- Arrays */

static void propose(length_clues *self, uint64_t length, const char *name) {
    if (!self->has_proposal || length < self->least) {
        self->least = length;
        self->least_name = name;
    }
    if (!self->has_proposal || length > self->most) {
        self->most = length;
        self->most_name = name;
    }
    self->has_proposal = true;
}

/* A dimension is as long as the next larger stride allows, and the outermost as the array does. */
static void read_strides(range_search *self, size_t parameter, const int64_t strides[3],
                         unsigned wanted) {
    const placement *array = self->asked->call->arrays[parameter];
    const char *name = inquiry_parameter(self->asked, parameter)->info.name;
    for (unsigned d = 0; d < 3; d++) {
        uint64_t own = (uint64_t)wide_abs(strides[d]), next = UINT64_MAX;
        for (unsigned other = 0; other < 3; other++)
            if (other != d && wide_abs(strides[other]) >= own)
                next = min_u64(next, (uint64_t)wide_abs(strides[other]));
        uint64_t room = next < UINT64_MAX || !array ? next : array->bytes;
        /* Of two dimensions with one stride, either may be the one whose length is 1. */
        if (!own || next == own || !(wanted >> d & 1) || room == UINT64_MAX || room % own)
            continue;
        self->clues[d].is_inner |= next < UINT64_MAX;
        propose(&self->clues[d], room / own, name);
    }
}

/* How much an array says about the range. A weaker one counts only where no stronger one tells. */
typedef enum clue_strength {
    CLUE_STRONG,
    CLUE_MADE,    /* an output that was made to measure only repeats an earlier launch's range */
    CLUE_PARTIAL, /* it moves with only some dimensions, as the operand of a product does */
    CLUE_NONE
} clue_strength;

static clue_strength strength_of(const range_search *self, size_t parameter,
                                 const int64_t strides[3]) {
    const placement *array = self->asked->call->arrays[parameter];
    if (self->asked->request->is_region[parameter] || self->is_misleading[parameter])
        return CLUE_NONE;
    for (unsigned d = 0; d < 3; d++)
        if (self->used >> d & 1 && !strides[d])
            return CLUE_PARTIAL;
    return array && array->made_to_measure ? CLUE_MADE : CLUE_STRONG;
}

/* Work-items that swap the two ends of an array need only cover half of it. */
static bool is_written_from_both_ends(const pointer_footprint *footprint) {
    bool rises = false, falls = false;
    for (size_t i = 0; i < footprint->band_count; i++) {
        rises |= footprint->bands[i].writes && footprint->bands[i].low.slope > 0;
        falls |= footprint->bands[i].writes && footprint->bands[i].low.slope < 0;
    }
    return rises && falls;
}

/* `v[k * n + i]` is one row of many, but with k = 0 it looks like `v[i]`. Other values of the
 * integer arguments show the difference, since the accesses then start further on. */
static spw_status find_misleading_arrays(range_search *self, const survey *seen) {
    const inquiry *asked = self->asked;
    int64_t values[MAX_ARGUMENTS];
    const void *scalars[MAX_ARGUMENTS];
    for (size_t i = 0; i < seen->footprints.count; i++) {
        const spw_parameter *info = &inquiry_parameter(asked, i)->info;
        const number other = {NUMBER_SIGNED,
                              .as_signed =
                                  min_i64(asked->call->values[i], INT64_MAX / 2) + 1 + (int64_t)i};
        scalars[i] = asked->request->scalars[i];
        if (scalars[i] && type_is_integer(info->type) && info->width == 1 &&
            number_store(other, info->type, &values[i]))
            scalars[i] = &values[i];
    }
    footprint_set moved;
    spw_status status = analysis_run(asked->analysis, scalars, &seen->grid, &moved);
    for (size_t i = 0; !status && i < moved.count; i++) {
        const pointer_footprint *own = &seen->footprints.pointers[i];
        self->is_misleading[i] = is_written_from_both_ends(own) ||
                                 (footprint_lowest(own) == 0 && moved.pointers[i].band_count &&
                                  footprint_lowest(&moved.pointers[i]) > 0);
    }
    footprint_set_finish(&moved);
    return status;
}

/* Whether the groups round this one, far into a launch, keep coming back to several places, as with
 * `a[i % n]`. A clamp holds them at one. */
static bool goes_round(const pointer_footprint *footprint, uint64_t group, int64_t stride) {
    bool comes_back = false;
    for (size_t i = 0; i < footprint->band_count; i++) {
        const band *each = &footprint->bands[i];
        if (group < each->first_group || group > each->last_group || !band_is_bounded(each) ||
            each->doubt == DOUBT_OVERFLOW)
            continue;
        if (each->low.slope || each->high.slope)
            return false;
        comes_back |= band_width(each) > wide_abs(stride);
    }
    return comes_back;
}

/* An index that goes round its array suits a launch of any length. */
static spw_status find_cyclic_arrays(range_search *self, const survey *seen, unsigned d) {
    grid line = {self->probe.dimensions, d, {1, 1, 1}, {1, 1, 1}, .groups = {1, 1, 1}};
    line.local[d] = self->probe.local[d];
    line.groups[d] = max_u64(LONGEST_INT_RANGE / line.local[d], 1);
    line.global[d] = line.groups[d] * line.local[d];
    survey far = {0};
    spw_status status = survey_take(&far, self->asked, &line);
    for (size_t i = 0; !status && i < far.footprints.count; i++) {
        int64_t stride = seen->footprints.pointers[i].strides[d];
        self->is_misleading[i] |=
            stride && goes_round(&far.footprints.pointers[i], line.groups[d] / 2, stride);
    }
    footprint_set_finish(&far.footprints);
    return status;
}

static spw_status find_proposals(range_search *self, survey *seen) {
    spw_status status = probe_with(self, 0, PROBED_GROUPS, seen);
    bool doubts_arrays = lacks_guard(self) && !self->asked->leaves_range_open;
    if (!status && doubts_arrays)
        status = find_misleading_arrays(self, seen);
    for (unsigned d = 0; !status && doubts_arrays && d < 3; d++)
        if (self->used >> d & 1 && self->clues[d].guard == UINT64_MAX)
            status = find_cyclic_arrays(self, seen, d);
    for (clue_strength strength = CLUE_STRONG; !status && strength < CLUE_NONE; strength++) {
        unsigned open = 0;
        for (unsigned d = 0; d < 3; d++)
            open |= (unsigned)!self->clues[d].has_proposal << d;
        open &= self->used;
        /* Such an array can give the number of rows, but only once their length is known. */
        if (strength == CLUE_PARTIAL && open & (open - 1))
            break;
        for (size_t i = 0; i < seen->footprints.count; i++)
            if (strength_of(self, i, seen->footprints.pointers[i].strides) == strength)
                read_strides(self, i, seen->footprints.pointers[i].strides, open);
    }
    return status;
}

/* ---- Kernels that ask for the size of their launch */

static bool reaches_as_far(const survey *few, const survey *all, unsigned d) {
    bool moves = false;
    for (size_t i = 0; i < all->footprints.count; i++) {
        const pointer_footprint *own = &few->footprints.pointers[i];
        const pointer_footprint *wanted = &all->footprints.pointers[i];
        wide slack = wide_abs(wanted->strides[d]) * few->grid.local[d] * MOST_OVERSHOOT;
        wide before = footprint_lowest(wanted) - footprint_lowest(own);
        wide after = footprint_highest(own) - footprint_highest(wanted);
        if (wide_min(before, after) < 0 || wide_max(before, after) > slack)
            return false;
        moves |= wanted->strides[d] != 0;
    }
    return moves;
}

static bool has_only_empty_arrays(const inquiry *asked) {
    for (size_t i = 0; i < asked->call->kernel->parameter_count; i++)
        if (asked->call->arrays[i] && asked->call->arrays[i]->bytes)
            return false;
    return true;
}

/* Whether one group in this dimension would do the work of all, as in a grid-stride loop. Then any
 * length that reaches the guard gives the same result. */
static spw_status find_whether_adapts(const range_search *self, const uint64_t lengths[3],
                                      unsigned d, bool *adapts) {
    grid all = self->probe;
    for (unsigned each = 0; each < all.dimensions; each++) {
        all.local[each] = self->has_group_size ? all.local[each] : 1;
        all.groups[each] = divide_up(lengths[each], all.local[each]);
        all.global[each] = all.groups[each] * all.local[each];
    }
    grid few = all;
    few.local[d] = all.groups[d] > 1 ? all.local[d] : 1;
    few.groups[d] = 1;
    few.global[d] = few.local[d];
    survey of_all = {0}, of_few = {0};
    spw_status status = survey_take(&of_all, self->asked, &all);
    if (!status)
        status = survey_take(&of_few, self->asked, &few);
    *adapts = !status && (of_all.footprints.count ? reaches_as_far(&of_few, &of_all, d)
                                                  : has_only_empty_arrays(self->asked));
    footprint_set_finish(&of_all.footprints);
    footprint_set_finish(&of_few.footprints);
    return status;
}

/* To most kernels, every length from the guard on is as good as the next. One that asks for the
 * length may compute with it, so its guard and its arrays must agree exactly. */
static spw_status check_asked_sizes(const range_search *self, const uint64_t lengths[3]) {
    for (unsigned d = 0; d < self->probe.dimensions; d++) {
        const length_clues *clues = &self->clues[d];
        bool is_certain =
            clues->has_proposal && clues->least == clues->guard && clues->most == clues->guard;
        if (!(self->asked->facts->asks_size >> d & 1) || clues->guard == UINT64_MAX || is_certain)
            continue;
        spw_status status = find_whether_adapts(self, lengths, d, &is_certain);
        if (status || !is_certain)
            return status ? status
                          : fail(SPW_ERROR_ARGUMENT,
                                 "its results may depend on the length of dimension %u, which its "
                                 "guard does not settle",
                                 d);
    }
    return SPW_OK;
}

/* ---- The decision */

static spw_status decide(const range_search *self, unsigned d, uint64_t *length) {
    const length_clues *clues = &self->clues[d];
    bool agree = clues->has_proposal && clues->least == clues->most;
    bool has_guard = clues->guard < UINT64_MAX;
    /* A guard that only spares a border does not shorten the range, which gives outputs their size.
     * One such as `y * w + x < n` says nothing about x. */
    if (agree && (!has_guard || (clues->guard <= clues->most && clues->guard > clues->most / 2) ||
                  (clues->guard > clues->most && clues->is_inner && !self->has_separate_guards)))
        *length = clues->most;
    else if (has_guard && (self->has_separate_guards || clues->guard <= clues->most))
        *length = clues->guard;
    else if (self->asked->leaves_range_open)
        *length = UINT64_MAX;
    else if (clues->has_proposal && !agree)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s gives %" PRIu64 " in dimension %u, but %s gives %" PRIu64,
                    clues->least_name, clues->least, d, clues->most_name, clues->most);
    else
        return fail(SPW_ERROR_ARGUMENT, "no guard and no array shows the length of dimension %u",
                    d);
    return SPW_OK;
}

static bool writes_an_array(const inquiry *asked) {
    for (size_t i = 0; i < asked->call->kernel->parameter_count; i++)
        if (asked->facts->parameters[i].writes)
            return true;
    return false;
}

spw_status range_infer(const inquiry *asked, spw_launch_options *options, bool *follows_arrays) {
    const kernel_description *kernel = asked->call->kernel;
    range_search self = {.asked = asked, .used = kernel->traits.dimensions};
    if (kernel->traits.any_dimension)
        return fail(SPW_ERROR_ARGUMENT, "its source does not show which dimensions it uses");
    if (!self.used || !writes_an_array(asked))
        return fail(SPW_ERROR_ARGUMENT, "it writes no array by position");
    bool has_local = options->local[0] || options->local[1] || options->local[2];
    const uint64_t *local = has_local ? options->local : kernel->facts.fixed_local;
    self.has_group_size = has_local || local[0];
    for (unsigned d = 0; d < 3; d++) {
        bool is_used = self.used >> d & 1;
        self.probe.dimensions = is_used ? d + 1 : self.probe.dimensions;
        self.probe.local[d] = self.has_group_size ? min_u64(max_u64(local[d], 1), INT32_MAX)
                              : is_used           ? PROBED_GROUP_SIZE
                                                  : 1;
        self.clues[d].guard = UINT64_MAX;
    }
    survey seen = {0};
    spw_status status = find_guards(&self, &seen);
    /* In an index such as `y * get_global_size(0) + x`, a row would be as long as the probe. */
    if (!status && !(asked->facts->asks_size && self.used & (self.used - 1)))
        status = find_proposals(&self, &seen);
    footprint_set_finish(&seen.footprints);
    options->dimensions = self.probe.dimensions;
    *follows_arrays = true;
    bool is_guarded = true;
    for (unsigned d = 0; !status && d < self.probe.dimensions; d++) {
        const length_clues *clues = &self.clues[d];
        options->global[d] = 1;
        if (!(self.used >> d & 1))
            continue;
        status = decide(&self, d, &options->global[d]);
        *follows_arrays &= clues->least == options->global[d] && clues->most == clues->least;
        is_guarded &=
            clues->guard <= options->global[d] || options->global[d] % self.probe.local[d] == 0;
    }
    if (!status && !asked->leaves_range_open)
        status = check_asked_sizes(&self, options->global);
    /* Groups that work together must be complete, and the further work-items write nothing. */
    options->pad |= is_guarded && kernel->traits.uses_groups;
    return status;
}

spw_status range_check_bounds(const inquiry *asked, const survey *seen) {
    for (size_t i = 0; i < seen->footprints.count; i++) {
        const pointer_footprint *footprint = &seen->footprints.pointers[i];
        for (size_t k = 0; k < footprint->band_count && !asked->request->is_region[i]; k++) {
            const band *each = &footprint->bands[k];
            if (each->doubt || !band_is_bounded(each) ||
                (band_lowest(each) >= 0 && band_highest(each) < inquiry_array_bytes(asked, i)))
                continue;
            text place = {0};
            source_line_print(each->line, &place);
            set_message("%sa range that covers its arrays would reach outside %s",
                        text_string(&place), inquiry_parameter(asked, i)->info.name);
            text_free(&place);
            return SPW_ERROR_ARGUMENT;
        }
    }
    return SPW_OK;
}

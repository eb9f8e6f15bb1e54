/* Taking the range and the size of the groups from the caller, or else choosing them. */
#include "launch/grid.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/settings.h"
#include "launch/rule.h"

enum {
    BEST_GROUP = 256,
    FULL_SPEED_GROUP = 64,
    /* Fewer groups along the cut would make coarse tiles. */
    ENOUGH_GROUPS = 64,
    /* A group needs all that lies between its listed positions, so few should share one. */
    ENOUGH_GROUPS_AT_POSITIONS = 4096
};

typedef struct triple_text {
    char text[72];
} triple_text;

static triple_text spelt(const uint64_t sizes[3], unsigned dimensions) {
    triple_text result;
    int length = 0;
    for (unsigned d = 0; d < 3 && (d < dimensions || sizes[d] > 1 || sizes[2] > 1); d++)
        length += snprintf(result.text + length, sizeof result.text - (size_t)length, "%s%" PRIu64,
                           d ? "," : "", sizes[d]);
    return result;
}

static uint64_t group_items(const grid *self) {
    return multiply_or_max(multiply_or_max(self->local[0], self->local[1]), self->local[2]);
}

/* ---- The range */

static bool is_plain(const bound *self) {
    return self->linear && self->per_item == 1 && self->per_group == 0;
}

/* Whether the declaration names more than one dimension. Its rows then say nothing about the range,
 * as `k` in `a[i1][k], b[i0][k]` shows. */
static bool has_several_dimensions(const access_model *declared) {
    for (size_t i = 0; i < declared->count; i++)
        if (declared->clauses[i].panel || clause_spans_range(&declared->clauses[i]))
            return true;
    return false;
}

static unsigned last_dimension(const access_model *declared) {
    unsigned last = declared->dimension;
    for (const clause *each = declared->clauses; each < declared->clauses + declared->count;
         each++) {
        last = (unsigned)max_u64(last, access_dimension_of(declared, each));
        for (size_t b = 0; b < each->plain_count; b++)
            if (each->plain[b].steps->operation == PUSH_ITEM)
                last = (unsigned)max_u64(last, (uint64_t)each->plain[b].steps->operand);
    }
    return (unsigned)min_u64(last, 2);
}

/* Sets the lengths that the clause tells, and leaves the others as they are. */
static spw_status range_of_clause(const call *call, const clause *clause, uint64_t global[3]) {
    unsigned own = access_dimension_of(call->access, clause);
    unsigned lower = has_several_dimensions(call->access) ? 0 : own;
    row_shape row;
    spw_status status = call_row_shape(call, clause, global, &row);
    if (status)
        return status;
    bound low = bound_make(&clause->low, call->values, call->tables);
    bound high = bound_make(&clause->high, call->values, call->tables);
    if (!is_plain(&low) || !is_plain(&high) || (int64_t)low.constant > 0 ||
        (int64_t)high.constant < 0)
        return fail(SPW_ERROR_ARGUMENT, "%s has no plain index", clause->text);
    if (lower && clause->plain_count - clause->outer_count != lower)
        return fail(SPW_ERROR_ARGUMENT, "%s does not have one bracket for each of %u dimensions",
                    clause->text, lower + 1);
    uint64_t element_bytes = call_parameter(call, clause)->element_bytes;
    uint64_t elements = call->arrays[clause->parameter]->bytes / element_bytes;
    uint64_t in_row = row.layers * row.elements;
    if (in_row ? elements % in_row : elements)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s has %" PRIu64 " elements, which is no whole number of rows of %" PRIu64,
                    clause->text, elements, in_row);
    global[own] = in_row ? elements / in_row : 0;
    for (unsigned d = 0; d < lower; d++)
        global[d] = row.lengths[clause->plain_count - 1 - d];
    return SPW_OK;
}

static spw_status check_dimensions_used(const call *call, unsigned cut) {
    const kernel_description *kernel = call->kernel;
    unsigned lower = (1U << cut) - 1;
    if (kernel->traits.any_dimension)
        return fail(SPW_ERROR_ARGUMENT, "its source does not show which dimensions it uses");
    if (kernel->traits.dimensions >> (cut + 1))
        return fail(SPW_ERROR_ARGUMENT, "it uses a dimension that its declaration does not show");
    /* If the kernel ignores a dimension, one work-item may loop over its whole row, and further
     * work-items would repeat that work. */
    if ((kernel->traits.dimensions & lower) != lower)
        return fail(SPW_ERROR_ARGUMENT, "it does not use every dimension below i%u", cut);
    if (has_several_dimensions(call->access) && !(kernel->traits.dimensions >> cut & 1))
        return fail(SPW_ERROR_ARGUMENT, "its declaration uses i%u, but the kernel does not", cut);
    return SPW_OK;
}

/* An output that was made to measure only repeats the range of an earlier launch, so it counts only
 * if no other array tells. */
static spw_status agree_on_range(const call *call, bool with_made, grid *result) {
    const access_model *declared = call->access;
    const clause *told_by[3] = {0};
    for (size_t i = 0; i < declared->count; i++) {
        const clause *each = &declared->clauses[i];
        const placement *array = call->arrays[each->parameter];
        if ((each->whole && each->panel != PANEL_ROWS) || clause_spans_range(each) || !array ||
            (!with_made && each->mode != ACCESS_READ && array->made_to_measure))
            continue;
        uint64_t global[3] = {UINT64_MAX, UINT64_MAX, UINT64_MAX};
        spw_status status = range_of_clause(call, each, global);
        if (status)
            return status;
        for (unsigned d = 0; d < 3; d++) {
            if (global[d] == UINT64_MAX)
                continue;
            if (told_by[d] && global[d] != result->global[d])
                return fail(SPW_ERROR_ARGUMENT,
                            "%s gives %" PRIu64 " in dimension %u, but %s gives %" PRIu64,
                            told_by[d]->text, result->global[d], d, each->text, global[d]);
            result->global[d] = global[d];
            told_by[d] = each;
        }
    }
    unsigned untold = 0;
    while (untold < result->dimensions && told_by[untold])
        untold++;
    if (untold == result->dimensions)
        return SPW_OK;
    if (!with_made)
        return agree_on_range(call, true, result);
    return has_several_dimensions(declared)
               ? fail(SPW_ERROR_ARGUMENT, "no bound array gives the length of dimension %u", untold)
               : fail(SPW_ERROR_ARGUMENT, "no bound array is declared with an index");
}

spw_status grid_refuse_range(const kernel_description *kernel) {
    return fail(SPW_ERROR_ARGUMENT,
                "cannot tell how many work-items %s needs: %s; give the range with %s",
                kernel->name, current_message(), setting_name(SETTING_GLOBAL));
}

static spw_status take_range(const call *call, grid *self) {
    const spw_launch_options *options = call->options;
    const unsigned last = last_dimension(call->access);
    if (options->dimensions == 0) {
        self->dimensions = last + 1;
        /* In any doubt the caller is asked, since a guess could leave work undone in silence. */
        if (agree_on_range(call, false, self) || check_dimensions_used(call, last))
            return grid_refuse_range(call->kernel);
        return SPW_OK;
    }
    if (options->dimensions > 3)
        return fail(SPW_ERROR_ARGUMENT, "a range has at most 3 dimensions");
    self->dimensions = (unsigned)options->dimensions;
    for (unsigned d = 0; d < self->dimensions; d++)
        self->global[d] = options->global[d];
    if (last >= self->dimensions)
        return fail(SPW_ERROR_ARGUMENT,
                    "the declaration of %s uses dimension %u, so %s needs %u numbers",
                    call->kernel->name, last, setting_name(SETTING_GLOBAL), last + 1);
    return SPW_OK;
}

/* ---- The groups */

/* Picks a group's size in a dimension of this size. A divisor of the range needs no guard in the
 * kernel, so a divisor of at least `enough` wins. */
static uint64_t pick_size(uint64_t size, uint64_t most, uint64_t enough) {
    if (size <= most)
        return max_u64(size, 1);
    most = UINT64_C(1) << (63 - __builtin_clzll(most | 1)); /* down to a power of two */
    uint64_t divisor = min_u64(most, size & -size);
    if (divisor >= min_u64(enough, most))
        return divisor;
    while (most > enough && round_up(size, most) - size > size / 16)
        most /= 2;
    return most;
}

/* Whether some range is one listed position for each work-item, as in `p[at[i0]]`. */
static bool lists_positions(const access_model *access) {
    for (const clause *each = access->clauses; each < access->clauses + access->count; each++)
        if (!each->whole && expression_looks_up(&each->low, ANY_TABLE) &&
            expressions_equal(&each->low, &each->high))
            return true;
    return false;
}

/* Groups are wide along dimension 0, for coalescing. They are thin along the cut, because under
 * time skewing each launch trails the one before by a whole group. */
static void pick_group(grid *self, const device_facts *device, uint64_t most_items,
                       uint64_t enough_groups) {
    most_items = min_u64(min_u64(most_items, device->info.max_group_size), BEST_GROUP);
    for (unsigned turn = 0; turn <= self->dimensions; turn++) {
        unsigned d = turn == self->dimensions ? self->cut : turn;
        if (turn == self->cut)
            continue;
        uint64_t items = group_items(self);
        uint64_t most = min_u64(most_items / items, device->info.max_local_size[d]);
        if (d == 0 && self->cut == 2)
            most = min_u64(most, FULL_SPEED_GROUP);
        if (d == self->cut)
            most = d && items >= FULL_SPEED_GROUP
                       ? 1
                       : min_u64(most, max_u64(self->global[d] / enough_groups, 1));
        self->local[d] = pick_size(self->global[d], most, divide_up(FULL_SPEED_GROUP, items));
    }
}

static spw_status take_group(const call *call, const device_facts *device, grid *self) {
    const kernel_description *kernel = call->kernel;
    const uint64_t *asked = call->options->local, *fixed = kernel->facts.fixed_local;
    bool is_asked = asked[0] || asked[1] || asked[2];
    if (!is_asked && !fixed[0]) {
        if (kernel->traits.uses_groups)
            return fail(
                SPW_ERROR_ARGUMENT,
                "%s uses %s, so its result may depend on the group's size; give that with %s",
                kernel->name, kernel->traits.group_word, setting_name(SETTING_LOCAL));
        if (call->access->uses_group_index)
            return fail(SPW_ERROR_ARGUMENT,
                        "the declaration of %s uses a group's index; give the group's size with %s",
                        kernel->name, setting_name(SETTING_LOCAL));
        pick_group(self, device, kernel->facts.max_group_size,
                   lists_positions(call->access) ? ENOUGH_GROUPS_AT_POSITIONS : ENOUGH_GROUPS);
        return SPW_OK;
    }
    for (unsigned d = 0; d < 3; d++)
        self->local[d] = max_u64(is_asked ? asked[d] : fixed[d], 1);
    for (unsigned d = 0; d < 3; d++) {
        if (fixed[0] && self->local[d] != fixed[d])
            return fail(SPW_ERROR_ARGUMENT, "%s fixes its group's size at %s; leave %s out",
                        call->kernel->name, spelt(fixed, 1).text, setting_name(SETTING_LOCAL));
        if (d >= self->dimensions && self->local[d] > 1)
            return fail(SPW_ERROR_ARGUMENT,
                        "the group %s has more dimensions than the range %s; give them with %s",
                        spelt(self->local, 1).text, spelt(self->global, self->dimensions).text,
                        setting_name(SETTING_GLOBAL));
        if (self->local[d] > device->info.max_local_size[d])
            return fail(SPW_ERROR_ARGUMENT,
                        "the group %s is too large for %s, which takes %" PRIu64
                        " work-items in dimension %u; give a smaller %s",
                        spelt(self->local, 1).text, device->info.id, device->info.max_local_size[d],
                        d, setting_name(SETTING_LOCAL));
    }
    return SPW_OK;
}

static spw_status count_groups(const call *call, const device_facts *device, grid *self) {
    bool pads = call->options->pad || call->kernel->language == LANGUAGE_CUDA;
    for (unsigned d = 0; d < 3; d++) {
        self->groups[d] = divide_up(self->global[d], self->local[d]);
        uint64_t most =
            d == self->cut ? MAX_GROUPS : min_u64(MAX_GROUPS, device->info.max_groups[d]);
        if (self->groups[d] > most)
            return fail(SPW_ERROR_ARGUMENT,
                        "dimension %u would have %" PRIu64 " groups, and can have %" PRIu64
                        "; give a larger %s or a smaller %s",
                        d, self->groups[d], most, setting_name(SETTING_LOCAL),
                        setting_name(SETTING_GLOBAL));
        if (device->info.address_bits < 64 && self->groups[d] * self->local[d] > UINT32_MAX)
            return fail(SPW_ERROR_ARGUMENT,
                        "%s is a 32-bit device and cannot number %" PRIu64
                        " work-items in one dimension; spread them over two",
                        device->info.id, self->global[d]);
        if (self->global[d] % self->local[d] && !pads)
            self->guarded |= 1U << d;
    }
    /* Work-items that a guard turns away would never reach the kernel's barriers. */
    if (self->guarded && call->kernel->traits.uses_groups && !grid_is_empty(self))
        return fail(SPW_ERROR_ARGUMENT,
                    "groups of %s do not divide the range %s; choose a %s that does, or give "
                    "%s if the kernel checks its own index",
                    spelt(self->local, self->dimensions).text,
                    spelt(self->global, self->dimensions).text, setting_name(SETTING_LOCAL),
                    setting_name(SETTING_PAD));
    return SPW_OK;
}

spw_status grid_choose(const call *call, const device_facts *device, grid *result) {
    *result = (grid){.cut = call->access->dimension, .global = {1, 1, 1}, .local = {1, 1, 1}};
    memcpy(result->offset, call->offset, sizeof result->offset);
    spw_status status = take_range(call, result);
    if (!status)
        status = take_group(call, device, result);
    return status ? status : count_groups(call, device, result);
}

spw_status grid_check_program(const grid *self, const device_facts *device,
                              const program_facts *program, uint64_t bound_local_bytes) {
    uint64_t most_items = min_u64(program->max_group_size, device->info.max_group_size);
    if (group_items(self) > most_items)
        return fail(SPW_ERROR_ARGUMENT,
                    "the group %s is too large: %s runs this kernel with at most %" PRIu64
                    " work-items in a group; give a smaller %s",
                    spelt(self->local, self->dimensions).text, device->info.id, most_items,
                    setting_name(SETTING_LOCAL));
    uint64_t needed = add_or_max(program->local_bytes, bound_local_bytes);
    if (needed > device->info.local_bytes)
        return fail(SPW_ERROR_ARGUMENT,
                    "a group needs %" PRIu64 " bytes of %s memory (%" PRIu64
                    " of them declared in the kernel), but %s has %" PRIu64
                    " bytes; use less, for example with smaller groups",
                    needed, device->backend->language == LANGUAGE_CUDA ? "shared" : "local",
                    program->local_bytes, device->info.id, device->info.local_bytes);
    return SPW_OK;
}

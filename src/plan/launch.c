/* Turning a call into a launch, and refusing one whose declaration cannot hold. */
#include "plan/launch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "plan/grid.h"

enum {
    MOST_ITEMS_SEARCHED_FOR_GAPS = 4096,
    SEAMS_SAMPLED = 64
};

#define MOST_PADDING_MARGIN (64 * KIB)

static int64_t at_item(const bound *self, const grid *grid, uint64_t item) {
    return bound_at(self, item, item / grid->local[grid->cut]);
}

static uint64_t last_item(const grid *grid) {
    return grid->global[grid->cut] - 1;
}

static uint64_t padded_items(const grid *grid) {
    return grid->groups[grid->cut] * grid->local[grid->cut];
}

static spw_status make_rule(const call *call, const clause *clause, const grid *grid,
                            rule *result) {
    row_shape row;
    spw_status status = call_row_shape(call, clause, &row);
    if (status)
        return status;
    *result = (rule){
        bound_make(&clause->low, call->values), bound_make(&clause->high, call->values),
        row.elements * call_parameter(call, clause)->element_bytes, clause->mode != ACCESS_READ};
    status = bound_check(&result->low, padded_items(grid), grid->local[grid->cut]);
    if (!status)
        status = bound_check(&result->high, padded_items(grid), grid->local[grid->cut]);
    return status ? fail(status, "a bound of %s %s", clause->text, spw_error_message()) : SPW_OK;
}

spw_status clause_rows(const call *call, const clause *clause, const grid *grid, uint64_t *rows) {
    *rows = 0;
    if (grid->groups[grid->cut] == 0)
        return SPW_OK;
    rule rule;
    spw_status status = make_rule(call, clause, grid, &rule);
    int64_t last = status ? -1 : at_item(&rule.high, grid, last_item(grid));
    if (last >= 0)
        *rows = (uint64_t)last + 1;
    return status;
}

/* The centre of the last item's range is the row that it would have if the first item's were 0. */
static spw_status check_length(const call *call, const clause *clause, const grid *grid,
                               const rule *rule) {
    int64_t low = at_item(&rule->low, grid, last_item(grid));
    int64_t high = at_item(&rule->high, grid, last_item(grid)), centre;
    if (__builtin_sub_overflow(low, at_item(&rule->low, grid, 0), &centre) || centre > high)
        centre = high;
    if (centre < low)
        centre = low;
    if (high < low || centre < 0)
        return SPW_OK;
    const spw_parameter *parameter = call_parameter(call, clause);
    uint64_t has = call->arrays[clause->parameter]->bytes / parameter->element_bytes;
    uint64_t needs =
        multiply_or_max((uint64_t)centre + 1, rule->row_bytes / parameter->element_bytes);
    if (needs <= has)
        return SPW_OK;
    return fail(SPW_ERROR_ARGUMENT,
                "%s is too short: it has %" PRIu64 " elements, but %s needs %" PRIu64
                " for %" PRIu64
                " work-items in dimension %u; bind a longer array or give a smaller --global",
                parameter->name, has, clause->text, needs, grid->global[grid->cut], grid->cut);
}

static bool has_gap_after(const rule *rule, const grid *grid, uint64_t item) {
    if (item >= last_item(grid))
        return false;
    int64_t next = at_item(&rule->low, grid, item + 1), high = at_item(&rule->high, grid, item);
    return next > high && next - 1 > high;
}

/* In `overwrite y[2*i0]` the odd elements must keep their values. When in doubt there are gaps. */
static bool has_gaps(const rule *rule, const grid *grid) {
    bool found = false;
    if (!rule->low.linear || !rule->high.linear) {
        found = last_item(grid) > MOST_ITEMS_SEARCHED_FOR_GAPS;
        for (uint64_t item = 0; !found && item < last_item(grid); item++)
            found = has_gap_after(rule, grid, item);
        return found;
    }
    /* A linear gap is widest in a corner. Items that wrap below zero count as past the end. */
    uint64_t size = grid->local[grid->cut], last = round_down(last_item(grid), size);
    const uint64_t corners[] = {0,        size - 2, size - 1, last - size,
                                last - 2, last - 1, last,     last_item(grid) - 1};
    for (size_t i = 0; !found && i < COUNT_OF(corners); i++)
        found = has_gap_after(rule, grid, corners[i]);
    return found;
}

/* One row, or what padding items would reach if the kernel forgot its guard. */
static uint64_t margin_of(const rule *rule, const grid *grid) {
    if (grid->guarded >> grid->cut & 1)
        return rule->row_bytes;
    uint64_t rows = (uint64_t)at_item(&rule->high, grid, padded_items(grid) - 1) -
                    (uint64_t)at_item(&rule->high, grid, last_item(grid));
    return max_u64(rule->row_bytes,
                   min_u64(multiply_or_max(rows, rule->row_bytes), MOST_PADDING_MARGIN));
}

static spw_status add_clause(const launch *self, const call *call, const clause *clause, use *use,
                             rule *spare) {
    use->writes |= clause->mode != ACCESS_READ;
    use->constant |= call->kernel->signature.parameters[clause->parameter].is_constant;
    use->whole |= clause->whole || use->constant;
    if (use->accumulates != clause->mode)
        use->accumulates = ACCESS_READ;
    if (clause->whole)
        return SPW_OK;
    spw_status status = make_rule(call, clause, &self->grid, spare);
    if (!status)
        status = check_length(call, clause, &self->grid, spare);
    if (status)
        return status;
    use->rule_count++;
    use->margin = max_u64(use->margin, margin_of(spare, &self->grid));
    if (clause->mode == ACCESS_OVERWRITE && !use->filler && !has_gaps(spare, &self->grid))
        use->filler = spare;
    return SPW_OK;
}

static bool is_clean_seam(const launch *self, const use *use, uint64_t group) {
    return use_end(self, use, WRITTEN, group) <= use_begin(self, use, TOUCHED, group) &&
           use_end(self, use, TOUCHED, group) <= use_begin(self, use, WRITTEN, group);
}

/* Tiles run in order through one window, so even a seam that is not clean gives what some order of
 * the plain launch's groups would. A sample therefore serves to find what can never be cut. */
static bool has_clean_seam(const launch *self, const use *use) {
    uint64_t groups = launch_groups(self),
             first = max_u64(subtract_or_zero(groups, SEAMS_SAMPLED) / 2, 1);
    for (uint64_t group = first; group < min_u64(groups, first + SEAMS_SAMPLED); group++)
        if (is_clean_seam(self, use, group))
            return true;
    return groups == 1;
}

/* Merges the clauses, from the `first` on, of all parameters that are bound to one array. */
static spw_status add_use(launch *self, const call *call, size_t first, rule *spare) {
    const declaration *declared = &call->kernel->declaration;
    const clause *opening = &declared->clauses[first];
    use *added = &self->uses[self->use_count++];
    *added = (use){.array = call->arrays[opening->parameter],
                   .name = call_parameter(call, opening)->name,
                   .rules = spare,
                   .accumulates = access_accumulates(opening->mode) ? opening->mode : ACCESS_READ};
    bool reads = false;
    for (const clause *each = opening; each < declared->clauses + declared->count; each++) {
        if (call->arrays[each->parameter] != added->array)
            continue;
        spw_status status = add_clause(self, call, each, added, spare + added->rule_count);
        if (status)
            return status;
        reads |= each->mode != ACCESS_OVERWRITE;
        self->use_of_argument[each->parameter] = self->use_count - 1;
    }
    added->conflicts = added->writes && !added->whole && !has_clean_seam(self, added);
    added->whole |= added->conflicts;
    if (reads || added->whole)
        added->filler = NULL;
    return SPW_OK;
}

spw_status launch_init(launch *self, const call *given, const grid *grid) {
    const kernel *kernel = given->kernel;
    const declaration *declared = &kernel->declaration;
    size_t value_count = kernel->signature.count + declared->macro_count;
    *self = (launch){.name = kernel->signature.name,
                     .grid = *grid,
                     .prints = kernel->traits.prints,
                     .uses = calloc(declared->count + 1, sizeof *self->uses),
                     .rules = calloc(declared->count + 1, sizeof *self->rules),
                     .values = calloc(value_count + 1, sizeof *self->values),
                     .use_of_argument = calloc(kernel->signature.count + 1, sizeof(size_t))};
    if (!self->uses || !self->rules || !self->values || !self->use_of_argument)
        return fail_no_memory();
    if (grid_is_empty(grid))
        return SPW_OK;
    call call = *given;
    call.values = memcpy(self->values, given->values, value_count * sizeof *self->values);
    rule *spare = self->rules;
    for (size_t i = 0; i < declared->count; i++) {
        if (launch_use_of(self, call.arrays[declared->clauses[i].parameter]))
            continue;
        spw_status status = add_use(self, &call, i, spare);
        if (status)
            return status;
        spare += self->uses[self->use_count - 1].rule_count;
    }
    return SPW_OK;
}

void launch_finish(launch *self) {
    free(self->uses);
    free(self->rules);
    free(self->values);
    free(self->use_of_argument);
    *self = (launch){0};
}

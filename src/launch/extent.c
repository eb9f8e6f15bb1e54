/* Checking a declared extent against a call, finding the unit that the extent counts, and choosing
 * the frame of a tile. */
#include "launch/extent.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/settings.h"

/* How far a clause's range moves from one group to the next, in the clause's own rows. */
typedef struct clause_pace {
    rule rule;
    uint64_t rows;
    uint64_t offset; /* how far its range lies from those rows, at either end */
    bool has_halo;
} clause_pace;

static uint64_t distance(uint64_t a, uint64_t b) {
    return a > b ? a - b : b - a;
}

static uint64_t magnitude(uint64_t twos_complement) {
    return min_u64(twos_complement, -twos_complement);
}

static spw_status pace_of(const call *call, const clause *clause, items items,
                          clause_pace *result) {
    rule *rule = &result->rule;
    spw_status status = rule_init(rule, call, clause, items);
    if (status)
        return status;
    result->rows = rule->low.per_item * items.group_size + rule->low.per_group;
    if (!rule->low.linear || !rule->high.linear ||
        result->rows != rule->high.per_item * items.group_size + rule->high.per_group)
        return fail(SPW_ERROR_ARGUMENT,
                    "with an extent, both ends of %s must move by the same fixed step for each "
                    "group, as in a[i0-1 ... i0+1] or a[4*i0 ... 4*i0+3]",
                    clause->text);
    int64_t begin = bound_at(&rule->low, 0, 0),
            last = bound_at(&rule->high, items.group_size - 1, 0);
    result->offset =
        max_u64(magnitude((uint64_t)begin), magnitude((uint64_t)last + 1 - result->rows));
    result->has_halo =
        result->rows && last >= begin && (uint64_t)last - (uint64_t)begin >= result->rows;
    return SPW_OK;
}

/* The units that the extent may count: work-items, or the rows of some array. A unit is stated as
 * the number of them that one group covers. */
typedef struct extent_units {
    bool has_choice;   /* some range moves at another pace than the work-items */
    uint64_t declared; /* the unit that `wrap` or an inner cut implies, or 0 */
    bool declared_fits;
    uint64_t least, most; /* among the units that fit the extent; 0 if none fits */
} extent_units;

/* A unit fits if the launch covers about the extent's length in it. Borders, and rounding the range
 * to whole groups in either direction, explain a difference. */
static void consider_unit(extent_units *self, uint64_t unit, uint64_t length, uint64_t groups,
                          uint64_t borders) {
    if (groups > 1 && distance(multiply_or_max(unit, groups), length) > add_or_max(unit, borders))
        return;
    self->least = self->least ? min_u64(self->least, unit) : unit;
    self->most = max_u64(self->most, unit);
    self->declared_fits |= unit == self->declared;
}

static extent_units find_units(const access_model *declared, uint64_t length, items items,
                               const clause_pace *paces) {
    extent_units found = {.declared = declared->wraps ? items.group_size : 0};
    uint64_t groups = items.padded / items.group_size, borders = 0;
    for (size_t i = 0; i < declared->count; i++) {
        found.has_choice |= paces[i].rows && paces[i].rows != items.group_size;
        borders = max_u64(borders, multiply_or_max(paces[i].offset, 2));
        if (!found.declared && declared->clauses[i].outer_count)
            found.declared = paces[i].rows;
    }
    consider_unit(&found, items.group_size, length, groups, borders);
    for (size_t i = 0; i < declared->count; i++)
        if (paces[i].rows)
            consider_unit(&found, paces[i].rows, length, groups, borders);
    return found;
}

static bool indices_fit_int(const call *call, items items, const clause_pace *paces) {
    const access_model *declared = call->access;
    bool fit = items.padded <= INT32_MAX;
    for (size_t i = 0; i < declared->count; i++) {
        const clause *clause = &declared->clauses[i];
        uint64_t bytes = paces[i].rows ? call->arrays[clause->parameter]->bytes : 0;
        fit &= bytes / call_parameter(call, clause)->element_bytes <= INT32_MAX;
    }
    return fit;
}

/* The extent counts work-items, or else the rows of an array that is cut at another pace. Where the
 * declaration does not say which, only the sizes hint at the unit, and a frame in the wrong unit
 * would skip rows. Tiles then do without frames unless indices would overflow. */
static spw_status choose_unit(extent *self, const call *call, items items, const clause_pace *paces,
                              bool *has_frames) {
    extent_units found = find_units(call->access, self->length, items, paces);
    const char *name = call->kernel->parameters[self->argument].info.name;
    *has_frames = true;
    if (!found.has_choice || found.declared_fits) {
        self->rows_a_group = found.has_choice ? found.declared : items.group_size;
        return SPW_OK;
    }
    if (!found.most)
        return fail(SPW_ERROR_ARGUMENT,
                    "the extent %s is %" PRIu64 ", which is neither the number of work-items nor "
                    "that of the rows that they cover; check it and %s",
                    name, self->length, setting_name(SETTING_GLOBAL));
    /* The largest unit takes the fewest work-items to be real, which is safe for `overwrite`. */
    self->rows_a_group = found.most;
    *has_frames = found.declared || !indices_fit_int(call, items, paces);
    if (found.declared || !*has_frames || found.least == found.most)
        return SPW_OK;
    return fail(SPW_ERROR_ARGUMENT,
                "with so few groups along the cut, the extent %s could count %" PRIu64
                " or %" PRIu64 " for each group, and indices past 2^31 depend on which; give a "
                "smaller %s in dimension %u",
                name, found.least, found.most, setting_name(SETTING_LOCAL),
                call->access->dimension);
}

static spw_status check_reshaped(const extent *self, const call *call, const clause_pace *pace) {
    const rule *rule = &pace->rule;
    const clause *clause = rule->clause;
    const spw_parameter *parameter = call_parameter(call, clause);
    if (pace->rows != self->rows_a_group ||
        (self->wraps && (rule->low.per_item != 1 || rule->low.per_group)))
        return fail(SPW_ERROR_ARGUMENT,
                    self->wraps ? "with wrap, %s needs a plain index, halos aside"
                                : "the cut bracket of %s must have the extent as its length",
                    clause->text);
    uint64_t has = call->arrays[clause->parameter]->bytes / parameter->element_bytes;
    uint64_t needs =
        multiply_or_max(self->length, rule->layers * rule->row_bytes / parameter->element_bytes);
    if (needs > has)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s is too short: it has %" PRIu64 " elements, but %s needs %" PRIu64
                    " for an extent of %" PRIu64,
                    parameter->name, has, clause->text, needs, self->length);
    return SPW_OK;
}

static spw_status add_clause(extent *self, const call *call, const clause_pace *paces,
                             size_t index) {
    const clause *clauses = call->access->clauses, *clause = &clauses[index];
    const clause_pace *pace = &paces[index];
    const rule *rule = &pace->rule;
    /* A parameter has one pointer, so all its clauses must move by the same number of bytes. */
    for (size_t i = 0; i < index; i++)
        if (clauses[i].parameter == clause->parameter &&
            paces[i].rows * paces[i].rule.row_bytes != pace->rows * rule->row_bytes)
            return fail(SPW_ERROR_ARGUMENT, "with an extent, %s and %s must move by the same step",
                        clauses[i].text, clause->text);
    bool is_reshaped = rule->layers > 1 || (self->wraps && pace->rows);
    spw_status status = is_reshaped ? check_reshaped(self, call, pace) : SPW_OK;
    if (status || pace->rows == 0)
        return status;
    uint64_t halo = divide_up(multiply_or_max(pace->offset, self->rows_a_group), pace->rows);
    if (halo > MAX_ARRAY_BYTES)
        return fail(SPW_ERROR_ARGUMENT, "%s reaches further than any array is long", clause->text);
    self->halo = max_u64(self->halo, halo);
    self->write_halo = max_u64(self->write_halo, rule->writes ? halo : 0);
    self->layered |= rule->layers > 1;
    self->bytes_a_group[clause->parameter] = multiply_or_max(pace->rows, rule->row_bytes);
    /* The library's own kernels have 64-bit indices. */
    if (call->kernel->traits.generated)
        return SPW_OK;
    uint64_t elements = multiply_or_max(pace->rows, rule->layers * rule->row_bytes) /
                        call_parameter(call, clause)->element_bytes;
    self->most_length =
        min_u64(self->most_length, INT32_MAX / max_u64(divide_up(elements, self->rows_a_group), 1));
    return SPW_OK;
}

/* Catches an extent that counts elements where the arrays are cut into rows, which would be
 * mistaken for a number of rows. */
static spw_status check_unit(const extent *self, const call *call, const clause_pace *paces) {
    const access_model *declared = call->access;
    for (size_t i = 0; i < declared->count; i++) {
        const clause_pace *pace = &paces[i];
        if (pace->rows != self->rows_a_group || pace->rule.row_bytes == 0)
            continue;
        uint64_t rows = call->arrays[declared->clauses[i].parameter]->bytes / pace->rule.row_bytes;
        if (self->length > rows + extent_pad(self) + 1)
            return fail(SPW_ERROR_ARGUMENT,
                        "the extent %s is %" PRIu64 ", but %s has %" PRIu64
                        " rows; it must be the length of the cut dimension alone",
                        call->kernel->parameters[self->argument].info.name, self->length,
                        declared->clauses[i].text, rows);
    }
    return SPW_OK;
}

/* Gives one pace for each clause. The caller frees the paces, failed or not. */
static spw_status find_paces(const call *call, items items, clause_pace **paces) {
    const access_model *declared = call->access;
    *paces = calloc(declared->count, sizeof **paces);
    spw_status status = *paces ? SPW_OK : fail_no_memory();
    for (size_t i = 0; !status && i < declared->count; i++)
        if (!declared->clauses[i].whole)
            status = pace_of(call, &declared->clauses[i], items, &(*paces)[i]);
    return status;
}

static spw_status take_clauses(extent *self, const call *call, items items,
                               const clause_pace *paces) {
    const access_model *declared = call->access;
    bool has_frames, has_halo = false;
    spw_status status = choose_unit(self, call, items, paces, &has_frames);
    for (size_t i = 0; !status && i < declared->count; i++) {
        status = add_clause(self, call, paces, i);
        has_halo |= paces[i].has_halo;
    }
    if (!status)
        status = check_unit(self, call, paces);
    if (status)
        return status;
    if (has_halo && access_has_accumulator(declared))
        return fail(SPW_ERROR_ARGUMENT,
                    "an extent does not combine with both reduce and a halo; reduce in a kernel of "
                    "its own, or leave the extent out");
    if (self->wraps && items.real < self->length)
        return fail(SPW_ERROR_ARGUMENT,
                    "with wrap the range must cover the extent of %" PRIu64 ", but it has %" PRIu64
                    " work-items; check %s",
                    self->length, items.real, setting_name(SETTING_GLOBAL));
    uint64_t within =
        divide_up(multiply_or_max(self->length, items.group_size), self->rows_a_group);
    if (!has_frames)
        extent_finish(self);
    self->real_items = min_u64(items.real, within);
    return SPW_OK;
}

spw_status extent_init(extent *self, const call *call, items items) {
    const access_model *declared = call->access;
    *self = (extent){0};
    if (!declared->has_extent || call->values[declared->extent] <= 0)
        return SPW_OK;
    *self = (extent){.length = (uint64_t)call->values[declared->extent],
                     .argument = declared->extent,
                     .most_length = INT32_MAX,
                     .wraps = declared->wraps,
                     .bytes_a_group = calloc(call->kernel->parameter_count, sizeof(uint64_t))};
    clause_pace *paces = NULL;
    spw_status status = self->bytes_a_group ? find_paces(call, items, &paces) : fail_no_memory();
    if (!status)
        status = take_clauses(self, call, items, paces);
    free(paces);
    return status;
}

void extent_finish(extent *self) {
    free(self->bytes_a_group);
    *self = (extent){0};
}

spw_status extent_counts_items(const call *call, items items, bool *result) {
    const access_model *declared = call->access;
    uint64_t length = (uint64_t)call->values[declared->extent];
    clause_pace *paces;
    spw_status status = find_paces(call, items, &paces);
    *result = true;
    for (size_t i = 0; !status && i < declared->count; i++) {
        uint64_t rows = multiply_or_max(items.real, paces[i].rows) / items.group_size;
        *result &= !paces[i].rows || distance(items.real, length) <= distance(rows, length);
    }
    free(paces);
    return status;
}

uint64_t extent_most_groups(const extent *self) {
    if (self->length <= self->most_length && !self->wraps)
        return UINT64_MAX;
    /* Only half of the length is used, since ids need not count rows and may be larger. */
    return max_u64(
        subtract_or_zero(self->most_length / 2, 2 * extent_pad(self)) / self->rows_a_group, 1);
}

frame extent_frame(const extent *self, const grid *whole, span groups) {
    uint64_t pad = extent_pad(self), step = self->rows_a_group;
    uint64_t first = subtract_or_zero(groups.begin, divide_up(pad, step));
    if (self->wraps)
        return (frame){first, (groups.end - first) * step + pad};
    first = min_u64(first, subtract_or_zero(self->length, pad) / step);
    uint64_t rest = self->length - first * step;
    bool is_last = groups.end == whole->groups[whole->cut];
    return (frame){first, is_last ? rest : min_u64(rest, (groups.end - first) * step + pad)};
}

grid extent_grid(const extent *self, const grid *whole, frame frame, span groups) {
    unsigned cut = whole->cut;
    uint64_t size = whole->local[cut], skipped = frame.first_group * size;
    uint64_t rows_behind =
        subtract_or_zero(self->length, frame.first_group * self->rows_a_group + frame.length);
    uint64_t items_behind = multiply_or_max(rows_behind, size) / self->rows_a_group;
    uint64_t shown =
        self->wraps ? frame.length : subtract_or_zero(whole->global[cut] - skipped, items_behind);
    grid result = *whole;
    result.global[cut] = max_u64(shown, min_u64(whole->global[cut], groups.end * size) - skipped);
    result.groups[cut] = divide_up(result.global[cut], size);
    return result;
}

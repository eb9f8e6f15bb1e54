/* The bytes of an array that some groups of a launch reach. */
#include "launch/affine_range.h"

static uint64_t group_size(const launch *self) {
    return self->grid.local[self->grid.cut];
}

/* The first row that the groups from `group` on reach by this rule. */
static int64_t first_row(const launch *launch, const rule *rule, uint64_t group) {
    if (rule_falls(rule))
        return bound_at(&rule->low, launch->end_group * group_size(launch) - 1,
                        launch->end_group - 1);
    return bound_at(&rule->low, group * group_size(launch), group);
}

/* The last row that the groups before `group` reach by this rule. */
static int64_t last_row(const launch *launch, const rule *rule, uint64_t group) {
    if (rule_falls(rule))
        return bound_at(&rule->high, launch->first_group * group_size(launch), launch->first_group);
    return bound_at(&rule->high, group * group_size(launch) - 1, group - 1);
}

static bool counts_as_whole(const launch *launch, const use *self) {
    return self->whole || (!launch->streamed && !layering_is_flat(self->shape) &&
                           !layering_is_mapped(self->shape));
}

/* Turns a span of each layer into a span of the array, if the launch sees mapped layers as one. */
static span as_seen(const launch *launch, const use *self, reach_kind reach, span bytes) {
    const mapped_layers *mapped = &self->shape.mapped;
    if (launch->streamed || !mapped->stride)
        return bytes;
    layer_set layers = reach == WRITTEN && mapped->written ? mapped->written : mapped->touched;
    return layering_hull(self->shape, self->array, layers, bytes);
}

/* The byte at which row `row + further` starts. Halos are clipped at the ends of a layer, but a
 * periodic layer has no ends. */
static uint64_t row_start(const launch *launch, const use *self, const rule *rule, int64_t row,
                          uint64_t further) {
    if (row < 0)
        return 0;
    uint64_t start = multiply_or_max((uint64_t)row + further, rule->row_bytes);
    start = self->origin < 0 ? add_or_max(start, (uint64_t)-self->origin)
                             : subtract_or_zero(start, (uint64_t)self->origin);
    return launch->streamed && self->shape.periodic ? start
                                                    : min_u64(start, self->shape.layer_bytes);
}

uint64_t use_begin(const launch *launch, const use *self, reach_kind reach, uint64_t group) {
    if (group >= launch->end_group || (reach == WRITTEN && !self->writes))
        return UINT64_MAX;
    if (counts_as_whole(launch, self))
        return 0;
    uint64_t begin = UINT64_MAX;
    for (const rule *rule = self->rules; rule < self->rules + self->rule_count; rule++)
        if (reach == TOUCHED || rule->writes)
            begin =
                min_u64(begin, row_start(launch, self, rule, first_row(launch, rule, group), 0));
    return begin == UINT64_MAX ? begin : as_seen(launch, self, reach, (span){begin, 0}).begin;
}

uint64_t use_end(const launch *launch, const use *self, reach_kind reach, uint64_t group) {
    if (group == 0 || (reach == WRITTEN && !self->writes))
        return 0;
    if (counts_as_whole(launch, self))
        return self->array->bytes;
    uint64_t end = 0;
    for (const rule *rule = self->rules; rule < self->rules + self->rule_count; rule++)
        if (reach == TOUCHED || rule->writes)
            end = max_u64(end, row_start(launch, self, rule, last_row(launch, rule, group), 1));
    return as_seen(launch, self, reach, (span){0, end}).end;
}

span use_span(const launch *launch, const use *self, reach_kind reach) {
    return (span){use_begin(launch, self, reach, launch->first_group),
                  use_end(launch, self, reach, launch->end_group)};
}

span use_reach(const launch *launch, const use *self, reach_kind reach, span groups) {
    struct launch part = *launch;
    part.first_group = groups.begin;
    part.end_group = groups.end;
    return use_span(&part, self, reach);
}

uint64_t use_group_bytes(const launch *launch, const use *self) {
    struct launch view = *launch;
    const span middle = {launch_groups(launch) / 2, launch_groups(launch) / 2 + 1};
    view.streamed |= layering_is_mapped(self->shape);
    return span_bytes(use_reach(&view, self, TOUCHED, middle)) *
           max_u64(layer_set_count(self->shape.mapped.touched), 1);
}

uint64_t launch_group_bytes(const launch *self) {
    uint64_t bytes = 0;
    for (const use *use = self->uses; use < self->uses + self->use_count; use++)
        bytes += use->whole ? 0 : use_group_bytes(self, use);
    return bytes;
}

span use_exclusive(const launch *launch, const use *self, span groups) {
    span before = use_reach(launch, self, WRITTEN, (span){0, groups.begin});
    span after = use_reach(launch, self, WRITTEN, (span){groups.end, launch_groups(launch)});
    if (self->falls)
        return (span){groups.end < launch_groups(launch) ? after.end : 0,
                      min_u64(before.begin, self->shape.layer_bytes)};
    return (span){before.end, min_u64(after.begin, self->shape.layer_bytes)};
}

/* One span of the array can hold several mapped layers only if they are filled from end to end. */
static span filled_in_mapped_layers(launch view, const use *self) {
    const layer_set layers = self->shape.mapped.touched;
    view.streamed = true;
    span filled = use_filled(&view, self);
    bool is_one_span =
        layer_set_count(layers) == 1 || span_bytes(filled) == self->shape.layer_bytes;
    return is_one_span && !span_is_empty(filled)
               ? layering_hull(self->shape, self->array, layers, filled)
               : (span){0, 0};
}

span use_filled(const launch *launch, const use *self) {
    const rule *rule = self->filler;
    if (rule && !launch->streamed && layering_is_mapped(self->shape))
        return filled_in_mapped_layers(*launch, self);
    uint64_t first = launch->first_group * group_size(launch);
    uint64_t end = min_u64(launch->real_items, launch->end_group * group_size(launch)),
             last = end - 1;
    /* A fixed range is filled by all groups together, and which group fills which part is unknown.
     */
    if (!rule || first >= end || (rule_is_fixed(rule) && end - first < launch->real_items))
        return (span){0, 0};
    uint64_t lowest = rule_falls(rule) ? last : first, highest = rule_falls(rule) ? first : last;
    span filled = {
        row_start(launch, self, rule, bound_at(&rule->low, lowest, lowest / group_size(launch)), 0),
        row_start(launch, self, rule, bound_at(&rule->high, highest, highest / group_size(launch)),
                  1)};
    /* Where inferred ranges overlap, it is unknown which group writes the bytes that they share. */
    if (rule->inferred && end - first < launch->real_items)
        filled = span_overlap(
            filled, use_exclusive(launch, self, (span){launch->first_group, launch->end_group}));
    if (launch->streamed || self->shape.layers == 1)
        return filled;
    bool fills_layers = span_bytes(filled) == self->shape.layer_bytes;
    return (span){0, fills_layers ? self->shape.layers * self->shape.layer_bytes : 0};
}

/* Finds the line through the rows of groups 0 and 1, which count modulo 2^64. Returns false if some
 * group's bytes might overflow. */
static bool fit_line(uint64_t at_0, uint64_t at_1, uint64_t row_bytes, uint64_t groups,
                     affine_bound *line) {
    int64_t last;
    return !__builtin_mul_overflow((int64_t)at_0, row_bytes, &line->start) &&
           !__builtin_mul_overflow((int64_t)(at_1 - at_0), row_bytes, &line->step) &&
           !__builtin_mul_overflow(line->step, groups, &last) &&
           !__builtin_add_overflow(line->start, last, &last);
}

affine_range affine_range_make(const launch *launch, const use *use) {
    const affine_range general = {.general = use};
    const rule *rule = use->rules;
    /* A pass gives a launch that wraps more groups than the launch has here. */
    if (use->whole || use->falls || use->origin || !layering_is_flat(use->shape) ||
        launch->extent.wraps || use->rule_count != 1 || rule->writes != use->writes ||
        !rule->low.linear || !rule->high.linear)
        return general;
    affine_range self = {.writes = use->writes, .array_bytes = (int64_t)use->shape.layer_bytes};
    uint64_t begins[2], ends[2];
    for (uint64_t group = 0; group < 2; group++) {
        begins[group] = (uint64_t)first_row(launch, rule, group);
        ends[group] = (uint64_t)last_row(launch, rule, group) + 1;
    }
    bool fits = fit_line(begins[0], begins[1], rule->row_bytes, launch->end_group, &self.begin) &&
                fit_line(ends[0], ends[1], rule->row_bytes, launch->end_group, &self.end);
    return fits ? self : general;
}

size_t use_fixed_ranges(const use *self) {
    size_t count = 0;
    for (size_t i = 0; i < self->rule_count; i++)
        count += rule_is_fixed(&self->rules[i]);
    return count;
}

const use *launch_use_of(const launch *self, const placement *array) {
    for (size_t i = 0; i < self->use_count; i++)
        if (self->uses[i].array == array)
            return &self->uses[i];
    return NULL;
}

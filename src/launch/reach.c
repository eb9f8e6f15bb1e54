/* The bytes that groups reach. track.c has the same in closed form, and must follow any change. */
#include "launch/launch.h"

static uint64_t group_size(const launch *self) {
    return self->grid.local[self->grid.cut];
}

static bool counts_as_whole(const launch *launch, const use *self) {
    return self->whole || (!launch->reshaped && !layering_is_flat(self->shape));
}

/* Halos are clipped at the ends of a layer, unless it has none. */
static uint64_t row_start(const launch *launch, const use *self, const rule *rule, int64_t row,
                          uint64_t further) {
    if (row < 0)
        return 0;
    uint64_t start = multiply_or_max((uint64_t)row + further, rule->row_bytes);
    start = self->origin < 0 ? add_or_max(start, (uint64_t)-self->origin)
                             : subtract_or_zero(start, (uint64_t)self->origin);
    return launch->reshaped && self->shape.periodic ? start
                                                    : min_u64(start, self->shape.layer_bytes);
}

uint64_t use_begin(const launch *launch, const use *self, reach reach, uint64_t group) {
    if (group >= launch->end_group || (reach == WRITTEN && !self->writes))
        return UINT64_MAX;
    if (counts_as_whole(launch, self))
        return 0;
    uint64_t begin = UINT64_MAX, item = group * group_size(launch);
    for (const rule *rule = self->rules; rule < self->rules + self->rule_count; rule++)
        if (reach == TOUCHED || rule->writes)
            begin =
                min_u64(begin, row_start(launch, self, rule, bound_at(&rule->low, item, group), 0));
    return begin;
}

uint64_t use_end(const launch *launch, const use *self, reach reach, uint64_t group) {
    if (group == 0 || (reach == WRITTEN && !self->writes))
        return 0;
    if (counts_as_whole(launch, self))
        return self->array->bytes;
    uint64_t end = 0, item = group * group_size(launch) - 1;
    for (const rule *rule = self->rules; rule < self->rules + self->rule_count; rule++)
        if (reach == TOUCHED || rule->writes)
            end = max_u64(end,
                          row_start(launch, self, rule, bound_at(&rule->high, item, group - 1), 1));
    return end;
}

span use_span(const launch *launch, const use *self, reach reach) {
    return (span){use_begin(launch, self, reach, launch->first_group),
                  use_end(launch, self, reach, launch->end_group)};
}

span use_filled(const launch *launch, const use *self) {
    const rule *rule = self->filler;
    uint64_t first = launch->first_group * group_size(launch);
    uint64_t end = min_u64(launch->real_items, launch->end_group * group_size(launch)),
             last = end - 1;
    /* Of a fixed window, nobody knows which part some of the groups fill. */
    if (!rule || first >= end || (rule_is_fixed(rule) && end - first < launch->real_items))
        return (span){0, 0};
    span filled = {
        row_start(launch, self, rule, bound_at(&rule->low, first, launch->first_group), 0),
        row_start(launch, self, rule, bound_at(&rule->high, last, last / group_size(launch)), 1)};
    if (launch->reshaped || self->shape.layers == 1)
        return filled;
    bool fills_layers = span_bytes(filled) == self->shape.layer_bytes;
    return (span){0, fills_layers ? self->shape.layers * self->shape.layer_bytes : 0};
}

const use *launch_use_of(const launch *self, const placement *array) {
    for (size_t i = 0; i < self->use_count; i++)
        if (self->uses[i].array == array)
            return &self->uses[i];
    return NULL;
}

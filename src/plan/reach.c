/* The bytes that groups reach. */
#include "plan/launch.h"

static uint64_t group_size(const launch *self) {
    return self->grid.local[self->grid.cut];
}

/* Halos are clipped at the array's ends. */
static uint64_t row_start(const use *self, const rule *rule, int64_t row, uint64_t further) {
    if (row < 0)
        return 0;
    return min_u64(multiply_or_max((uint64_t)row + further, rule->row_bytes), self->array->bytes);
}

uint64_t use_begin(const launch *launch, const use *self, reach reach, uint64_t group) {
    if (group >= launch_groups(launch) || (reach == WRITTEN && !self->writes))
        return UINT64_MAX;
    uint64_t begin = self->whole ? 0 : UINT64_MAX, item = group * group_size(launch);
    for (const rule *rule = self->rules; begin && rule < self->rules + self->rule_count; rule++)
        if (reach == TOUCHED || rule->writes)
            begin = min_u64(begin, row_start(self, rule, bound_at(&rule->low, item, group), 0));
    return begin;
}

uint64_t use_end(const launch *launch, const use *self, reach reach, uint64_t group) {
    if (group == 0 || (reach == WRITTEN && !self->writes))
        return 0;
    if (self->whole)
        return self->array->bytes;
    uint64_t end = 0, item = group * group_size(launch) - 1;
    for (const rule *rule = self->rules; rule < self->rules + self->rule_count; rule++)
        if (reach == TOUCHED || rule->writes)
            end = max_u64(end, row_start(self, rule, bound_at(&rule->high, item, group - 1), 1));
    return end;
}

span use_span(const launch *launch, const use *self, reach reach) {
    return (span){use_begin(launch, self, reach, launch->first_group),
                  use_end(launch, self, reach, launch_groups(launch))};
}

span use_filled(const launch *launch, const use *self) {
    const rule *rule = self->filler;
    uint64_t first = launch->first_group, groups = launch_groups(launch);
    if (!rule || first >= groups)
        return (span){0, 0};
    /* Padding items guard themselves, so only the real ones can be counted on. */
    uint64_t last_item = launch->grid.global[launch->grid.cut] - 1;
    return (span){row_start(self, rule, bound_at(&rule->low, first * group_size(launch), first), 0),
                  row_start(self, rule, bound_at(&rule->high, last_item, groups - 1), 1)};
}

const use *launch_use_of(const launch *self, const placement *array) {
    for (size_t i = 0; i < self->use_count; i++)
        if (self->uses[i].array == array)
            return &self->uses[i];
    return NULL;
}

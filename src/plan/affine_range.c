#include "plan/affine_range.h"

/* Turns rows, modulo 2^64, into bytes. Returns false if some group's bytes might overflow. */
static bool scale(uint64_t rows, uint64_t rows_a_group, uint64_t row_bytes, uint64_t groups,
                  int64_t *start, int64_t *step) {
    int64_t last;
    return !__builtin_mul_overflow((int64_t)rows, row_bytes, start) &&
           !__builtin_mul_overflow((int64_t)rows_a_group, row_bytes, step) &&
           !__builtin_mul_overflow(*step, groups, &last) &&
           !__builtin_add_overflow(*start, last, &last);
}

affine_range affine_range_make(const launch *launch, const use *use) {
    const affine_range general = {.general = use};
    const rule *rule = use->rules;
    /* A launch that wraps is given more groups than it has here. */
    if (use->whole || use->origin || !layering_is_flat(use->shape) || launch->extent.wraps ||
        use->rule_count != 1 || rule->writes != use->writes || !rule->low.linear ||
        !rule->high.linear)
        return general;
    const bound *low = &rule->low, *high = &rule->high;
    uint64_t size = launch->grid.local[launch->grid.cut], groups = launch->end_group;
    /* The end lies one row behind that of the last item of the group before. */
    uint64_t end_rows = high->constant - high->per_item - high->per_group + 1;
    affine_range self = {.writes = use->writes, .layer_bytes = (int64_t)use->shape.layer_bytes};
    bool is_safe = scale(low->constant, low->per_item * size + low->per_group, rule->row_bytes,
                         groups, &self.begin_start, &self.begin_step) &&
                   scale(end_rows, high->per_item * size + high->per_group, rule->row_bytes, groups,
                         &self.end_start, &self.end_step);
    return is_safe ? self : general;
}

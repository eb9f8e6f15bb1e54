/* The closed form of a use's reach against the general one. */
#include "unit.h"

#include "launch/affine_range.h"

static bound random_bound(uint64_t *seed) {
    return (bound){.linear = true,
                   .constant = draw(seed, 41) - 20,
                   .per_item = draw(seed, 4),
                   .per_group = draw(seed, 4)};
}

TEST(both_forms_agree) {
    uint64_t seed = 1, closed = 0;
    for (unsigned round = 0; round < 5000; round++) {
        rule rule = {.layers = 1, .writes = draw(&seed, 2)};
        rule.low = random_bound(&seed);
        rule.high = random_bound(&seed);
        rule.row_bytes = draw(&seed, 8) ? 1 + draw(&seed, 64) : UINT64_C(1) << 60;
        placement array = {.bytes = draw(&seed, 4096)};
        const use use = {&array,
                         .rules = &rule,
                         .rule_count = 1,
                         .shape = layering_flat(&array),
                         .writes = rule.writes,
                         .origin = draw(&seed, 32) ? 0 : 256};
        launch launch = {.end_group = 1 + draw(&seed, 30)};
        launch.grid.local[0] = 1 + draw(&seed, 8);
        const affine_range range = affine_range_make(&launch, &use);
        closed += !range.general;
        for (uint64_t group = 0; group <= launch.end_group; group++)
            for (reach_kind reach = TOUCHED; reach <= WRITTEN; reach++) {
                assert_int_equal(affine_range_begin(&launch, &range, reach, group),
                                 use_begin(&launch, &use, reach, group));
                assert_int_equal(affine_range_end(&launch, &range, reach, group),
                                 use_end(&launch, &use, reach, group));
            }
    }
    assert_in_range(closed, 4000, 4999);
}

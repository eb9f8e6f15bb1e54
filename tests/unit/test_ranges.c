#include "unit.h"

#include "base/spans.h"

enum {
    BYTES = 64
};

static void assert_matches(const range_set *set, const bool *model) {
    uint64_t count = 0;
    for (uint64_t at = 0; at < BYTES; at++) {
        span stretch = {at, BYTES};
        assert_int_equal(range_set_starts(set, &stretch), model[at]);
        for (uint64_t within = at; within < stretch.end; within++)
            assert_int_equal(model[within], model[at]);
        assert_true(stretch.end == BYTES || model[stretch.end] != model[at]);
        count += model[at];
        assert_int_equal(range_set_bytes(set, (span){0, at + 1}), count);
    }
}

TEST(a_set_follows_a_bitmap) {
    range_set set = {0};
    bool model[BYTES] = {0};
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        uint64_t begin = draw(&seed, BYTES);
        span changed = {begin, min_u64(begin + draw(&seed, 9), BYTES)};
        bool adds = draw(&seed, 2);
        assert_ok((adds ? range_set_add : range_set_remove)(&set, changed));
        for (uint64_t at = changed.begin; at < changed.end; at++)
            model[at] = adds;
        assert_matches(&set, model);
    }
    range_set_free(&set);
}

/* Thousands of spans fill many blocks, which the long changes then cross, empty and join. */
TEST(a_large_set_follows_a_bitmap) {
    enum {
        MANY_BYTES = 20000
    };
    static bool model[MANY_BYTES + 1];
    range_set set = {0};
    uint64_t seed = 2;
    size_t most_blocks = 0;
    for (int round = 1; round <= 300000; round++) {
        bool is_long = round % 3000 == 0, adds = draw(&seed, 2);
        uint64_t begin = draw(&seed, MANY_BYTES);
        span changed = {begin, min_u64(begin + draw(&seed, is_long ? 6000 : 4), MANY_BYTES)};
        assert_ok((adds ? range_set_add : range_set_remove)(&set, changed));
        for (uint64_t at = changed.begin; at < changed.end; at++)
            model[at] = adds;
        if (round % 1000)
            continue;
        span each = {0};
        uint64_t spans = 0, bytes = 0;
        for (uint64_t at = 0; at < MANY_BYTES; at++) {
            if (!model[at])
                continue;
            assert_true(range_set_next(&set, &each));
            assert_int_equal(each.begin, at);
            for (; model[at]; at++)
                bytes += at >= begin;
            assert_int_equal(each.end, at);
            spans++;
        }
        assert_false(range_set_next(&set, &each));
        assert_int_equal(set.count, spans);
        assert_int_equal(range_set_bytes(&set, (span){begin, MANY_BYTES}), bytes);
        most_blocks = max_u64(most_blocks, set.block_count);
    }
    assert_true(most_blocks > 10);
    range_set_free(&set);
}

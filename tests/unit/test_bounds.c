/* Bounds are proved with intervals and evaluated by a linear short cut. Here every item is tried.
 */
#include "unit.h"

#include "launch/bound.h"

enum {
    MOST_STEPS = 63,
    ITEMS = 200
};

static const int32_t entries[] = {-4, 0, 0, 1, 7, 7, 8, 30};
static const table only_table = {(const char *)entries, SPW_TYPE_INT32,
                                 sizeof entries / sizeof *entries};

static void add_term(expression *formula, uint64_t *seed, int depth) {
    uint64_t choice = draw(seed, depth ? 12 : 4);
    step last = {PUSH_NUMBER, (int64_t)draw(seed, 9) - 2};
    if (choice == 2 || choice == 3)
        last = (step){draw(seed, 4) ? PUSH_ITEM : PUSH_GROUP, 0};
    if (choice >= 4) {
        static const operation operations[] = {ADD,      ADD,    SUBTRACT, MULTIPLY,
                                               MULTIPLY, DIVIDE, DIVIDE,   LOOK_UP};
        last = (step){operations[choice - 4], 0};
        add_term(formula, seed, depth - 1);
        if (last.operation != LOOK_UP)
            add_term(formula, seed, depth - 1);
    }
    formula->steps[formula->count++] = last;
}

static bool keeps_direction(const bound *bound, int64_t group_size) {
    int64_t previous = bound->falls ? INT64_MAX : INT64_MIN;
    for (int64_t item = 0; item < ITEMS; item++) {
        int64_t value;
        expression_inputs inputs = {NULL, item, item / group_size, &only_table, NULL};
        if (!expression_evaluate(bound->formula, inputs, &value, NULL) ||
            (bound->falls ? value > previous : value < previous))
            return false;
        assert_int_equal(bound_at(bound, (uint64_t)item, (uint64_t)inputs.group), value);
        previous = value;
    }
    return true;
}

TEST(the_proof_agrees_with_trying_every_item) {
    uint64_t seed = 1, passed = 0;
    for (int round = 0; round < 20000; round++) {
        step steps[MOST_STEPS];
        expression formula = {steps, 0, MOST_STEPS};
        add_term(&formula, &seed, 4);
        bound bound = bound_make(&formula, NULL, &only_table);
        bound.falls = round % 2;
        uint64_t group_size = 1 + draw(&seed, 5);
        bool proved = bound_check(&bound, ITEMS, group_size) == SPW_OK;
        assert_int_equal(proved, keeps_direction(&bound, (int64_t)group_size));
        passed += proved;
    }
    assert_in_range(passed, 2000, 18000);
}

TEST(a_late_overflow_is_found_among_a_trillion_items) {
    step steps[] = {
        {PUSH_ITEM, 0}, {PUSH_NUMBER, 3}, {DIVIDE, 0}, {PUSH_NUMBER, 1 << 25}, {MULTIPLY, 0}};
    expression formula = {steps, 5, 5};
    bound bound = bound_make(&formula, NULL, NULL);
    assert_ok(bound_check(&bound, UINT64_C(3) << 38, 256));
    assert_int_equal(bound_check(&bound, (UINT64_C(3) << 38) + 1, 256), SPW_ERROR_ARGUMENT);
}

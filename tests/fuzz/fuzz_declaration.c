/* A declaration. A bound that is proved never to decrease must indeed not. */
#include "fuzz.h"
#include "launch/bound.h"

enum {
    ITEMS = 96,
    GROUP_SIZE = 8,
    MOST_VALUES = 64
};

static const char code[] = "kernel void k(global const float *a, global float *b, global int *rows,"
                           " global long *sum, local float *tmp, long w, int n, float x) {}";

static void check_bound(const expression *formula) {
    static const int32_t entries[] = {0, 2, 2, 7, 40};
    int64_t values[MOST_VALUES];
    table tables[MOST_VALUES];
    for (size_t i = 0; i < MOST_VALUES; i++) {
        values[i] = (int64_t)i;
        tables[i] = (table){(const char *)entries, SPW_TYPE_INT32, COUNT_OF(entries)};
    }
    const bound edge = bound_make(formula, values, tables);
    if (bound_check(&edge, ITEMS, GROUP_SIZE) != SPW_OK)
        return;
    int64_t previous = INT64_MIN, value = 0;
    for (int64_t item = 0; item < ITEMS; item++, previous = value) {
        const expression_inputs inputs = {values, item, item / GROUP_SIZE, tables, NULL};
        REQUIRE(expression_evaluate(formula, inputs, &value, NULL) && value >= previous);
        REQUIRE(bound_at(&edge, (uint64_t)item, (uint64_t)inputs.group) == value);
    }
}

void fuzz_one(char *input, size_t size) {
    (void)size;
    kernel_description read;
    spw_status status = describe_source(&echo_device, "k.cl", NULL, code, input, &read);
    REQUIRE(!status || status == SPW_ERROR_SOURCE || status == SPW_ERROR_ARGUMENT);
    const access_model *found = &read.access;
    for (size_t i = 0; !status && i < found->count; i++) {
        if (found->clauses[i].whole && !found->clauses[i].panel)
            continue;
        check_bound(&found->clauses[i].low);
        check_bound(&found->clauses[i].high);
    }
    description_finish(&read);
}

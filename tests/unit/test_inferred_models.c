/* What the engine makes of the clauses that only inference gives: unused pointers, and ranges that
 * need not fit their arrays. Each model is a parsed declaration, which the test then marks. */
#include "unit.h"

#include <stdlib.h>

#include "runtime/runtime.h"

#define BUDGET (256 * KIB)

enum {
    WORDS = 1 << 18,
    BYTES = 4 * WORDS,
    GROUP = 64
};

static const char source[] =
    "#define I long i = get_global_id(0)\n"
    "kernel void ignore_x(global uint *x, global uint *y) { I; y[i] += 1; }\n"
    "kernel void add_to_x(global uint *x, global uint *y) { I; x[i] += y[i]; }\n"
    "kernel void compare(global uint *x, global uint *y, global uint *z, constant uint *c) {\n"
    "    I; y[i] = (x != 0) + 2 * (x == y) + 4 * (x == z) + 8 * (c != 0);\n"
    "}\n"
    "kernel void shift(global uint *x, global uint *y, long by, long n, long m) {\n"
    "    I; if (i < m) y[i] = i + by >= 0 && i + by < n ? x[i + by] : 7;\n"
    "}\n"
    "kernel void mirror(global uint *x, global uint *y, long n) {\n"
    "    I; if (i % 2 && i / 2 < n) y[n - 1 - i / 2] = x[i];\n"
    "}\n"
    "kernel void halve(global uint *x, global uint *y) { I; if (i % 2) y[i / 2] = x[i]; }\n";

static spw_context *context;

static void open_context(uint64_t memory) {
    const spw_options options = {sizeof options, "opencl:0", .memory = memory};
    if (spw_context_create(&options, &context) == SPW_ERROR_NO_DEVICE)
        exit(SKIPPED);
    assert_non_null(context);
}

void tear_down(void) {
    spw_context_destroy(context);
    context = NULL;
}

/* The pointers that the declaration leaves out become unused. The real analysis is dropped, since
 * it would take the clauses for declared ones. */
static spw_kernel *infer(const char *name, const char *declaration) {
    const spw_kernel_options options = {sizeof options, .source = source, .access = declaration};
    spw_kernel *kernel;
    assert_ok(spw_kernel_load(context, "inferred.cl", name, &options, &kernel));
    inference_destroy(kernel->inference);
    kernel->inference = NULL;
    access_model *model = &kernel->description.access;
    for (clause *each = model->clauses; each < model->clauses + model->count; each++) {
        each->evidence = EVIDENCE_INFERRED;
        if (each->implied)
            each->mode = ACCESS_UNUSED;
    }
    return kernel;
}

/* Word i holds i. */
static spw_array *counting(uint64_t words) {
    spw_array *array;
    void *data;
    assert_ok(spw_array_create(context, SPW_TYPE_UINT32, 1, &words, &array));
    assert_ok(spw_array_acquire(array, SPW_ACCESS_OVERWRITE, &data));
    for (uint32_t i = 0; i < words; i++)
        ((uint32_t *)data)[i] = i;
    assert_ok(spw_array_release(array));
    return array;
}

static void run(spw_kernel *kernel, uint64_t items, const engine_argument *arguments) {
    const spw_launch_options grid = {sizeof grid, 1, {items}, {GROUP}, .pad = true};
    assert_ok(engine_launch(kernel, arguments, &grid, NULL));
}

/* Word i must hold `times * i + plus` if that lies below `limit`, and otherwise 7. */
static void assert_words(spw_array *array, int64_t times, int64_t plus, int64_t limit) {
    void *data;
    assert_ok(spw_array_acquire(array, SPW_ACCESS_READ, &data));
    for (int64_t i = 0; i < (int64_t)array->layout.items; i++) {
        int64_t value = times * i + plus;
        assert_int_equal(((uint32_t *)data)[i], value >= 0 && value < limit ? value : 7);
    }
    assert_ok(spw_array_release(array));
}

TEST(an_unused_pointer_ends_no_pass) {
    open_context(BUDGET);
    spw_kernel *ignore_x = infer("ignore_x", "write y[i0]");
    spw_kernel *add_to_x = infer("add_to_x", "read y[i0], write x[i0]");
    const engine_argument arrays[] = {{.array = counting(WORDS)}, {.array = counting(WORDS)}};
    for (int step = 0; step < 10; step++) {
        run(ignore_x, WORDS, arrays);
        run(add_to_x, WORDS, arrays);
    }
    assert_words(arrays[0].array, 11, 55, INT64_MAX);
    assert_words(arrays[1].array, 1, 10, INT64_MAX);
    assert_int_equal(spw_context_report(context)->passes, 1);

    text printed = {0};
    access_print(&ignore_x->description.access, ignore_x->description.parameters, &printed);
    assert_string_equal(text_string(&printed), "write y[i0]");
    text_free(&printed);
}

TEST(an_unused_pointer_compares_as_in_a_plain_launch) {
    open_context(BUDGET);
    spw_kernel *kernel = infer("compare", "overwrite y[i0]");
    spw_array *y = counting(WORDS), *a = counting(WORDS), *b = counting(WORDS), *c = counting(1);
    const struct {
        spw_array *x, *z;
        int64_t answer;
    } cases[] = {{a, b, 9}, {y, b, 11}, {a, a, 13}, {y, y, 15}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const engine_argument arrays[] = {
            {.array = cases[i].x}, {.array = y}, {.array = cases[i].z}, {.array = c}};
        run(kernel, WORDS, arrays);
        assert_words(y, 0, cases[i].answer, INT64_MAX);
    }
    assert_int_equal(spw_context_report(context)->bytes_to_device, 0);
}

TEST(an_unused_array_may_be_destroyed_while_its_launch_waits) {
    open_context(BUDGET);
    spw_kernel *kernel = infer("ignore_x", "write y[i0]");
    spw_array *x = counting(WORDS), *y = counting(WORDS);
    run(kernel, WORDS, (engine_argument[]){{.array = x}, {.array = y}});
    spw_array_destroy(x);
    assert_int_equal(context->array_count, 1);
    assert_words(y, 1, 1, INT64_MAX);
}

TEST(a_launch_may_use_no_array) {
    open_context(BUDGET);
    spw_kernel *kernel = infer("shift", "read x[*]");
    kernel->description.access.clauses[0].mode = ACCESS_UNUSED;
    const int64_t zero = 0;
    spw_array *x = counting(WORDS);
    run(kernel, WORDS,
        (engine_argument[]){
            {.array = x}, {.array = x}, {.value = &zero}, {.value = &zero}, {.value = &zero}});
    assert_ok(spw_finish(context));
    const spw_report *report = spw_context_report(context);
    assert_int_equal(report->tiles, 1);
    assert_int_equal(report->peak_device_bytes, 0);
}

static spw_array *shift(spw_kernel *kernel, int64_t by, int64_t n, int64_t m) {
    spw_array *x = counting((uint64_t)n), *y = counting((uint64_t)m);
    run(kernel, WORDS,
        (engine_argument[]){
            {.array = x}, {.array = y}, {.value = &by}, {.value = &n}, {.value = &m}});
    assert_words(y, 1, by, n);
    spw_array_destroy(x);
    return y;
}

TEST(an_inferred_range_is_clipped_to_its_array) {
    open_context(BUDGET);
    spw_kernel *kernel = infer("shift", "read x[i0+by], overwrite y[i0]");
    const int64_t shifts[] = {
        0, 5, -5, WORDS / 2, -WORDS / 2, 3 * (int64_t)WORDS, -3 * (int64_t)WORDS};
    const int64_t lengths[] = {WORDS, WORDS / 3, 1};
    for (size_t i = 0; i < COUNT_OF(shifts); i++)
        for (size_t k = 0; k < COUNT_OF(lengths) * COUNT_OF(lengths); k++) {
            spw_array *y = shift(kernel, shifts[i], lengths[k / COUNT_OF(lengths)],
                                 lengths[k % COUNT_OF(lengths)]);
            assert_int_equal(y->state.bytes_to_device, 0);
            spw_array_destroy(y);
        }
}

TEST(an_inferred_overwrite_may_divide_the_group_index) {
    open_context(BUDGET);
    spw_kernel *kernel = infer("halve", "read x[g0][64], overwrite y[64*g0/2 ... (64*g0+63)/2]");
    spw_array *x = counting(WORDS), *y = counting(WORDS / 2);
    run(kernel, WORDS, (engine_argument[]){{.array = x}, {.array = y}});
    assert_words(y, 2, 1, INT64_MAX);
    assert_int_equal(spw_context_report(context)->bytes_to_device, BYTES);
}

TEST(an_inferred_range_may_fall_by_a_quotient_and_leave_its_array) {
    open_context(BUDGET);
    spw_kernel *kernel =
        infer("mirror", "read x[i0], overwrite y[n-1-(64*g0+63)/2 ... n-1-64*g0/2]");
    const int64_t n = WORDS / 3;
    spw_array *x = counting(WORDS), *y = counting((uint64_t)n);
    run(kernel, WORDS, (engine_argument[]){{.array = x}, {.array = y}, {.value = &n}});
    assert_words(y, -2, 2 * n - 1, INT64_MAX);
    assert_int_equal(y->state.bytes_to_device, 0);
    assert_int_equal(y->state.last_place, SPW_PLACE_STREAMED);
}

TEST(an_inferred_range_that_cannot_serve_becomes_whole) {
    open_context(BUDGET);
    const char *const useless[] = {"read x[i0*4611686018427387904], overwrite y[i0]",
                                   "read x[i0-n ... i0+n], overwrite y[i0]",
                                   "read x[g0/4096][n], overwrite y[i0]"};
    for (size_t i = 0; i < COUNT_OF(useless); i++) {
        spw_kernel *kernel = infer("shift", useless[i]);
        if (context->report.device->uses_host_memory)
            assert_int_equal(shift(kernel, 0, WORDS, WORDS)->state.last_place, SPW_PLACE_STREAMED);
    }
}

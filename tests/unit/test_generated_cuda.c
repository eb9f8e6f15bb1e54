/* Every kind of generated CUDA source compiles, which NVRTC can tell without a GPU. */
#include <stdlib.h>

#include "base/sizes.h"
#include "device/cuda/cuda.h"
#include "ops/level.h"
#include "source/compiler.h"
#include "unit.h"

enum {
    ARCHITECTURE = 90,
    SKIPPED = 77
};

static const kernel_target gpu = {.doubles = true, .group = 256};

static nvrtc library;

/* Frees the source. */
static spw_status compile(text *source, const char *entry) {
    static const char *const none[] = {NULL};
    const compile_request request = {.source = text_string(source),
                                     .path = "generated.cu",
                                     .entry = entry,
                                     .include_dirs = none,
                                     .flags = ""};
    text binary = {0};
    spw_status status = text_status(source);
    if (!status)
        status = nvrtc_compile(&library, &request, &binary);
    text_free(&binary);
    text_free(source);
    return status;
}

static spw_status compile_only(device *self, const compile_request *request, text *binary) {
    (void)self;
    return nvrtc_compile(&library, request, binary);
}

static spw_status load_nothing(device *self, const text *binary, const char *entry,
                               program_facts *facts, device_program **loaded) {
    (void)self;
    (void)binary;
    (void)entry;
    *facts = (program_facts){0};
    *loaded = NULL;
    return SPW_OK;
}

/* Finishes the kernel. */
static spw_status compile_generated(generated_kernel *written) {
    static const backend hooks = {
        .language = LANGUAGE_CUDA, .compile = compile_only, .load = load_nothing};
    device card = {{.info.type = SPW_DEVICE_GPU, .backend = &hooks}, .hooks = &hooks};
    kernel_description description;
    spw_status status = generated_describe(written, &(compiler){&card, &(spw_report){0}},
                                           &card.facts, &description);
    description_finish(&description);
    generated_finish(written);
    return status;
}

static spw_status parse(formula *self, const char *expression, spw_type type) {
    *self = (formula){.inputs = {{"x", type, .is_array = true},
                                 {"b", SPW_TYPE_BOOL, .is_array = true},
                                 {"a", SPW_TYPE_INT16, .is_array = false}},
                      .input_count = 3};
    return formula_parse(self, expression, SPW_TYPE_NONE, &gpu);
}

static spw_status compile_map(const char *expression, spw_type type) {
    formula formula;
    generated_kernel written;
    spw_status status = parse(&formula, expression, type);
    if (!status) {
        map_write(&formula, &gpu, &written);
        status = compile_generated(&written);
    }
    formula_finish(&formula);
    return status;
}

static spw_status compile_functions(spw_type type) {
    static const char *const arguments[] = {"", "x", "x, x", "x, x, x"};
    text names = {0}, expression = {0};
    function_list(&names);
    for (const char *name = text_string(&names); *name; name += strspn(name, " ")) {
        spw_type forced;
        size_t length = strcspn(name, " ");
        text_printf(&expression, "%.*s(%s) + ", (int)length, name,
                    arguments[function_arity(function_find(name, length, &forced))]);
        name += length;
    }
    text_printf(&expression, "M_PI");
    spw_status status = compile_map(text_string(&expression), type);
    text_free(&names);
    text_free(&expression);
    return status;
}

static spw_status compile_levels(spw_reduction reduction, spw_type type, uint64_t lanes) {
    formula formula;
    spw_status status = parse(&formula, "x", type);
    reducer reducer = reducer_for(reduction, type, &gpu);
    for (int above = 0; !status && above < 2; above++) {
        generated_kernel written;
        level level = level_make(&gpu, &reducer, above ? NULL : &formula, lanes);
        level_write(&level, &written);
        status = compile_generated(&written);
        if (status || !level.wide)
            continue;
        level.by_rows = true;
        level_write(&level, &written);
        status = compile_generated(&written);
    }
    formula_finish(&formula);
    return status;
}

static spw_status compile_reductions(void) {
    static const struct {
        spw_reduction reduction;
        spw_type type;
        uint64_t lanes;
    } cases[] = {
        {SPW_REDUCTION_SUM, SPW_TYPE_FLOAT32, 1},    {SPW_REDUCTION_SUM, SPW_TYPE_INT8, 4},
        {SPW_REDUCTION_SUM, SPW_TYPE_FLOAT64, 3},    {SPW_REDUCTION_MEAN, SPW_TYPE_UINT64, 1000},
        {SPW_REDUCTION_MIN, SPW_TYPE_UINT16, 8},     {SPW_REDUCTION_MAX, SPW_TYPE_FLOAT64, 1},
        {SPW_REDUCTION_ARGMIN, SPW_TYPE_FLOAT64, 2}, {SPW_REDUCTION_ARGMAX, SPW_TYPE_BOOL, 255}};
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(cases); i++)
        status = compile_levels(cases[i].reduction, cases[i].type, cases[i].lanes);
    return status;
}

static spw_status compile_store_through(const char *root_type) {
    text kernel = {0}, whole = {0};
    text_printf(&kernel,
                "struct node { SPW_GLOBAL node *next; };\n"
                "__global__ void k(%s *root) { SPW_AT(root, root->next)->next = root->next; }\n",
                root_type);
    source source;
    spw_status status =
        source_init(&source, "k.cu", &(spw_kernel_options){.source = text_string(&kernel)});
    if (!status) {
        text_printf(&whole, "%s%s", source.files[SOURCE_DEFINES].content.bytes,
                    text_string(&kernel));
        status = compile(&whole, "k");
    }
    source_finish(&source);
    text_free(&kernel);
    return status;
}

static void operators_compile(void **state) {
    (void)state;
    assert_ok(compile_map("b ? (x << a) / ~x % a : (short)(-x * 0.5f) >> i", SPW_TYPE_INT64));
}

static void functions_compile(void **state) {
    (void)state;
    assert_ok(compile_functions(SPW_TYPE_FLOAT32));
    assert_ok(compile_functions(SPW_TYPE_FLOAT64));
}

static void reductions_compile(void **state) {
    (void)state;
    assert_ok(compile_reductions());
}

static void a_store_needs_a_root_that_is_not_const(void **state) {
    (void)state;
    assert_ok(compile_store_through("node"));
    assert_int_equal(compile_store_through("const node"), SPW_ERROR_SOURCE);
}

int main(void) {
    /* A folder that cannot exist, so that every test compiles. */
    if (setenv("SPILLWAY_CACHE_DIR", "/dev/null/cache", 1))
        return 1;
    if (nvrtc_choose(ARCHITECTURE, 0, &library) != SPW_OK)
        return SKIPPED;
    const struct CMUnitTest tests[] = {cmocka_unit_test(operators_compile),
                                       cmocka_unit_test(functions_compile),
                                       cmocka_unit_test(reductions_compile),
                                       cmocka_unit_test(a_store_needs_a_root_that_is_not_const)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Every kind of generated CUDA source compiles, which NVRTC can tell without a GPU. */
#include "ops/level.h"
#include "source/compiler.h"
#include "unit.h"

static const kernel_target gpu = {.doubles = true, .group = 256};

static device *card;

void set_up(void) {
    card = nvrtc_device(90);
}

/* Finishes the kernel. */
static void must_compile(generated_kernel *written) {
    kernel_description description;
    assert_ok(generated_describe(written, &(compiler){card, &(spw_report){0}}, &card->facts,
                                 &description));
    description_finish(&description);
    generated_finish(written);
}

static void parse(formula *self, const char *expression, spw_type type) {
    *self = (formula){.inputs = {{"x", type, .is_array = true},
                                 {"b", SPW_TYPE_BOOL, .is_array = true},
                                 {"a", SPW_TYPE_INT16, .is_array = false},
                                 {"row", type, .is_array = true, .repeats = 5, .first = 3}},
                      .input_count = 4,
                      .space = {3, {5, 6, 7}}};
    assert_ok(formula_parse(self, expression, SPW_TYPE_NONE, &gpu));
}

static void compile_map(const char *expression, spw_type type) {
    formula formula;
    generated_kernel written;
    parse(&formula, expression, type);
    map_write(&formula, &gpu, 2, &written);
    must_compile(&written);
    formula_finish(&formula);
}

static void compile_functions(spw_type type) {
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
    compile_map(text_string(&expression), type);
    text_free(&names);
    text_free(&expression);
}

static void compile_levels(spw_reduction reduction, spw_type type, uint64_t lanes, uint64_t slabs) {
    formula formula;
    parse(&formula, slabs > 1 ? "max(x, row)" : "x", type);
    type = formula.value.type;
    reducer reducer = reducer_for(reduction, type, &gpu);
    for (int above = 0; above < 2; above++) {
        generated_kernel written;
        level level = level_make(&gpu, &reducer, above ? NULL : &formula, lanes, lanes * 100001,
                                 lanes * 100001 * slabs);
        level_write(&level, &written);
        must_compile(&written);
        if (!level.wide)
            continue;
        level.by_rows = true;
        level_write(&level, &written);
        must_compile(&written);
    }
    formula_finish(&formula);
}

TEST(reductions_compile) {
    static const struct {
        spw_reduction reduction;
        spw_type type;
        uint64_t lanes;
    } cases[] = {
        {SPW_REDUCTION_SUM, SPW_TYPE_FLOAT32, 1},    {SPW_REDUCTION_SUM, SPW_TYPE_INT8, 4},
        {SPW_REDUCTION_SUM, SPW_TYPE_FLOAT64, 3},    {SPW_REDUCTION_MEAN, SPW_TYPE_UINT64, 1000},
        {SPW_REDUCTION_MIN, SPW_TYPE_UINT16, 8},     {SPW_REDUCTION_MAX, SPW_TYPE_FLOAT64, 1},
        {SPW_REDUCTION_ARGMIN, SPW_TYPE_FLOAT64, 2}, {SPW_REDUCTION_ARGMAX, SPW_TYPE_BOOL, 255},
        {SPW_REDUCTION_MAX, SPW_TYPE_FLOAT16, 1},    {SPW_REDUCTION_STD, SPW_TYPE_FLOAT32, 4}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        compile_levels(cases[i].reduction, cases[i].type, cases[i].lanes, 1 + i % 2);
}

static spw_status compile_store_through(const char *root_type) {
    text kernel = {0}, whole = {0}, binary = {0};
    text_printf(&kernel,
                "struct node { SPW_GLOBAL node *next; };\n"
                "__global__ void k(%s *root) { SPW_AT(root, root->next)->next = root->next; }\n",
                root_type);
    source source;
    assert_ok(source_init(&source, "k.cu", &(spw_kernel_options){.source = text_string(&kernel)}));
    text_printf(&whole, "%s%s", source.files[SOURCE_DEFINES].content.bytes, text_string(&kernel));
    assert_ok(text_status(&whole));
    const compile_request request = {whole.bytes, "generated.cu", .entry = "k",
                                     .include_dirs = (const char *[]){NULL}, .flags = ""};
    spw_status status = card->hooks->compile(card, &request, &binary);
    text_free(&binary);
    text_free(&whole);
    source_finish(&source);
    text_free(&kernel);
    return status;
}

TEST(operators_compile) {
    compile_map("b ? (x << a) / ~x % a : (short)(-x * 0.5f) >> i", SPW_TYPE_INT64);
}

TEST(broadcast_halves_compile) {
    compile_map("d = (half)(x * 0.1 + row); (half)(d * d)", SPW_TYPE_FLOAT16);
}

TEST(functions_compile) {
    compile_functions(SPW_TYPE_FLOAT32);
    compile_functions(SPW_TYPE_FLOAT64);
}

TEST(a_store_needs_a_root_that_is_not_const) {
    assert_ok(compile_store_through("node"));
    assert_int_equal(compile_store_through("const node"), SPW_ERROR_SOURCE);
}

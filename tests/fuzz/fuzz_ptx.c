/* PTX. Every index in a module that was read must lie within its array, since the analysis trusts
 * them all. The analysis must then give well-formed bands for any kernel in it, and
 * what the editor makes of a kernel must be PTX again. */
#include <stdlib.h>
#include <string.h>

#include "analysis/analysis.h"
#include "binary/kernel.h"
#include "fuzz.h"
#include "ptx/ptx.h"

enum {
    MOST_PARAMETERS = 16,
    MOST_SCALAR_BYTES = 64
};

static bool lies_within(ptx_run run, size_t count) {
    return (uint64_t)run.first + run.count <= count;
}

static void check_operands(const ptx_module *module, const ptx_function *function, ptx_run run,
                           int depth) {
    /* The deepest is a name that is mentioned in an item of a list. */
    REQUIRE(lies_within(run, module->operand_count) && (depth < 3 || !run.count));
    for (uint32_t i = 0; i < run.count; i++) {
        const ptx_operand *operand = &module->operands[run.first + i];
        ptx_operand_kind kind = operand->kind;
        REQUIRE(kind != PTX_REGISTER || operand->index < function->register_count);
        REQUIRE(kind != PTX_VARIABLE || operand->index < module->variable_count);
        REQUIRE(kind != PTX_FUNCTION || operand->index < module->function_count);
        REQUIRE(kind != PTX_LABEL || operand->index <= function->instructions.count);
        REQUIRE(kind != PTX_SPECIAL || operand->name.start[0] == '%');
        REQUIRE(kind == PTX_LIST || kind == PTX_OTHER || !operand->items.count);
        check_operands(module, function, operand->items, depth + 1);
    }
}

static void check_function(const ptx_module *module, const ptx_function *function) {
    REQUIRE(ptx_find_function(module, function->name) == function);
    REQUIRE(lies_within(function->results, module->variable_count));
    REQUIRE(lies_within(function->parameters, module->variable_count));
    REQUIRE(lies_within(function->instructions, module->instruction_count));
    for (uint32_t i = 0; i < function->instructions.count; i++) {
        const ptx_instruction *each = &module->instructions[function->instructions.first + i];
        REQUIRE(each->guard == PTX_NONE || each->guard < function->register_count);
        REQUIRE(each->location.file == PTX_NONE || each->location.file < module->file_count);
        check_operands(module, function, each->operands, 0);
    }
}

static void check_module(const ptx_module *module) {
    for (size_t i = 0; i < module->variable_count; i++) {
        const ptx_variable *variable = &module->variables[i];
        REQUIRE(lies_within(variable->initial, module->data.length));
        REQUIRE(variable->initial.count <= variable->bytes);
    }
    for (size_t i = 0; i < module->function_count; i++)
        check_function(module, &module->functions[i]);
    for (size_t i = 0; i < module->file_count; i++)
        REQUIRE(module->files[i] != NULL);
}

static void check_footprints(const analysis *analysis, const void *const *scalars,
                             const grid *grid) {
    footprint_set found;
    REQUIRE(analysis_run(analysis, scalars, grid, &found) == SPW_OK);
    for (size_t i = 0; i < found.count; i++) {
        const pointer_footprint *each = &found.pointers[i];
        const parameter_facts *facts = &analysis_facts(analysis)->parameters[i];
        REQUIRE(each->filled.begin <= each->filled.end);
        for (size_t k = 0; k < each->band_count; k++) {
            const band *band = &each->bands[k];
            REQUIRE(band->first_group <= band->last_group);
            REQUIRE(band->last_group < grid->groups[grid->cut]);
            REQUIRE(band->low.divisor > 0 && band->high.divisor > 0);
            REQUIRE(band->writes ? facts->writes : facts->reads);
        }
    }
    for (unsigned d = 0; d < 3; d++)
        REQUIRE(found.write_end[d] <= found.work_end[d] &&
                found.work_end[d] <= grid->groups[d] * grid->local[d]);
    footprint_set_finish(&found);
}

/* Each parameter of a pointer's size is taken for an array. The input's length chooses the launch.
 */
static void analyse(const kernel_ptx *code, const ptx_module *module, const ptx_function *kernel) {
    static const grid grids[] = {
        {1, 0, {1000, 1, 1}, {64, 1, 1}, {16, 1, 1}, .guarded = 1},
        {2, 1, {1000, 999, 1}, {16, 8, 1}, {63, 125, 1}, .offset = {5, 70000}},
        {3, 0, {UINT64_C(1) << 40, 4, 3}, {1024, 1, 3}, {1 << 30, 4, 1}, .guarded = 0}};
    static const int32_t values[][MOST_SCALAR_BYTES / 4] = {
        {1000}, {3}, {-1, -1}, {INT32_MAX}, {0}};
    parameter parameters[MOST_PARAMETERS];
    const void *scalars[MOST_PARAMETERS];
    const size_t count = kernel->parameters.count, length = code->code.length;
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes = module->variables[kernel->parameters.first + i].bytes;
        if (i == MOST_PARAMETERS || bytes > MOST_SCALAR_BYTES)
            return;
        parameters[i] = (parameter){
            .info = {"p", "int", bytes == 8 ? SPW_PARAMETER_ARRAY : SPW_PARAMETER_SCALAR,
                     SPW_TYPE_INT32, 1, .element_bytes = bytes}};
        scalars[i] = bytes == 8 ? NULL : values[(length + i) % COUNT_OF(values)];
    }
    analysis *analysis = NULL;
    spw_status status = analysis_create(code, parameters, count, &analysis);
    REQUIRE(status == SPW_OK || status == SPW_ERROR_SOURCE);
    if (!status)
        check_footprints(analysis, scalars, &grids[length % COUNT_OF(grids)]);
    analysis_destroy(analysis);
}

static spw_status read_edited(device *self, const text *binary, const compile_request *request,
                              program_facts *facts, device_program **program) {
    (void)self;
    (void)request;
    size_t start = cuda_image_offset(strlen(binary->bytes));
    ptx_module module;
    REQUIRE(ptx_read(binary->bytes + start, binary->length - start, &module) == SPW_OK);
    ptx_finish(&module);
    *facts = (program_facts){0};
    *program = NULL;
    return SPW_OK;
}

static bool has_any_variable(void *user, const char *symbol) {
    (void)user;
    return *symbol;
}

/* Each parameter that has room for a pointer ends with one. */
static void edit(const kernel_ptx *code, const ptx_module *module, const ptx_function *kernel) {
    static const backend hooks = {.language = LANGUAGE_CUDA, .load = read_edited};
    pointer_place pointers[MOST_PARAMETERS];
    binary_request request = {&code->code, text_string(&code->symbols), pointers,
                              .has_variable = has_any_variable};
    for (uint32_t i = 0; i < min_u64(kernel->parameters.count, MOST_PARAMETERS); i++) {
        uint64_t bytes = module->variables[kernel->parameters.first + i].bytes;
        if (bytes >= 8)
            pointers[request.pointer_count++] = (pointer_place){i, (uint32_t)(bytes - 8)};
    }
    device reader = {.hooks = &hooks};
    kernel_description description;
    spw_status status = binary_describe(&reader, &request, &description);
    REQUIRE(status == SPW_OK || status == SPW_ERROR_SOURCE);
    description_finish(&description);
}

static void analyse_first_kernel(const char *input, size_t size, const ptx_module *module) {
    size_t i = 0;
    while (i < module->function_count && !module->functions[i].is_entry)
        i++;
    if (i == module->function_count)
        return;
    kernel_ptx code = {0};
    text_append(&code.code, input, size);
    text_append(&code.symbols, module->functions[i].name.start, module->functions[i].name.length);
    analyse(&code, module, &module->functions[i]);
    edit(&code, module, &module->functions[i]);
    text_free(&code.code);
    text_free(&code.symbols);
}

void fuzz_one(char *input, size_t size) {
    /* The copy has no NUL behind it, so the sanitizer sees a read past the length. */
    char *exact = malloc(size ? size : 1);
    REQUIRE(exact != NULL);
    memcpy(exact, input, size);
    ptx_module module, outline;
    spw_status status = ptx_read(exact, size, &module);
    REQUIRE(status == SPW_OK || status == SPW_ERROR_SOURCE);
    if (!status) {
        check_module(&module);
        REQUIRE(ptx_read_declarations(exact, size, &outline) == SPW_OK);
        REQUIRE(outline.function_count == module.function_count);
        ptx_finish(&outline);
        analyse_first_kernel(input, size, &module);
    }
    ptx_finish(&module);
    free(exact);
}

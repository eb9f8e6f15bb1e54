/* PTX. Every index in a module that was read must lie within its array, since the analysis trusts
 * them all. */
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "ptx/ptx.h"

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
    }
    ptx_finish(&module);
    free(exact);
}

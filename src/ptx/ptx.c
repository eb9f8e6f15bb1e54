/* The outline of a module: its directives, its functions and their blocks. */
#include <stdlib.h>
#include <string.h>

#include "ptx/reader.h"

/* ---- Functions */

static bool read_label(ptx_reader *self) {
    ptx_lexer *lexer = &self->lexer;
    substring name = ptx_take(lexer).text;
    ptx_take(lexer);
    if (ptx_accept(lexer, ".branchtargets"))
        return ptx_read_branch_targets(self, name);
    if (ptx_accept(lexer, ".callprototype") || ptx_accept(lexer, ".calltargets"))
        return ptx_skip_statement(lexer) && ptx_declare(self, name, PTX_OTHER, 0);
    return ptx_declare_label(self, name);
}

/* The directives that may stand both inside and outside a function. */
static bool read_directive(ptx_reader *self, bool is_extern) {
    ptx_lexer *lexer = &self->lexer;
    if (ptx_accept(lexer, ".loc"))
        return ptx_read_location(self);
    if (ptx_at_declaration(self))
        return ptx_read_declaration(self, is_extern);
    if (ptx_accept(lexer, ".file"))
        return ptx_read_file(self);
    /* An alias stays a function without a definition. */
    if (ptx_accept(lexer, ".pragma") || ptx_accept(lexer, ".alias"))
        return ptx_skip_statement(lexer);
    if (ptx_accept(lexer, ".section")) {
        while (lexer->token.kind == PTX_TOKEN_DIRECTIVE || lexer->token.kind == PTX_TOKEN_WORD)
            ptx_take(lexer);
        return ptx_skip_brackets(lexer, '{');
    }
    return ptx_expected(lexer, "a declaration");
}

static bool read_block(ptx_reader *self) {
    ptx_lexer *lexer = &self->lexer;
    bool is_read = ptx_expect_mark(lexer, '{') && ptx_open_scope(self);
    while (is_read && !ptx_accept_mark(lexer, '}')) {
        if (ptx_is_mark(&lexer->token, '{'))
            is_read = read_block(self);
        else if (lexer->token.kind == PTX_TOKEN_DIRECTIVE)
            is_read = read_directive(self, false);
        else if (ptx_at_label(lexer))
            is_read = read_label(self);
        else
            is_read = ptx_accept_mark(lexer, ';') || ptx_read_instruction(self);
    }
    return is_read && ptx_close_scope(self);
}

static bool read_body(ptx_reader *self, ptx_function *function) {
    function->body = self->lexer.token.text.start;
    self->first_instruction = (uint32_t)self->module->instruction_count;
    self->location = (ptx_location){.file = PTX_NONE};
    ptx_symbols_keep(&self->registers, 0);
    ptx_symbols_keep(&self->inlining, 0);
    if (self->skips_bodies ? !ptx_skip_brackets(&self->lexer, '{') : !read_block(self))
        return false;
    uint32_t count = (uint32_t)self->module->instruction_count - self->first_instruction;
    function->instructions = (ptx_run){self->first_instruction, count};
    function->register_count = (uint32_t)self->registers.count;
    return true;
}

/* Skips the likes of `.maxntid 256, 1, 1` and `.noreturn`. */
static bool skip_tuning(ptx_lexer *lexer) {
    while (lexer->token.kind == PTX_TOKEN_DIRECTIVE) {
        if (substring_is(ptx_take(lexer).text, ".pragma") && !ptx_skip_statement(lexer))
            return false;
        while (lexer->token.kind == PTX_TOKEN_NUMBER || ptx_is_mark(&lexer->token, ','))
            ptx_take(lexer);
    }
    return true;
}

/* The scope in which the parameters were read has closed, so that the function's own name could go
 * into the module's scope. */
static bool declare_again(ptx_reader *self, ptx_run variables) {
    for (uint32_t i = variables.first; i < variables.first + variables.count; i++) {
        substring name = self->module->variables[i].name;
        if (!substring_is(name, "_") && !ptx_declare(self, name, PTX_VARIABLE, i))
            return false;
    }
    return true;
}

static bool find_or_add_function(ptx_reader *self, const ptx_function *function, size_t *index) {
    ptx_module *module = self->module;
    const ptx_symbol *known = ptx_find_in_scope(self, function->name);
    if (known && known->kind == PTX_FUNCTION &&
        !(function->is_defined && module->functions[known->index].is_defined)) {
        *index = known->index;
        return true;
    }
    *index = module->function_count;
    return ptx_declare(self, function->name, PTX_FUNCTION, *index) &&
           (APPEND(module->functions, module->function_count, self->function_capacity, *function) ||
            ptx_no_memory(&self->lexer));
}

static bool read_function(ptx_reader *self, bool is_entry) {
    ptx_lexer *lexer = &self->lexer;
    ptx_function function = {.is_entry = is_entry};
    if (ptx_accept(lexer, ".attribute") && !ptx_skip_brackets(lexer, '('))
        return false;
    if (!ptx_open_scope(self) || !ptx_read_parameters(self, &function.results) ||
        !ptx_expect_name(lexer, &function.name) ||
        !ptx_read_parameters(self, &function.parameters) || !ptx_close_scope(self) ||
        !skip_tuning(lexer))
        return false;
    function.is_defined = !ptx_accept_mark(lexer, ';');
    size_t index;
    if (!find_or_add_function(self, &function, &index))
        return false;
    if (!function.is_defined)
        return true;
    if (!ptx_open_scope(self) || !declare_again(self, function.results) ||
        !declare_again(self, function.parameters) || !read_body(self, &function))
        return false;
    self->module->functions[index] = function;
    return ptx_close_scope(self);
}

/* ---- Modules */

static bool read_target(ptx_lexer *lexer) {
    substring name;
    while (ptx_expect_name(lexer, &name))
        if (!ptx_accept_mark(lexer, ','))
            return true;
    return false;
}

static bool read_address_size(ptx_reader *self) {
    ptx_lexer *lexer = &self->lexer;
    self->module->address_bits = ptx_accept(lexer, "64") ? 64 : ptx_accept(lexer, "32") ? 32 : 0;
    return self->module->address_bits || ptx_expected(lexer, "32 or 64");
}

static bool read_top_level(ptx_reader *self) {
    ptx_lexer *lexer = &self->lexer;
    if (ptx_accept_mark(lexer, ';'))
        return true;
    if (ptx_accept(lexer, ".target"))
        return read_target(lexer);
    if (ptx_accept(lexer, ".address_size"))
        return read_address_size(self);
    bool is_extern = ptx_accept(lexer, ".extern");
    while (ptx_accept(lexer, ".visible") || ptx_accept(lexer, ".weak") ||
           ptx_accept(lexer, ".common"))
        continue;
    bool is_entry = ptx_accept(lexer, ".entry");
    return is_entry || ptx_accept(lexer, ".func") ? read_function(self, is_entry)
                                                  : read_directive(self, is_extern);
}

static spw_status read_module(const char *text, size_t length, bool skips_bodies,
                              ptx_module *module) {
    *module = (ptx_module){.address_bits = 32};
    length = strnlen(text, min_u64(length, MOST_PTX_BYTES + 1));
    if (length > MOST_PTX_BYTES)
        return fail(SPW_ERROR_SOURCE, "the PTX is longer than %s", sized(MOST_PTX_BYTES).text);
    ptx_reader self = {.module = module, .skips_bodies = skips_bodies};
    ptx_lexer *lexer = &self.lexer;
    ptx_lexer_init(lexer, text, length);
    if (ptx_accept(lexer, ".version") && lexer->token.kind == PTX_TOKEN_NUMBER)
        ptx_take(lexer);
    else
        ptx_expected(lexer, "`.version` and a number");
    while (lexer->token.kind != PTX_TOKEN_END && read_top_level(&self))
        continue;
    ptx_resolve_files(&self);
    ptx_symbols_finish(&self.names);
    ptx_symbols_finish(&self.registers);
    ptx_symbols_finish(&self.files);
    ptx_symbols_finish(&self.inlining);
    free(self.undeclared);
    free(self.tokens);
    return lexer->status;
}

spw_status ptx_read(const char *text, size_t length, ptx_module *module) {
    return read_module(text, length, false, module);
}

spw_status ptx_read_declarations(const char *text, size_t length, ptx_module *module) {
    return read_module(text, length, true, module);
}

void ptx_finish(ptx_module *self) {
    for (size_t i = 0; i < self->file_count; i++)
        free(self->files[i]);
    free(self->files);
    free(self->variables);
    free(self->functions);
    free(self->instructions);
    free(self->operands);
    text_free(&self->data);
    *self = (ptx_module){0};
}

const ptx_function *ptx_find_function(const ptx_module *self, substring name) {
    for (size_t i = 0; i < self->function_count; i++)
        if (same_substring(self->functions[i].name, name))
            return &self->functions[i];
    return NULL;
}

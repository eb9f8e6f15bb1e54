/* What names mean. As in NVIDIA's assembler, a declaration holds from its place to the end of its
 * block, and only a label may be used before it appears. */
#include <string.h>

#include "ptx/reader.h"

/* The numbers in the keys of `names`, which keep `%r` apart from `%r<9>`. */
enum {
    ONE_NAME,
    NUMBERED_NAMES
};

static const ptx_symbol *find_in_scope(const ptx_reader *self, ptx_key key) {
    const ptx_symbol *found = ptx_symbols_find(&self->names, key);
    bool is_inside = found && found >= self->names.items + self->scopes[self->depth].first_name;
    return is_inside ? found : NULL;
}

const ptx_symbol *ptx_find_in_scope(const ptx_reader *self, substring name) {
    return find_in_scope(self, (ptx_key){name, ONE_NAME});
}

/* ---- Declaring */

static bool declare(ptx_reader *self, ptx_symbol symbol) {
    substring name = symbol.key.name;
    if (find_in_scope(self, symbol.key))
        return ptx_refuse(&self->lexer, name.start, "`%.*s` is declared twice", PTX_QUOTED(name));
    return ptx_symbols_add(&self->names, symbol) || ptx_no_memory(&self->lexer);
}

bool ptx_declare(ptx_reader *self, substring name, ptx_operand_kind kind, size_t index) {
    return declare(self, (ptx_symbol){.key.name = name, .kind = kind, .index = (uint32_t)index});
}

bool ptx_declare_registers(ptx_reader *self, substring name, const uint32_t *count,
                           bool is_vector) {
    return declare(self, (ptx_symbol){.key = {name, count ? NUMBERED_NAMES : ONE_NAME},
                                      .kind = PTX_REGISTER,
                                      .index = self->register_declarations++,
                                      .is_vector = is_vector,
                                      .run.count = count ? *count : 1});
}

bool ptx_declare_label(ptx_reader *self, substring name) {
    size_t index = self->module->instruction_count - self->first_instruction;
    return ptx_declare(self, name, PTX_LABEL, index);
}

bool ptx_declare_list(ptx_reader *self, substring name, ptx_run items) {
    return declare(self, (ptx_symbol){.key.name = name, .kind = PTX_LIST, .run = items});
}

/* ---- Looking up */

/* Finds the `%r<9>` that declares `%r5`. An inner `%r<2>` does not hide it. */
static const ptx_symbol *find_numbered(const ptx_reader *self, substring name, uint32_t *number) {
    substring stem = name;
    while (stem.length && strchr(DIGITS, stem.start[stem.length - 1]))
        stem.length--;
    if (stem.length == name.length)
        return NULL;
    uint64_t value = 0;
    for (size_t i = stem.length; i < name.length && value <= UINT32_MAX; i++)
        value = 10 * value + (uint64_t)(name.start[i] - '0');
    const ptx_symbol *found = ptx_symbols_find(&self->names, (ptx_key){stem, NUMBERED_NAMES});
    while (found && value >= found->run.count)
        found = ptx_symbols_hidden(&self->names, found);
    *number = (uint32_t)value;
    return found;
}

static const ptx_symbol *find(const ptx_reader *self, substring name, uint32_t *number) {
    const ptx_symbol *single = ptx_symbols_find(&self->names, (ptx_key){name, ONE_NAME});
    const ptx_symbol *numbered = find_numbered(self, name, number);
    if (numbered && (!single || numbered > single))
        return numbered;
    *number = 0;
    return single;
}

/* Registers are numbered at their first use, so a declaration costs nothing for its count. */
static bool number_register(ptx_reader *self, const ptx_symbol *declaration, uint32_t number,
                            uint32_t *index) {
    ptx_key key = {.number = (uint64_t)declaration->index << 32 | number};
    const ptx_symbol *used = ptx_symbols_find(&self->registers, key);
    *index = used ? used->index : (uint32_t)self->registers.count;
    return used || ptx_symbols_add(&self->registers, (ptx_symbol){.key = key, .index = *index}) ||
           ptx_no_memory(&self->lexer);
}

static ptx_operand operand_of(const ptx_symbol *symbol) {
    return (ptx_operand){.kind = symbol->kind,
                         .index = symbol->index,
                         .items = symbol->kind == PTX_LIST ? symbol->run : (ptx_run){0}};
}

bool ptx_look_up(ptx_reader *self, substring word, ptx_operand *operand, bool *is_scalar) {
    uint32_t number;
    const ptx_symbol *symbol = find(self, word, &number);
    const char *dot = symbol ? NULL : memchr(word.start, '.', word.length);
    if (dot)
        symbol = find(self, (substring){word.start, (size_t)(dot - word.start)}, &number);
    *is_scalar = !symbol || (!dot && !symbol->is_vector);
    /* A label of an outer block may yet be hidden by a later label of this block. */
    if (!symbol || symbol->kind == PTX_LABEL) {
        *operand = (ptx_operand){.kind = PTX_SPECIAL, .name = word};
        return true;
    }
    *operand = operand_of(symbol);
    operand->name = word;
    return symbol->kind != PTX_REGISTER || number_register(self, symbol, number, &operand->index);
}

bool ptx_await_label(ptx_reader *self, uint32_t index) {
    return APPEND(self->undeclared, self->undeclared_count, self->undeclared_capacity, index) ||
           ptx_no_memory(&self->lexer);
}

/* ---- Opening and closing */

bool ptx_open_scope(ptx_reader *self) {
    if (self->depth == PTX_DEEPEST_SCOPE)
        return ptx_refuse(&self->lexer, self->lexer.token.text.start, "blocks nest too deeply");
    self->scopes[++self->depth] = (ptx_scope){self->names.count, self->undeclared_count};
    return true;
}

bool ptx_close_scope(ptx_reader *self) {
    const ptx_scope *scope = &self->scopes[self->depth];
    size_t kept = scope->first_undeclared;
    for (size_t i = kept; i < self->undeclared_count; i++) {
        ptx_operand *operand = &self->module->operands[self->undeclared[i]];
        substring name = operand->name;
        const ptx_symbol *symbol = ptx_find_in_scope(self, name);
        if (symbol && symbol->kind == PTX_LABEL)
            *operand = operand_of(symbol);
        else if (symbol || (self->depth == 1 && *name.start != '%'))
            return ptx_refuse(&self->lexer, name.start, "`%.*s` has not been declared",
                              PTX_QUOTED(name));
        else if (self->depth > 1)
            self->undeclared[kept++] = self->undeclared[i];
    }
    self->undeclared_count = kept;
    ptx_symbols_keep(&self->names, scope->first_name);
    self->depth--;
    return true;
}

/* The directives `.file` and `.loc`, which tie instructions to the source. */
#include "ptx/reader.h"

static bool read_number(ptx_lexer *lexer, uint32_t *number) {
    uint64_t value = 0;
    bool is_read = ptx_expect_integer(lexer, PTX_NONE - 1, &value);
    *number = (uint32_t)value;
    return is_read;
}

/* Clang writes a folder and a name. NVRTC writes a path, and may add a time and a size. */
bool ptx_read_file(ptx_reader *self) {
    ptx_lexer *lexer = &self->lexer;
    ptx_module *module = self->module;
    uint32_t number;
    if (!read_number(lexer, &number))
        return false;
    if (lexer->token.kind != PTX_TOKEN_STRING)
        return ptx_expected(lexer, "a path");
    ptx_token folder = {0}, name = ptx_take(lexer);
    if (lexer->token.kind == PTX_TOKEN_STRING) {
        folder = name;
        name = ptx_take(lexer);
    }
    for (uint64_t ignored; ptx_accept_mark(lexer, ',');)
        if (!ptx_expect_integer(lexer, UINT64_MAX, &ignored))
            return false;

    text path = {0};
    if (folder.kind == PTX_TOKEN_STRING && name.text.start[1] != '/')
        ptx_unquote(&folder, &path);
    bool needs_slash = path.length && path.bytes[path.length - 1] != '/';
    text_append(&path, "/", needs_slash);
    ptx_unquote(&name, &path);
    ptx_symbol file = {.key.number = number, .index = (uint32_t)module->file_count};
    if (!path.failed && ptx_symbols_add(&self->files, file) &&
        APPEND(module->files, module->file_count, self->file_capacity, path.bytes))
        return true;
    text_free(&path);
    return ptx_no_memory(lexer);
}

static bool read_place(ptx_lexer *lexer, ptx_location *place) {
    return read_number(lexer, &place->file) && read_number(lexer, &place->line) &&
           read_number(lexer, &place->column);
}

static ptx_key key_of(ptx_location place) {
    return (ptx_key){.number = hash_bytes(0, &place, sizeof place)};
}

/* `inlined_at` names only the nearest call. The latest `.loc` of that call tells the rest. */
static bool read_outermost_call(ptx_reader *self, ptx_location *call) {
    ptx_lexer *lexer = &self->lexer;
    while (ptx_accept_mark(lexer, ',')) {
        if (ptx_accept(lexer, "function_name")) {
            substring label;
            uint64_t offset;
            /* The name is given by a label, or by an offset into the section of strings. */
            if (!ptx_accept(lexer, ".debug_str") && !ptx_expect_name(lexer, &label))
                return false;
            if (ptx_accept_mark(lexer, '+') && !ptx_expect_integer(lexer, UINT64_MAX, &offset))
                return false;
        } else if (ptx_accept(lexer, "inlined_at") && read_place(lexer, call)) {
            const ptx_symbol *known = ptx_symbols_find(&self->inlining, key_of(*call));
            if (known)
                *call = known->location;
        } else {
            return ptx_expected(lexer, "`function_name` or `inlined_at`");
        }
    }
    return true;
}

bool ptx_read_location(ptx_reader *self) {
    ptx_location place;
    if (!read_place(&self->lexer, &place))
        return false;
    ptx_location call = place;
    if (!read_outermost_call(self, &call))
        return false;
    ptx_location chosen = place.file == call.file ? place : call;
    if (chosen.line)
        self->location = chosen;
    ptx_symbol entry = {.key = key_of(place), .location = call};
    ptx_symbol *known = ptx_symbols_find(&self->inlining, entry.key);
    if (known)
        known->location = call;
    return known || ptx_symbols_add(&self->inlining, entry) || ptx_no_memory(&self->lexer);
}

void ptx_resolve_files(ptx_reader *self) {
    for (size_t i = 0; i < self->module->instruction_count; i++) {
        uint32_t *file = &self->module->instructions[i].location.file;
        const ptx_symbol *known = ptx_symbols_find(&self->files, (ptx_key){.number = *file});
        *file = known ? known->index : PTX_NONE;
    }
}

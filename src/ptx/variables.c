/* Declarations of variables, registers and parameters, with their initialisers. */
#include <string.h>

#include "ptx/reader.h"

enum {
    MOST_DIMENSIONS = 16
};

/* What a declaration says before its first name. */
typedef struct ptx_type {
    ptx_space space;
    uint64_t scalar_bytes, lanes;
    bool is_float, is_managed;
} ptx_type;

/* The lanes of a vector count as the last dimension. */
typedef struct ptx_shape {
    uint64_t lengths[MOST_DIMENSIONS + 1]; /* the first is 0 in `a[]` */
    size_t rank;
} ptx_shape;

/* ---- Types */

static bool find_space(substring directive, ptx_space *space) {
    static const char *const names[] = {
        [PTX_SPACE_OTHER] = ".tex",    [PTX_SPACE_REGISTER] = ".reg",  [PTX_SPACE_PARAM] = ".param",
        [PTX_SPACE_LOCAL] = ".local",  [PTX_SPACE_SHARED] = ".shared", [PTX_SPACE_CONST] = ".const",
        [PTX_SPACE_GLOBAL] = ".global"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (substring_is(directive, names[i])) {
            *space = (ptx_space)i;
            return true;
        }
    return false;
}

bool ptx_at_declaration(const ptx_reader *self) {
    ptx_space space;
    return find_space(self->lexer.token.text, &space);
}

/* 0 if the directive is no scalar type. */
static uint64_t scalar_bytes(substring directive) {
    static const char *const by_size[] = {".b8 .u8 .s8 .pred", ".b16 .u16 .s16 .f16 .bf16",
                                          ".b32 .u32 .s32 .f32 .f16x2 .bf16x2",
                                          ".b64 .u64 .s64 .f64", ".b128"};
    for (size_t i = 0; i < COUNT_OF(by_size); i++)
        if (is_among(directive, by_size[i]))
            return UINT64_C(1) << i;
    return 0;
}

static bool read_qualifier(ptx_lexer *lexer, ptx_type *type) {
    substring word = lexer->token.text;
    uint64_t alignment;
    ptx_space target;
    if (ptx_accept(lexer, ".align"))
        return ptx_expect_integer(lexer, UINT64_MAX, &alignment);
    if (ptx_accept(lexer, ".attribute")) {
        /* The only attributes of variables are `.managed` and `.unified`, which is much alike. */
        type->is_managed = true;
        return ptx_skip_brackets(lexer, '(');
    }
    if (ptx_accept(lexer, ".ptr")) {
        /* The space that follows is the target's, not the parameter's. */
        if (find_space(lexer->token.text, &target))
            ptx_take(lexer);
        return true;
    }
    if (is_among(word, ".v2 .v4 .v8")) {
        type->lanes = (uint64_t)(word.start[2] - '0');
    } else if (is_among(word, ".texref .samplerref .surfref")) {
        /* Clang writes an image as `.param .u64 .ptr .texref`, which is a plain handle. */
        if (!type->scalar_bytes)
            *type = (ptx_type){PTX_SPACE_OTHER, sizeof(uint64_t), .lanes = 1};
    } else if (!type->scalar_bytes && scalar_bytes(word)) {
        type->scalar_bytes = scalar_bytes(word);
        type->is_float = is_among(word, ".f32 .f64");
    } else {
        return ptx_expected(lexer, type->scalar_bytes ? "a name" : "a type");
    }
    ptx_take(lexer);
    return true;
}

static bool read_type(ptx_lexer *lexer, ptx_type *type) {
    *type = (ptx_type){.lanes = 1};
    if (!find_space(lexer->token.text, &type->space))
        return ptx_expected(lexer, "a state space");
    ptx_take(lexer);
    while (lexer->token.kind == PTX_TOKEN_DIRECTIVE)
        if (!read_qualifier(lexer, type))
            return false;
    return type->scalar_bytes || ptx_expected(lexer, "a type");
}

static bool read_shape(ptx_lexer *lexer, const ptx_type *type, ptx_shape *shape) {
    while (ptx_accept_mark(lexer, '[')) {
        if (shape->rank == MOST_DIMENSIONS)
            return ptx_refuse(lexer, lexer->token.text.start, "an array has too many dimensions");
        uint64_t *length = &shape->lengths[shape->rank++];
        if (shape->rank == 1 && ptx_accept_mark(lexer, ']'))
            continue;
        if (!ptx_expect_integer(lexer, MAX_ARRAY_BYTES, length) || !ptx_expect_mark(lexer, ']'))
            return false;
    }
    if (type->lanes > 1)
        shape->lengths[shape->rank++] = type->lanes;
    return true;
}

/* ---- Initialisers */

typedef struct ptx_initialiser {
    ptx_reader *reader;
    const ptx_type *type;
    ptx_shape *shape;
    bool holds_addresses, has_short_list;
} ptx_initialiser;

static bool ends_item(const ptx_token *token) {
    return token->kind == PTX_TOKEN_END || ptx_is_mark(token, ',') || ptx_is_mark(token, '}') ||
           ptx_is_mark(token, ';');
}

static uint64_t bits_of(double value, uint64_t bytes) {
    float narrow = bytes == sizeof narrow ? (float)value : 0;
    uint64_t bits = 0;
    memcpy(&bits, bytes == sizeof narrow ? (void *)&narrow : (void *)&value, bytes);
    return bits;
}

/* False if the token is no literal that suits the type. */
static bool literal_bits(const ptx_token *token, bool is_negative, const ptx_type *type,
                         uint64_t *bits) {
    uint64_t bytes = type->scalar_bytes;
    if (ptx_integer(token, bits)) {
        *bits = is_negative ? 0 - *bits : *bits;
        return bytes <= sizeof *bits && (!type->is_float || !*bits);
    }
    if (bytes != sizeof(float) && bytes != sizeof(double))
        return false;
    double value;
    size_t given = ptx_float_bits(token, bits);
    if (given == bytes && !is_negative)
        return true;
    if (given == sizeof value)
        memcpy(&value, bits, sizeof value);
    else if (!ptx_decimal_float(token, &value))
        return false;
    *bits = bits_of(is_negative ? -value : value, bytes);
    return true;
}

/* An item is a literal, or an address such as `generic(a)+8` or the byte `0xFF00(a)` of one. */
static bool read_item(ptx_initialiser *self) {
    ptx_lexer *lexer = &self->reader->lexer;
    const char *place = lexer->token.text.start;
    /* The PTX manual pads a short inner list with zeros, but NVIDIA's assembler does not. */
    if (self->has_short_list)
        return ptx_refuse(lexer, place, "values follow an incomplete list in an initialiser");
    bool is_negative = ptx_accept_mark(lexer, '-'), has_name = false;
    ptx_token first = lexer->token;
    uint64_t count = 0, bits = 0;
    int depth = 0;
    for (; depth >= 0 && !ends_item(&lexer->token); ptx_take(lexer), count++) {
        has_name |= ptx_is_name(&lexer->token);
        depth += ptx_nesting(&lexer->token);
    }
    if (has_name ? depth != 0 : count != 1 || !literal_bits(&first, is_negative, self->type, &bits))
        return ptx_refuse(lexer, place, "expected an address, or a literal of the variable's type");
    self->holds_addresses |= has_name;
    char *room = text_extend(&self->reader->module->data, self->type->scalar_bytes);
    if (!room)
        return ptx_no_memory(lexer);
    for (size_t i = 0; i < self->type->scalar_bytes; i++)
        room[i] = (char)(has_name ? 0 : bits >> 8 * i);
    return true;
}

static bool read_values(ptx_initialiser *self, size_t dimension) {
    if (dimension == self->shape->rank)
        return read_item(self);
    ptx_lexer *lexer = &self->reader->lexer;
    uint64_t *length = &self->shape->lengths[dimension], count = 0;
    bool is_open = dimension == 0 && !*length;
    if (!ptx_expect_mark(lexer, '{'))
        return false;
    for (bool more = !ptx_is_mark(&lexer->token, '}'); more; more = ptx_accept_mark(lexer, ',')) {
        if (count++ == *length && !is_open)
            return ptx_refuse(lexer, lexer->token.text.start, "an initialiser is too long");
        if (!read_values(self, dimension + 1))
            return false;
    }
    if (is_open)
        *length = count;
    self->has_short_list |= count < *length;
    return ptx_expect_mark(lexer, '}');
}

static bool read_initialiser(ptx_reader *self, const ptx_type *type, ptx_shape *shape,
                             ptx_variable *variable) {
    if (type->space == PTX_SPACE_OTHER)
        return ptx_skip_brackets(&self->lexer, '{');
    ptx_initialiser initialiser = {.reader = self, .type = type, .shape = shape};
    size_t first = self->module->data.length;
    if (!read_values(&initialiser, 0))
        return false;
    variable->holds_addresses = initialiser.holds_addresses;
    variable->initial = (ptx_run){(uint32_t)first, (uint32_t)(self->module->data.length - first)};
    return true;
}

/* ---- Declarations */

/* An `.extern` declaration and the definition in the same module are one variable. */
static bool add_variable(ptx_reader *self, const ptx_variable *variable) {
    ptx_module *module = self->module;
    const ptx_symbol *known = self->depth ? NULL : ptx_find_in_scope(self, variable->name);
    if (known && known->kind == PTX_VARIABLE) {
        ptx_variable *earlier = &module->variables[known->index];
        if (variable->is_extern)
            return true;
        if (earlier->is_extern) {
            *earlier = *variable;
            return true;
        }
    }
    bool is_named = !substring_is(variable->name, "_");
    if (is_named && !ptx_declare(self, variable->name, PTX_VARIABLE, module->variable_count))
        return false;
    return APPEND(module->variables, module->variable_count, self->variable_capacity, *variable) ||
           ptx_no_memory(&self->lexer);
}

static bool read_variable(ptx_reader *self, const ptx_type *type, bool is_extern) {
    ptx_lexer *lexer = &self->lexer;
    ptx_variable variable = {
        .space = type->space, .is_extern = is_extern, .is_managed = type->is_managed};
    variable.is_in_module = !self->depth;
    ptx_shape shape = {0};
    if (!ptx_expect_name(lexer, &variable.name) || !read_shape(lexer, type, &shape))
        return false;
    if (ptx_accept_mark(lexer, '=') && !read_initialiser(self, type, &shape, &variable))
        return false;
    variable.bytes = type->scalar_bytes;
    for (size_t i = 0; i < shape.rank; i++)
        variable.bytes = multiply_or_max(variable.bytes, shape.lengths[i]);
    if (variable.bytes > MAX_ARRAY_BYTES)
        return ptx_refuse(lexer, variable.name.start, "`%.*s` is too large",
                          PTX_QUOTED(variable.name));
    return add_variable(self, &variable);
}

static bool read_registers(ptx_reader *self, const ptx_type *type) {
    ptx_lexer *lexer = &self->lexer;
    substring name;
    uint64_t count;
    if (!ptx_expect_name(lexer, &name))
        return false;
    /* A callee could change such a register, and no function's numbering would show that. */
    if (!self->depth)
        return ptx_refuse(lexer, name.start, "a register is declared outside a function");
    if (!ptx_accept_mark(lexer, '<'))
        return ptx_declare_registers(self, name, NULL, type->lanes > 1);
    return ptx_expect_integer(lexer, UINT32_MAX, &count) && ptx_expect_mark(lexer, '>') &&
           ptx_declare_registers(self, name, &(uint32_t){(uint32_t)count}, type->lanes > 1);
}

bool ptx_read_declaration(ptx_reader *self, bool is_extern) {
    ptx_type type;
    if (!read_type(&self->lexer, &type))
        return false;
    do {
        if (type.space == PTX_SPACE_REGISTER ? !read_registers(self, &type)
                                             : !read_variable(self, &type, is_extern))
            return false;
    } while (ptx_accept_mark(&self->lexer, ','));
    return ptx_expect_mark(&self->lexer, ';');
}

bool ptx_read_parameters(ptx_reader *self, ptx_run *parameters) {
    ptx_lexer *lexer = &self->lexer;
    *parameters = (ptx_run){(uint32_t)self->module->variable_count, 0};
    if (!ptx_accept_mark(lexer, '(') || ptx_accept_mark(lexer, ')'))
        return true;
    do {
        ptx_type type;
        if (!read_type(lexer, &type) || !read_variable(self, &type, false))
            return false;
        parameters->count++;
    } while (ptx_accept_mark(lexer, ','));
    return ptx_expect_mark(lexer, ')');
}

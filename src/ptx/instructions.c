/* Instructions and their operands. An operand gets a kind only if all of its tokens match one of a
 * few forms. Whatever else the syntax allows is PTX_OTHER. */
#include <string.h>

#include "ptx/reader.h"

/* Some consecutive tokens of the current statement. */
typedef struct ptx_phrase {
    const ptx_token *tokens;
    size_t count;
} ptx_phrase;

/* Where an operand stands, which decides what its brackets mean. */
typedef enum ptx_position {
    IN_INSTRUCTION,
    IN_CALL, /* elsewhere, parentheses belong to a constant expression */
    IN_LIST
} ptx_position;

static bool read_operands(ptx_reader *self, ptx_phrase all, char separator, ptx_position position,
                          ptx_run *operands);

/* ---- Phrases */

static ptx_phrase slice(ptx_phrase self, size_t begin, size_t end) {
    return (ptx_phrase){self.tokens + begin, end - begin};
}

static bool has_mark(ptx_phrase self, size_t index, char mark) {
    return index < self.count && ptx_is_mark(&self.tokens[index], mark);
}

/* The index of the first separator from `begin` on that lies in no brackets, or else the count. */
static size_t find_separator(ptx_phrase self, size_t begin, char separator) {
    size_t at = begin;
    for (int depth = 0; at < self.count && (depth || !has_mark(self, at, separator)); at++)
        depth += ptx_nesting(&self.tokens[at]);
    return at;
}

/* Takes off a pair of brackets, if they enclose the whole phrase. */
static bool unwrap(ptx_phrase *self, char opening, char closing) {
    if (!has_mark(*self, 0, opening) || find_separator(*self, 1, closing) != self->count - 1)
        return false;
    *self = slice(*self, 1, self->count - 1);
    return true;
}

/* PTX computes constants in 64 bits, and wraps. */
static bool is_integer(ptx_phrase self, int64_t *value) {
    size_t signs = has_mark(self, 0, '+');
    bool is_negative = has_mark(self, signs, '-');
    signs += is_negative;
    uint64_t magnitude;
    if (self.count != signs + 1 || !ptx_integer(&self.tokens[signs], &magnitude))
        return false;
    *value = (int64_t)(is_negative ? 0 - magnitude : magnitude);
    return true;
}

/* ---- Operands */

static bool add_operand(ptx_reader *self, ptx_operand operand) {
    ptx_module *module = self->module;
    return APPEND(module->operands, module->operand_count, self->operand_capacity, operand) ||
           ptx_no_memory(&self->lexer);
}

static bool list_mentions(ptx_reader *self, ptx_phrase phrase, ptx_run *items) {
    *items = (ptx_run){(uint32_t)self->module->operand_count, 0};
    for (size_t i = 0; i < phrase.count; i++) {
        ptx_operand named;
        bool is_scalar;
        if (!ptx_is_name(&phrase.tokens[i]))
            continue;
        if (!ptx_look_up(self, phrase.tokens[i].text, &named, &is_scalar))
            return false;
        if (named.kind != PTX_REGISTER && named.kind != PTX_VARIABLE)
            continue;
        if (!add_operand(self, named))
            return false;
        items->count++;
    }
    return true;
}

/* Matches `name`, `!name` and `name+offset`. Leaves the operand as it is if nothing matches. */
static bool match_name(ptx_reader *self, ptx_phrase phrase, ptx_operand *operand) {
    bool is_negated = has_mark(phrase, 0, '!'), is_scalar;
    size_t at = is_negated;
    if (at == phrase.count || !ptx_is_name(&phrase.tokens[at]) ||
        substring_is(phrase.tokens[at].text, "_"))
        return true;
    ptx_operand named;
    if (!ptx_look_up(self, phrase.tokens[at].text, &named, &is_scalar))
        return false;
    ptx_phrase offset = slice(phrase, at + 1, phrase.count);
    bool is_plain = !is_negated && !offset.count && !operand->is_address;
    bool is_predicate = named.kind == PTX_REGISTER && !offset.count && !operand->is_address;
    bool takes_offset =
        named.kind == PTX_VARIABLE || (named.kind == PTX_REGISTER && operand->is_address);
    bool is_place = takes_offset && !is_negated &&
                    (!offset.count || (offset.count > 1 && is_integer(offset, &named.value)));
    if (is_scalar && (is_plain || is_predicate || is_place)) {
        named.is_address = operand->is_address;
        named.is_negated = is_negated;
        *operand = named;
    }
    return true;
}

static bool is_pair(ptx_phrase phrase) {
    return phrase.count == 3 && ptx_is_name(&phrase.tokens[0]) && has_mark(phrase, 1, '|') &&
           ptx_is_name(&phrase.tokens[2]);
}

static bool read_operand(ptx_reader *self, ptx_phrase phrase, ptx_position position,
                         ptx_operand *operand) {
    bool is_list = position != IN_LIST && (unwrap(&phrase, '{', '}') ||
                                           (position == IN_CALL && unwrap(&phrase, '(', ')')));
    if (is_list || (position != IN_LIST && is_pair(phrase))) {
        *operand = (ptx_operand){.kind = PTX_LIST};
        return read_operands(self, phrase, is_list ? ',' : '|', IN_LIST, &operand->items);
    }
    *operand = (ptx_operand){.kind = PTX_OTHER, .is_address = unwrap(&phrase, '[', ']')};
    uint64_t bits;
    if (is_integer(phrase, &operand->value)) {
        operand->kind = PTX_INTEGER;
    } else if (phrase.count == 1 && ptx_float_bits(phrase.tokens, &bits)) {
        operand->kind = PTX_FLOAT;
        operand->value = (int64_t)bits;
    } else if (!match_name(self, phrase, operand)) {
        return false;
    }
    /* The name of a table of branch targets is a list, and lists do not nest. */
    if (operand->kind == PTX_LIST && position == IN_LIST)
        operand->kind = PTX_OTHER;
    return operand->kind != PTX_OTHER || list_mentions(self, phrase, &operand->items);
}

/* The operands get their places first, so that they stay together ahead of their own items. */
static bool read_operands(ptx_reader *self, ptx_phrase all, char separator, ptx_position position,
                          ptx_run *operands) {
    *operands = (ptx_run){(uint32_t)self->module->operand_count, 0};
    for (size_t at = 0; all.count && at <= all.count; operands->count++) {
        if (!add_operand(self, (ptx_operand){0}))
            return false;
        at = find_separator(all, at, separator) + 1;
    }
    size_t begin = 0;
    for (uint32_t i = operands->first; i < operands->first + operands->count; i++) {
        size_t end = find_separator(all, begin, separator);
        ptx_operand operand;
        if (begin == end)
            return ptx_refuse(&self->lexer, all.tokens->text.start, "an operand is missing");
        if (!read_operand(self, slice(all, begin, end), position, &operand))
            return false;
        self->module->operands[i] = operand;
        if (operand.kind == PTX_SPECIAL && !ptx_await_label(self, i))
            return false;
        begin = end + 1;
    }
    return true;
}

/* ---- Statements */

/* Clang prints a call in pieces, and puts its debugging labels and `.loc` between them. */
static void skip_debugging(ptx_reader *self) {
    ptx_lexer *lexer = &self->lexer;
    for (bool more = true; more;) {
        if (ptx_at_label(lexer))
            more = ptx_declare_label(self, ptx_take(lexer).text) && ptx_expect_mark(lexer, ':');
        else
            more = ptx_accept(lexer, ".loc") && ptx_read_location(self);
    }
}

/* Leaves the semicolon to be taken. */
static bool read_to_semicolon(ptx_reader *self, ptx_position position, ptx_run *operands) {
    ptx_lexer *lexer = &self->lexer;
    self->token_count = 0;
    for (int depth = 0;; ptx_take(lexer)) {
        if (position == IN_CALL)
            skip_debugging(self);
        const ptx_token *token = &lexer->token;
        if (ptx_is_mark(token, ';') && depth)
            return ptx_expected(lexer, "a closing bracket");
        if (ptx_is_mark(token, ';'))
            break;
        depth += ptx_nesting(token);
        /* Two words in a row would hide a second instruction inside an operand. */
        bool follows_word =
            self->token_count && self->tokens[self->token_count - 1].kind != PTX_TOKEN_MARK;
        if (depth < 0 || token->kind == PTX_TOKEN_END ||
            (follows_word && token->kind != PTX_TOKEN_MARK))
            return ptx_expected(lexer, "`;`");
        if (!APPEND(self->tokens, self->token_count, self->token_capacity, *token))
            return ptx_no_memory(lexer);
    }
    ptx_phrase all = {self->tokens, self->token_count};
    return read_operands(self, all, ',', position, operands);
}

static bool read_guard(ptx_reader *self, ptx_instruction *instruction) {
    substring name;
    ptx_operand guard;
    bool is_scalar;
    instruction->guard_negated = ptx_accept_mark(&self->lexer, '!');
    if (!ptx_expect_name(&self->lexer, &name) || !ptx_look_up(self, name, &guard, &is_scalar))
        return false;
    if (guard.kind != PTX_REGISTER || !is_scalar)
        return ptx_refuse(&self->lexer, name.start, "the guard `%.*s` is no register",
                          PTX_QUOTED(name));
    instruction->guard = guard.index;
    return true;
}

static bool is_call(substring opcode) {
    const char *dot = memchr(opcode.start, '.', opcode.length);
    opcode.length = dot ? (size_t)(dot - opcode.start) : opcode.length;
    return substring_is(opcode, "call");
}

bool ptx_read_instruction(ptx_reader *self) {
    ptx_lexer *lexer = &self->lexer;
    ptx_module *module = self->module;
    const char *start = lexer->token.text.start;
    ptx_instruction instruction = {.guard = PTX_NONE, .location = self->location};
    if (ptx_accept_mark(lexer, '@') && !read_guard(self, &instruction))
        return false;
    if (lexer->token.kind != PTX_TOKEN_WORD)
        return ptx_expected(lexer, "an instruction");
    instruction.opcode = ptx_take(lexer).text;
    ptx_position position = is_call(instruction.opcode) ? IN_CALL : IN_INSTRUCTION;
    if (position == IN_CALL)
        skip_debugging(self);
    /* A modifier that stands apart would be missing from the opcode. */
    if (lexer->token.kind == PTX_TOKEN_DIRECTIVE)
        return ptx_expected(lexer, "an operand");
    if (!read_to_semicolon(self, position, &instruction.operands))
        return false;
    instruction.text = (substring){start, (size_t)(ptx_take(lexer).text.start + 1 - start)};
    return APPEND(module->instructions, module->instruction_count, self->instruction_capacity,
                  instruction) ||
           ptx_no_memory(lexer);
}

bool ptx_read_branch_targets(ptx_reader *self, substring name) {
    ptx_run targets = {0};
    return read_to_semicolon(self, IN_LIST, &targets) && ptx_expect_mark(&self->lexer, ';') &&
           ptx_declare_list(self, name, targets);
}

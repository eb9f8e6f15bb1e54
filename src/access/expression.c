/* Parsing and evaluating integer expressions, and spw_evaluate, which offers both to the caller. */
#include "access/expression.h"

#include <errno.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "base/types.h"

enum {
    /* Each level leaves at most two operands pending. */
    MOST_NESTING = (MOST_PENDING_OPERANDS - 8) / 2,
    MOST_STEPS = 1024,
    MOST_NAME_BYTES = 256,
    /* A longer quotation would leave no room in the message for the cause. */
    MOST_QUOTED_BYTES = 200
};

static spw_status append(expression_parser *parser, expression *self, step added) {
    if (self->count == MOST_STEPS)
        return fail(parser->syntax_error, "the expression has more than %d parts", MOST_STEPS);
    return APPEND(self->steps, self->count, self->capacity, added) ? SPW_OK : fail_no_memory();
}

/* Reads a decimal or hexadecimal integer. It may have C's suffixes, or a power of ten as in 1e9. */
static bool read_integer(const token *number, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(number->text, &end, token_among(number, "0x* 0X*") ? 16 : 10);
    if ((*end == 'e' || *end == 'E') && end[1] != '-' && end + 1 < token_end(number))
        for (long zeros = strtol(end + 1, &end, 10); zeros > 0 && *value; zeros--)
            if (__builtin_mul_overflow(*value, 10, value))
                return false;
    return !errno && end + strspn(end, "uUlL") == token_end(number);
}

static spw_status parse_chain(expression_parser *parser, expression *self, const char *operators,
                              int depth);

static spw_status parse_bracket(expression_parser *parser, expression *self, int depth) {
    const char *closing = token_is(parser->next++, "(") ? ")" : "]";
    spw_status status = parse_chain(parser, self, "+ - * /", depth + 1);
    if (status)
        return status;
    if (!token_is(parser->next, closing))
        return fail(parser->syntax_error, "expected '%s' or one of + - * /", closing);
    parser->next++;
    return SPW_OK;
}

static spw_status parse_name(expression_parser *parser, expression *self, int depth) {
    const token *first = parser->next, *last = first + token_is(first, "@");
    while (last->kind == TOKEN_NAME && token_is(last + 1, ".") && last[2].kind == TOKEN_NAME)
        last += 2;
    size_t length = (size_t)(token_end(last) - first->text);
    if (last->kind != TOKEN_NAME)
        return fail(parser->syntax_error, "expected a name");
    if (length >= MOST_NAME_BYTES)
        return fail(parser->syntax_error, "a name may have at most %d bytes", MOST_NAME_BYTES - 1);
    char name[MOST_NAME_BYTES];
    copy_string(name, length + 1, first->text);
    step resolved;
    spw_status status = parser->resolve(parser->user, name, &resolved);
    if (status)
        return status;
    parser->next = last + 1;
    if (resolved.operation == LOOK_UP)
        status = token_is(parser->next, "[")
                     ? parse_bracket(parser, self, depth)
                     : fail(parser->syntax_error, "expected '[', since %s is an array", name);
    return status ? status : append(parser, self, resolved);
}

static spw_status parse_operand(expression_parser *parser, expression *self, int depth) {
    const token *first = parser->next;
    if (depth > MOST_NESTING)
        return fail(parser->syntax_error, "the expression is nested more than %d deep",
                    MOST_NESTING);
    if (token_is(first, "("))
        return parse_bracket(parser, self, depth);
    if (first->kind == TOKEN_NAME || token_is(first, "@"))
        return parse_name(parser, self, depth);
    if (token_among(first, "+ -")) {
        parser->next++;
        spw_status status = append(parser, self, (step){PUSH_NUMBER, 0});
        if (!status)
            status = parse_operand(parser, self, depth + 1);
        return status ? status
                      : append(parser, self, (step){token_is(first, "-") ? SUBTRACT : ADD, 0});
    }
    int64_t value;
    if (first->kind != TOKEN_NUMBER)
        return fail(parser->syntax_error, "expected an integer, a name or '('");
    if (!read_integer(first, &value))
        return fail(parser->syntax_error, "%.*s is not a 64-bit integer", TOKEN_TEXT(first));
    parser->next++;
    return append(parser, self, (step){PUSH_NUMBER, value});
}

/* Reads operands that these operators join. Products bind more tightly than sums. */
static spw_status parse_chain(expression_parser *parser, expression *self, const char *operators,
                              int depth) {
    spw_status status = parse_operand(parser, self, depth);
    while (!status && token_among(parser->next, operators)) {
        char symbol = parser->next++->text[0];
        operation operation = symbol == '+'   ? ADD
                              : symbol == '-' ? SUBTRACT
                              : symbol == '*' ? MULTIPLY
                                              : DIVIDE;
        status = strchr("+-", symbol) ? parse_chain(parser, self, "* /", depth)
                                      : parse_operand(parser, self, depth);
        if (!status)
            status = append(parser, self, (step){operation, 0});
    }
    return status;
}

spw_status expression_parse(expression_parser *parser, expression *result) {
    *result = (expression){0};
    return parse_chain(parser, result, "+ - * /", 0);
}

bool expression_copy(const expression *self, expression *copy) {
    for (size_t i = 0; i < self->count; i++)
        if (!APPEND(copy->steps, copy->count, copy->capacity, self->steps[i]))
            return false;
    return true;
}

bool expression_has_step(const expression *self, step wanted) {
    for (size_t i = 0; i < self->count; i++)
        if (self->steps[i].operation == wanted.operation &&
            self->steps[i].operand == wanted.operand)
            return true;
    return false;
}

void expression_free(expression *self) {
    free(self->steps);
    *self = (expression){0};
}

bool expression_looks_up(const expression *self, int64_t table) {
    for (size_t i = 0; i < self->count; i++)
        if (self->steps[i].operation == LOOK_UP &&
            (table == ANY_TABLE || self->steps[i].operand == table))
            return true;
    return false;
}

bool expressions_equal(const expression *a, const expression *b) {
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = a->steps[i].operation == b->steps[i].operation &&
                a->steps[i].operand == b->steps[i].operand;
    return equal;
}

int64_t table_entry(const table *self, int64_t index) {
    uint64_t at = index < 0 ? 0 : min_u64((uint64_t)index, self->count - 1);
    number entry = number_load(self->type, self->entries + at * type_bytes(self->type));
    return entry.kind == NUMBER_SIGNED ? entry.as_signed
                                       : (int64_t)min_u64(entry.as_unsigned, INT64_MAX);
}

bool operation_apply(operation operation, int64_t a, int64_t b, int64_t *result) {
    if (operation == ADD)
        return !__builtin_add_overflow(a, b, result);
    if (operation == SUBTRACT)
        return !__builtin_sub_overflow(a, b, result);
    if (operation == MULTIPLY)
        return !__builtin_mul_overflow(a, b, result);
    if (b == 0 || (b == -1 && a == INT64_MIN))
        return false;
    *result = a / b - (a % b != 0 && (a < 0) != (b < 0));
    return true;
}

int64_t step_value(const step *push, const expression_inputs *inputs) {
    switch (push->operation) {
    case PUSH_VALUE:
        return inputs->values ? inputs->values[push->operand] : 0;
    case PUSH_ITEM:
        return inputs->item;
    case PUSH_GROUP:
        return inputs->group;
    default:
        return push->operand;
    }
}

bool expression_evaluate(const expression *self, expression_inputs inputs, int64_t *result,
                         bool *rounded) {
    int64_t pending[MOST_PENDING_OPERANDS];
    size_t count = 0;
    for (size_t i = 0; i < self->count; i++) {
        const step *at = &self->steps[i];
        if (at->operation < ADD) {
            pending[count++] = step_value(at, &inputs);
        } else if (at->operation == LOOK_UP) {
            if (!count || !inputs.tables)
                return false;
            const table *table = &inputs.tables[at->operand];
            if (inputs.left_table && (uint64_t)pending[count - 1] >= table->count)
                *inputs.left_table = true;
            pending[count - 1] = table_entry(table, pending[count - 1]);
        } else {
            if (count < 2)
                return false;
            int64_t right = pending[--count], left = pending[count - 1];
            if (!operation_apply(at->operation, left, right, &pending[count - 1]))
                return false;
            if (rounded && at->operation == DIVIDE && left % right != 0)
                *rounded = true;
        }
    }
    if (count == 1)
        *result = pending[0];
    return count == 1;
}

typedef struct caller_names {
    spw_lookup lookup;
    void *user;
} caller_names;

static spw_status look_up(void *user, const char *name, step *resolved) {
    const caller_names *names = user;
    *resolved = (step){PUSH_NUMBER, 0};
    if (names->lookup && names->lookup(names->user, name, &resolved->operand))
        return SPW_OK;
    return fail(SPW_ERROR_ARGUMENT, "'%s' has no integer value", name);
}

spw_status spw_evaluate(const char *string, spw_lookup lookup, void *user, int64_t *value,
                        bool *rounded) {
    if (!string || !value)
        return fail(SPW_ERROR_ARGUMENT, "spw_evaluate needs an expression and room for its value");
    /* The lexer would drop the rest of the string as a comment, and Python's users write `n//2`. */
    if (strstr(string, "//") || strstr(string, "/*"))
        return fail(SPW_ERROR_ARGUMENT, "in '%s': write a single / to divide; it floors", string);
    token_list tokens;
    spw_status status = tokenize(string, &tokens);
    if (status)
        return status;
    caller_names names = {lookup, user};
    expression_parser parser = {tokens.first, look_up, &names, SPW_ERROR_ARGUMENT};
    expression parsed;
    bool had_remainder = false;
    status = expression_parse(&parser, &parsed);
    if (!status && parser.next->kind != TOKEN_END)
        status = fail(SPW_ERROR_ARGUMENT, "expected one of + - * / before '%.*s'",
                      TOKEN_TEXT(parser.next));
    if (!status && !expression_evaluate(&parsed, (expression_inputs){0}, value, &had_remainder))
        status = fail(SPW_ERROR_ARGUMENT, "it divides by zero or overflows 64 bits");
    if (!status && rounded)
        *rounded = had_remainder;
    expression_free(&parsed);
    token_list_free(&tokens);
    return status ? fail(status, "in '%.*s%s': %s", MOST_QUOTED_BYTES, string,
                         strlen(string) > MOST_QUOTED_BYTES ? "..." : "", current_message())
                  : SPW_OK;
}

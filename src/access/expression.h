/* Integer expressions: the bounds of a declaration, and numbers on the command line. */
#ifndef SPW_ACCESS_EXPRESSION_H
#define SPW_ACCESS_EXPRESSION_H

#include "access/lexer.h"

typedef enum operation {
    PUSH_NUMBER,
    PUSH_VALUE, /* its operand is an index into the inputs' values */
    PUSH_ITEM,
    PUSH_GROUP,
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    LOOK_UP /* replaces an index by that entry of the table that its operand numbers */
} operation;

typedef struct step {
    operation operation;
    int64_t operand;
} step;

enum {
    /* How many operands can wait for their operator. */
    MOST_PENDING_OPERANDS = 72,
    ANY_TABLE = -1
};

/* The steps are in postfix order. */
typedef struct expression {
    step *steps;
    size_t count, capacity;
} expression;

typedef struct expression_parser {
    const token *next; /* after a failure, the token at fault */
    /* Turns a name such as `n`, `x.size` or `@step` into a step that pushes its value. If the step
     * is LOOK_UP, the parser goes on to read an index in square brackets. */
    spw_status (*resolve)(void *user, const char *name, step *resolved);
    void *user;
    spw_status syntax_error; /* the status to fail with */
} expression_parser;

/* Reads the longest expression that starts at the parser's next token. Free the result, failed or
 * not. */
MUST_CHECK spw_status expression_parse(expression_parser *parser, expression *result);
/* Returns false if there is no memory. The copy must be empty; free it in either case. */
bool expression_copy(const expression *self, expression *copy);
void expression_free(expression *self);
bool expression_has_step(const expression *self, step wanted);
/* Whether it looks an entry up in the table with this number, which may be ANY_TABLE. */
bool expression_looks_up(const expression *self, int64_t table);
bool expressions_equal(const expression *a, const expression *b);

/* A table is an array argument from which a range takes its bounds, such as the row starts of a
 * sparse matrix. Its entries are integers, and never decrease. */
typedef struct table {
    const char *entries;
    spw_type type;
    uint64_t count; /* never 0 */
} table;

/* An index past either end gives that end's entry, just as a halo is clipped at the end of its
 * array. */
int64_t table_entry(const table *self, int64_t index);

typedef struct expression_inputs {
    const int64_t *values;
    int64_t item, group;
    const table *tables;
    bool *left_table; /* optional: set if an index lies outside its table */
} expression_inputs;

/* The value that a step pushes. Its operation must be one of those before ADD. */
int64_t step_value(const step *push, const expression_inputs *inputs);
/* Applies one of the four arithmetic operations. Division rounds down. Returns false on overflow or
 * division by zero. */
bool operation_apply(operation operation, int64_t a, int64_t b, int64_t *result);
/* Returns false as operation_apply does. Unless `rounded` is NULL, it is set if a division leaves a
 * remainder, and is otherwise left as it was. */
bool expression_evaluate(const expression *self, expression_inputs inputs, int64_t *result,
                         bool *rounded);

#endif

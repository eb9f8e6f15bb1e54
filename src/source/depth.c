/* Estimating how deeply a compiler's parser would recurse, without parsing the code. The scan
 * tracks chains of operators at each precedence, within each pair of brackets. */
#include "source/steps.h"

/* Each construct has a cost: its share of this budget, which stands for about 6.5 MiB of the usual
 * stack of 8 MiB. The shares follow the stack that Clang 15 and NVRTC 13 were measured to use. */
enum {
    BUDGET = 49152
};

typedef enum construct {
    BRACKET,
    PREFIX,
    CONTROL,
    CHOICE,
    ASSIGNMENT,
    COMPARISON,
    LOGIC,
    ARITHMETIC,
    CONSTRUCT_COUNT
} construct;

static const struct {
    const char *name;
    unsigned most_in_opencl, most_in_cuda; /* in a row */
} nesting_limits[CONSTRUCT_COUNT] = {
    [BRACKET] = {"casts, sizeof and brackets", 1024, 2048},
    [PREFIX] = {"unary operators and ->", 2048, 2048},
    [CONTROL] = {"branches, loops, blocks and labels", 4096, 4096},
    [CHOICE] = {"?: operators", 16384, 2048},
    [ASSIGNMENT] = {"assignments", 6144, 2048},
    [COMPARISON] = {"comparisons and shifts", 6144, 12288},
    [LOGIC] = {"&&, || and comma operators", 12288, 12288},
    [ARITHMETIC] = {"arithmetic and bitwise operators", 24576, 24576},
};

static const char size_words[] = "sizeof alignof _Alignof __alignof__ vec_step";

/* The levels of precedence, from the loosest binding to the tightest. */
typedef enum precedence {
    LEVEL_STATEMENT,
    LEVEL_COMMA,
    LEVEL_ASSIGNMENT,
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_BIT_OR,
    LEVEL_BIT_AND,
    LEVEL_COMPARISON,
    LEVEL_SUM,
    LEVEL_PRODUCT,
    LEVEL_OPERAND,
    LEVEL_COUNT
} precedence;

typedef struct depth_scan {
    const source *source;
    const outline *outline; /* NULL for tokens that have not been preprocessed */
    const token *at, *end;
    unsigned directive; /* tokens of any other directive are skipped */
    unsigned open_brackets;
    /* The longest chain so far, which a refusal names. */
    uint64_t longest;
    construct culprit;
    const token *culprit_at;
} depth_scan;

/* What is open within one pair of brackets. The depth of a level is the cost of its chain of
 * operators, plus that of its deepest operand. */
typedef struct bracket_state {
    uint64_t chain[LEVEL_COUNT], deepest[LEVEL_COUNT];
    uint64_t depth;       /* of the deepest statement that has ended */
    uint64_t chain_at_if; /* the statement's chain, to which an `else` returns */
    size_t commas;
    unsigned open_choices, open_dos;
    bool after_operand;
    bool declares; /* the statement is a declaration, whose commas do not nest */
} bracket_state;

static unsigned most_in_a_row(const depth_scan *self, construct kind) {
    return self->source->language == LANGUAGE_CUDA ? nesting_limits[kind].most_in_cuda
                                                   : nesting_limits[kind].most_in_opencl;
}

/* Ends the levels that bind more tightly than `kept`. */
static void close_levels(bracket_state *open, precedence kept) {
    for (precedence each = LEVEL_OPERAND; each > kept; each--) {
        open->deepest[each - 1] =
            max_u64(open->deepest[each - 1], open->chain[each] + open->deepest[each]);
        open->chain[each] = open->deepest[each] = 0;
    }
}

static void extend(depth_scan *self, bracket_state *open, precedence level, construct kind) {
    close_levels(open, level);
    open->chain[level] += BUDGET / most_in_a_row(self, kind);
    if (open->chain[level] > self->longest) {
        self->longest = open->chain[level];
        self->culprit = kind;
        self->culprit_at = self->at - 1;
    }
}

/* Whether commas were operators is known only when their statement or bracket ends. */
static void count_commas(depth_scan *self, bracket_state *open) {
    if (open->declares)
        open->commas = 0;
    for (; open->commas; open->commas--)
        extend(self, open, LEVEL_COMMA, LOGIC);
}

static void end_expression(bracket_state *open) {
    close_levels(open, LEVEL_STATEMENT);
    open->depth =
        max_u64(open->depth, open->chain[LEVEL_STATEMENT] + open->deepest[LEVEL_STATEMENT]);
    open->deepest[LEVEL_STATEMENT] = 0;
    open->after_operand = false;
    open->open_choices = 0;
    open->declares = false;
}

static void end_statement(bracket_state *open, const token *next) {
    end_expression(open);
    if (token_is(next, "else"))
        open->chain[LEVEL_STATEMENT] = open->chain_at_if;
    else if (token_is(next, "while") && open->open_dos)
        open->open_dos--;
    else
        open->chain[LEVEL_STATEMENT] = 0;
}

static bool is_cast(const depth_scan *self, const token *closing) {
    const token *last = closing - 1;
    const entity_name *named =
        self->outline && last->kind == TOKEN_NAME ? outline_find(self->outline, last) : NULL;
    return token_among(last, "* const volatile signed unsigned bool char uchar short ushort int "
                             "uint long ulong half float double") ||
           (last->length > 2 && !memcmp(token_end(last) - 2, "_t", 2)) ||
           (named && self->outline->entities[named->entity].kind == ENTITY_TYPE);
}

static uint64_t measure(depth_scan *self, bool is_list);

static void take_brackets(depth_scan *self, bracket_state *open, const token *opening) {
    bool is_brace = token_is(opening, "{");
    bool is_condition = token_among(opening - 1, "if for while switch") && !is_brace;
    bool is_call =
        token_is(opening, "(") && (open->after_operand || token_among(opening - 1, size_words));
    self->open_brackets++;
    uint64_t inner = measure(self, is_brace || is_call);
    self->open_brackets--;
    open->deepest[LEVEL_OPERAND] = max_u64(open->deepest[LEVEL_OPERAND], inner);
    extend(self, open, LEVEL_OPERAND, is_brace ? CONTROL : open->after_operand ? PREFIX : BRACKET);
    open->after_operand = is_call || !token_is(opening, "(") || !is_cast(self, self->at - 1);
    if (is_condition)
        end_expression(open);
    else if (is_brace && (self->at->kind != TOKEN_MARK || token_is(self->at, "{")))
        end_statement(open, self->at);
}

static void take_word(depth_scan *self, bracket_state *open, const token *word) {
    open->after_operand = false;
    if (token_among(word, "if for while do switch")) {
        extend(self, open, LEVEL_STATEMENT, CONTROL);
        open->open_dos += token_is(word, "do");
        if (token_is(word, "if"))
            open->chain_at_if = open->chain[LEVEL_STATEMENT];
    } else if (token_among(word, size_words) || token_is(word, "__extension__")) {
        extend(self, open, LEVEL_OPERAND, BRACKET);
    } else if (token_is(word + 1, ":") && !open->open_choices && token_among(word - 1, "; { } :")) {
        extend(self, open, LEVEL_STATEMENT, CONTROL);
    } else {
        open->after_operand = !token_among(word, "return else case");
        /* No expression has two operands in a row, so the first name is a type. */
        open->declares |= open->after_operand && !open->commas && word[1].kind == TOKEN_NAME;
    }
}

/* Passes the next token if it is this character and touches the one before. */
static bool take_joined(depth_scan *self, char character) {
    const token *next = self->at;
    bool joined = next < self->end && next->kind == TOKEN_MARK && next->text[0] == character &&
                  next->text == token_end(next - 1);
    self->at += joined;
    return joined;
}

static void take_operator(depth_scan *self, bracket_state *open, char mark) {
    bool is_doubled = strchr("+-&|<>=", mark) && take_joined(self, mark);
    if (is_doubled && (mark == '+' || mark == '-')) {
        extend(self, open, LEVEL_OPERAND, PREFIX);
        return;
    }
    bool has_equals = take_joined(self, '='), is_unary = !open->after_operand;
    open->after_operand = false;
    if (mark == '='
            ? is_doubled
            : (mark == '!' && has_equals) || (strchr("<>", mark) && !(is_doubled && has_equals)))
        extend(self, open, LEVEL_COMPARISON, COMPARISON);
    else if (mark == '=' || has_equals)
        extend(self, open, LEVEL_ASSIGNMENT, ASSIGNMENT);
    else if (is_unary || mark == '!' || mark == '~')
        extend(self, open, LEVEL_OPERAND, PREFIX);
    else if (is_doubled)
        extend(self, open, mark == '|' ? LEVEL_OR : LEVEL_AND, LOGIC);
    else
        extend(self, open,
               strchr("*/%", mark)  ? LEVEL_PRODUCT
               : strchr("+-", mark) ? LEVEL_SUM
               : mark == '&'        ? LEVEL_BIT_AND
                                    : LEVEL_BIT_OR,
               ARITHMETIC);
}

static void take_mark(depth_scan *self, bracket_state *open, const token *mark) {
    char first = mark->text[0];
    if (token_among(mark, "-> .")) {
        extend(self, open, LEVEL_OPERAND, PREFIX);
    } else if (mark->length == 1 && strchr("+-*/%&|^<>=!~", first)) {
        take_operator(self, open, first);
    } else if (strchr("([{", first)) {
        take_brackets(self, open, mark);
    } else if (first == ';') {
        count_commas(self, open);
        end_statement(open, self->at);
    } else if (token_among(mark, ", ? :")) {
        open->after_operand = false;
        if (first == ',') {
            close_levels(open, LEVEL_COMMA);
            open->commas++;
        } else if (first == '?') {
            extend(self, open, LEVEL_ASSIGNMENT, CHOICE);
            open->open_choices++;
        } else {
            close_levels(open, LEVEL_ASSIGNMENT);
            open->open_choices -= open->open_choices > 0;
        }
    }
}

/* Returns the depth of the code before the next closing bracket, and moves past that bracket. In a
 * list, commas separate arguments or initialisers, which do not nest. */
static uint64_t measure(depth_scan *self, bool is_list) {
    bracket_state open = {0};
    /* Unchecked brackets must not overflow this function's own stack. */
    if (self->open_brackets > 3 * MOST_OPEN_BRACKETS) {
        self->at = self->end;
        return BUDGET + 1;
    }
    while (self->at < self->end) {
        const token *next = self->at++;
        if (next->directive != self->directive ||
            (self->outline && outline_is_set_aside(self->outline, next)))
            continue;
        if (next->kind == TOKEN_NAME)
            take_word(self, &open, next);
        else if (next->kind != TOKEN_MARK)
            open.after_operand = true;
        else if (!strchr(")]}", next->text[0]))
            take_mark(self, &open, next);
        else if (self->open_brackets)
            break;
    }
    if (!is_list)
        count_commas(self, &open);
    end_expression(&open);
    return open.depth;
}

static spw_status check(depth_scan self) {
    self.culprit_at = self.at;
    if (measure(&self, false) <= BUDGET)
        return SPW_OK;
    return source_refuse(
        self.source, self.culprit_at,
        "this statement is nested too deeply for the device's compiler: the limit for %s "
        "is about %u in a row, and less if they are mixed with others; split it",
        nesting_limits[self.culprit].name, most_in_a_row(&self, self.culprit));
}

spw_status depth_check_code(const source *source, const outline *outline) {
    const token_list *all = source->code.first ? &source->code : &source->raw;
    return check((depth_scan){source, outline, all->first, .end = all->first + all->count});
}

spw_status depth_check_conditions(const source *source) {
    spw_status status = SPW_OK;
    for (const token *at = source->raw.first; !status && at->kind; at++)
        if (token_starts_directive(at, "if elif"))
            status = check((depth_scan){source, NULL, at + 2, token_behind_directive(at),
                                        .directive = at->directive});
    return status;
}

/* Parsing the C expression of a formula by recursive descent. Each part is written as a term at
 * once, so there is no syntax tree. */
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "access/lexer.h"
#include "base/sizes.h"
#include "ops/formula.h"

enum {
    MOST_NESTING = 200,
    MOST_EXPRESSION_BYTES = 1 << 16
};

/* ---- C's numbers and type names */

typedef struct literal {
    spw_type type;
    uint64_t integer;
    double real;
} literal;

static const char *skip_blanks(const char *at) {
    return at + strspn(at, " \t\r\n");
}

static spw_status read_real(const char *at, char **end, literal *result) {
    /* The program's own locale may write fractions with a comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return fail_no_memory();
    *result = (literal){SPW_TYPE_FLOAT64, .real = strtod_l(at, end, plain)};
    if (**end == 'f' || **end == 'F') {
        *result = (literal){SPW_TYPE_FLOAT32, .real = strtof_l(at, NULL, plain)};
        ++*end;
    }
    freelocale(plain);
    if (isinf(result->real))
        return fail(SPW_ERROR_ARGUMENT, "the number is too large for a %s; INFINITY is a name",
                    result->type == SPW_TYPE_FLOAT32 ? "float" : "double");
    return SPW_OK;
}

/* The first type that holds the value, of those that C allows for its base and suffix. */
static spw_type integer_type(uint64_t value, bool decimal, bool is_unsigned, bool is_long) {
    if (!is_long && !is_unsigned && value <= INT32_MAX)
        return SPW_TYPE_INT32;
    if (!is_long && (is_unsigned || !decimal) && value <= UINT32_MAX)
        return SPW_TYPE_UINT32;
    return !is_unsigned && value <= INT64_MAX ? SPW_TYPE_INT64 : SPW_TYPE_UINT64;
}

static spw_status read_integer(const char *at, char **end, literal *result) {
    errno = 0;
    uint64_t value = strtoull(at, end, 0);
    if (errno == ERANGE)
        return fail(SPW_ERROR_ARGUMENT, "the number does not fit 64 bits; add .0 for a double");
    bool is_unsigned = **end == 'u' || **end == 'U';
    *end += is_unsigned;
    size_t longs = min_u64(strspn(*end, "lL"), 2);
    *end += longs;
    if (!is_unsigned && (**end == 'u' || **end == 'U')) {
        is_unsigned = true;
        ++*end;
    }
    *result = (literal){integer_type(value, at[0] != '0', is_unsigned, longs), .integer = value};
    return SPW_OK;
}

static bool is_real(const char *at) {
    bool hexadecimal = at[0] == '0' && (at[1] == 'x' || at[1] == 'X');
    const char *end =
        hexadecimal ? at + 2 + strspn(at + 2, DIGITS "abcdefABCDEF") : at + strspn(at, DIGITS);
    return *end && strchr(hexadecimal ? ".pP" : ".eE", *end);
}

/* Moves the cursor past the number. */
static spw_status read_literal(const char **cursor, literal *result) {
    char *end = NULL;
    spw_status status = (is_real(*cursor) ? read_real : read_integer)(*cursor, &end, result);
    if (status)
        return status;
    if (end == *cursor || strspn(end, DIGITS ".") || identifier_length(end))
        return fail(SPW_ERROR_ARGUMENT, "this is no number; C writes 12, 0xff, 12u, 1.5 or 1.5f");
    *cursor = end;
    return SPW_OK;
}

/* Longer names come before their own prefixes. */
// clang-format off
static const struct {
    const char *words;
    spw_type type;
} type_names[] = {
    {"unsigned long long", SPW_TYPE_UINT64}, {"unsigned long", SPW_TYPE_UINT64}, {"unsigned int", SPW_TYPE_UINT32},
    {"unsigned short", SPW_TYPE_UINT16},     {"unsigned char", SPW_TYPE_UINT8},  {"unsigned", SPW_TYPE_UINT32},
    {"long long", SPW_TYPE_INT64},           {"long", SPW_TYPE_INT64},           {"int", SPW_TYPE_INT32},
    {"short", SPW_TYPE_INT16},               {"signed char", SPW_TYPE_INT8},     {"char", SPW_TYPE_INT8},
    {"ulong", SPW_TYPE_UINT64},              {"uint", SPW_TYPE_UINT32},          {"ushort", SPW_TYPE_UINT16},
    {"uchar", SPW_TYPE_UINT8},               {"int64_t", SPW_TYPE_INT64},        {"int32_t", SPW_TYPE_INT32},
    {"int16_t", SPW_TYPE_INT16},             {"int8_t", SPW_TYPE_INT8},          {"uint64_t", SPW_TYPE_UINT64},
    {"uint32_t", SPW_TYPE_UINT32},           {"uint16_t", SPW_TYPE_UINT16},      {"uint8_t", SPW_TYPE_UINT8},
    {"float", SPW_TYPE_FLOAT32},             {"double", SPW_TYPE_FLOAT64},       {"bool", SPW_TYPE_BOOL},
};
// clang-format on

/* Moves the cursor past the words, however they are spaced, if they stand there. */
static bool take_words(const char **cursor, const char *words) {
    const char *at = *cursor;
    while (*words) {
        size_t length = identifier_length(words);
        if (identifier_length(at) != length || memcmp(at, words, length) != 0)
            return false;
        at = skip_blanks(at + length);
        words = skip_blanks(words + length);
    }
    *cursor = at;
    return true;
}

/* Moves the cursor past a type's name. Returns SPW_TYPE_NONE if no such name stands there. */
static spw_type read_type_name(const char **cursor) {
    for (size_t i = 0; i < COUNT_OF(type_names); i++)
        if (take_words(cursor, type_names[i].words))
            return type_names[i].type;
    return SPW_TYPE_NONE;
}

/* ---- The grammar */

typedef struct formula_parser {
    formula *formula;
    terms *terms;
    const char *expression, *at;
    unsigned nesting;
} formula_parser;

static void blame(const formula_parser *self, const char *at) {
    point_at("expression", self->expression, at);
}

#define refuse(self, at, ...)                                                                      \
    (set_message(__VA_ARGS__), blame(self, at), (spw_status)SPW_ERROR_ARGUMENT)

static bool name_is(const char *at, const char *name) {
    return identifier_length(at) == strlen(name) && starts_with(at, name);
}

/* Keeps the first pitfall of each kind. A NULL explanation is no pitfall. */
static void add_pitfall(const formula_parser *self, const char *at, const char *explanation) {
    formula *formula = self->formula;
    for (size_t i = 0; i < formula->pitfall_count; i++)
        if (formula->pitfalls[i].explanation == explanation)
            return;
    if (explanation && formula->pitfall_count < MOST_PITFALLS)
        formula->pitfalls[formula->pitfall_count++] = (pitfall){explanation, at};
}

/* What to write for a word of Python, or NULL. */
static const char *instead_of_python(const char *at) {
    static const char *const words[][2] = {{"and", "&&"},
                                           {"or", "||"},
                                           {"not", "!(condition)"},
                                           {"if", "condition ? x : y"},
                                           {"where", "condition ? x : y"},
                                           {"True", "1"},
                                           {"False", "0"},
                                           {"np", "the function's name alone"},
                                           {"math", "the function's name alone"}};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (name_is(at, words[i][0]))
            return words[i][1];
    return NULL;
}

static spw_status refuse_python(const formula_parser *self, const char *at) {
    return refuse(self, at, "an expression is C, which has no '%.*s'; write %s",
                  (int)identifier_length(at), at, instead_of_python(at));
}

static void advance(formula_parser *self, size_t length) {
    self->at = skip_blanks(self->at + length);
}

static bool take(formula_parser *self, const char *symbol) {
    bool found = starts_with(self->at, symbol);
    if (found)
        advance(self, strlen(symbol));
    return found;
}

static spw_status refuse_unexpected(const formula_parser *self, const char *expected) {
    if (starts_with(self->at, "="))
        return refuse(self, self->at, "an expression cannot assign; == compares");
    if (starts_with(self->at, "*") && self->at > self->expression && self->at[-1] == '*')
        return refuse(self, self->at - 1, "C has no **; write pow(x, y)");
    if (starts_with(self->at, "/") && self->at > self->expression && self->at[-1] == '/')
        return refuse(self, self->at - 1, "C has no //; write floor((double)x / y)");
    if (instead_of_python(self->at))
        return refuse_python(self, self->at);
    if (starts_with(self->at, "++") || starts_with(self->at, "--"))
        return refuse(self, self->at, "an expression cannot change its operands; add or take 1");
    return refuse(self, self->at, "expected %s%s", expected,
                  *self->at ? "" : ", but the expression ends");
}

static spw_status expect(formula_parser *self, const char *symbol, const char *expected) {
    return take(self, symbol) ? SPW_OK : refuse_unexpected(self, expected);
}

static bool is_step(const char *at) {
    return starts_with(at, "++") || starts_with(at, "--");
}

static spw_status parse_choice(formula_parser *self, term *result);

/* As in OpenCL C, a device without doubles takes a double constant for a float. */
static spw_type held_as(const formula_parser *self, spw_type type) {
    spw_type held = formula_held_as(self->formula, type);
    self->formula->narrowed |= held != type;
    return held;
}

static spw_status parse_number(formula_parser *self, term *result) {
    const char *start = self->at;
    literal number;
    spw_status status = read_literal(&self->at, &number);
    if (status)
        return status == SPW_ERROR_ARGUMENT ? refuse(self, start, "%s", current_message()) : status;
    advance(self, 0);
    *result = type_is_real(number.type)
                  ? term_real(self->terms, held_as(self, number.type), number.real)
                  : term_define(self->terms, number.type, "%" PRIu64 "ul", number.integer);
    result->syntax.is_decimal = !starts_with(start, "0x") && !starts_with(start, "0X");
    result->syntax.value = type_is_real(number.type) ? number.real : (double)number.integer;
    return SPW_OK;
}

static spw_status refuse_function(const formula_parser *self, const char *name) {
    if (instead_of_python(name))
        return refuse_python(self, name);
    text known = {0};
    function_list(&known);
    set_message("there is no function '%.*s'; there are: %s", (int)identifier_length(name), name,
                text_string(&known));
    text_free(&known);
    return refuse(self, name, "%s", current_message());
}

static spw_status parse_call(formula_parser *self, const char *name, term *result) {
    spw_type forced;
    const function *called = function_find(name, identifier_length(name), &forced);
    if (!called)
        return refuse_function(self, name);
    term arguments[MOST_FUNCTION_ARGUMENTS];
    size_t arity = function_arity(called);
    for (size_t i = 0; i < arity; i++) {
        bool is_last = i + 1 == arity;
        spw_status status = parse_choice(self, &arguments[i]);
        if (!status && *self->at == (is_last ? ',' : ')'))
            return refuse(self, name, "%.*s takes %zu argument%s", (int)identifier_length(name),
                          name, arity, arity == 1 ? "" : "s");
        if (!status)
            status = is_last ? expect(self, ")", "')'") : expect(self, ",", "','");
        if (status)
            return status;
    }
    *result = term_call(self->terms, called, forced, arguments);
    return SPW_OK;
}

static input *find_input(const formula_parser *self, const char *name) {
    for (size_t i = 0; i < self->formula->input_count; i++)
        if (name_is(name, self->formula->inputs[i].name))
            return &self->formula->inputs[i];
    return NULL;
}

static bool is_index(const formula_parser *self, const char *name) {
    return (name_is(name, "i") || name_is(name, "i0")) && !find_input(self, name);
}

/* `x[i]` is another way to write `x`. */
static spw_status parse_subscript(formula_parser *self, const input *subject) {
    const char *bracket = self->at;
    if (!take(self, "["))
        return SPW_OK;
    if (!subject->is_array)
        return refuse(self, bracket, "%s is a scalar, and takes no index", subject->name);
    bool is_own = is_index(self, self->at);
    advance(self, identifier_length(self->at));
    if (is_own && take(self, "]"))
        return SPW_OK;
    return refuse(self, bracket,
                  "an expression sees only element i of %s; to reach others, write a kernel",
                  subject->name);
}

static spw_status parse_input(formula_parser *self, input *found, const char *name, term *result) {
    if (found->is_array && formula_held_as(self->formula, found->type) != found->type)
        return refuse(self, name,
                      "%s holds float64, but the device has no doubles; convert the array, or "
                      "choose another device",
                      found->name);
    found->used = true;
    *result =
        term_define(self->terms, held_as(self, found->type), "in%td%s",
                    found - self->formula->inputs, found->type == SPW_TYPE_BOOL ? " != 0" : "");
    result->syntax.is_truth = found->type == SPW_TYPE_BOOL;
    return parse_subscript(self, found);
}

static spw_status refuse_name(const formula_parser *self, const char *name) {
    if (instead_of_python(name))
        return refuse_python(self, name);
    text known = {0};
    for (size_t i = 0; i < self->formula->input_count; i++)
        text_printf(&known, "%s, ", self->formula->inputs[i].name);
    set_message("'%.*s' has no value; bind it, or use one of: %sthe index i",
                (int)identifier_length(name), name, text_string(&known));
    text_free(&known);
    return refuse(self, name, "%s", current_message());
}

static spw_status parse_constant(const formula_parser *self, const char *name, term *result) {
    static const struct {
        const char *name;
        spw_type type;
        double value;
    } constants[] = {{"M_PI", SPW_TYPE_FLOAT64, M_PI},
                     {"M_E", SPW_TYPE_FLOAT64, M_E},
                     {"INFINITY", SPW_TYPE_FLOAT32, INFINITY},
                     {"NAN", SPW_TYPE_FLOAT32, NAN}};
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (name_is(name, constants[i].name)) {
            *result = term_real(self->terms, held_as(self, constants[i].type), constants[i].value);
            return SPW_OK;
        }
    return refuse_name(self, name);
}

static spw_status parse_name(formula_parser *self, term *result) {
    const char *name = self->at;
    advance(self, identifier_length(name));
    if (take(self, "("))
        return parse_call(self, name, result);
    input *found = find_input(self, name);
    if (found)
        return parse_input(self, found, name, result);
    if (!is_index(self, name))
        return parse_constant(self, name, result);
    *result = term_define(self->terms, SPW_TYPE_INT64, "index");
    return SPW_OK;
}

static spw_status parse_unary(formula_parser *self, term *result);

static spw_status parse_cast(formula_parser *self, spw_type type, const char *start, term *result) {
    if (formula_held_as(self->formula, type) != type)
        return refuse(self, start, "the device has no doubles; cast to float, or choose another");
    spw_status status = expect(self, ")", "')' behind the type");
    if (!status)
        status = parse_unary(self, result);
    if (status)
        return status;
    *result = term_convert(self->terms, *result, type);
    result->syntax = (term_syntax){.is_truth = type == SPW_TYPE_BOOL};
    return SPW_OK;
}

static spw_status parse_bracket(formula_parser *self, term *result) {
    const char *start = self->at;
    spw_type type = find_input(self, start) ? SPW_TYPE_NONE : read_type_name(&self->at);
    if (type)
        return parse_cast(self, type, start, result);
    spw_status status = parse_choice(self, result);
    if (status)
        return status;
    result->syntax.is_bare_comparison = false;
    return expect(self, ")", "an operator or ')'");
}

static spw_status refuse_reals(const formula_parser *self, const char *at, const char *symbol) {
    return refuse(self, at, "%s needs integers; %s", symbol,
                  symbol[0] == '%' ? "write fmod(x, y)"
                  : symbol[0] == '^'
                      ? "write pow(x, y) for a power, or cast its operands, as in (int)x"
                      : "cast its operands, as in (int)x");
}

static spw_status parse_prefixed(formula_parser *self, term *result) {
    const char *symbol = self->at;
    advance(self, 1);
    spw_status status = parse_unary(self, result);
    if (status)
        return status;
    if (*symbol == '~' && type_is_real(result->type))
        return refuse_reals(self, symbol, "~");
    add_pitfall(self, symbol, pitfall_of_unary(*symbol, *result));
    term_syntax inner = result->syntax;
    *result = term_unary(self->terms, *symbol, *result);
    result->syntax = (term_syntax){.is_truth = *symbol == '!',
                                   .is_decimal = inner.is_decimal && strchr("+-", *symbol),
                                   .value = *symbol == '-' ? -inner.value : inner.value};
    return SPW_OK;
}

static spw_status parse_operand(formula_parser *self, term *result) {
    if (strspn(self->at, "+-~!") && !is_step(self->at))
        return parse_prefixed(self, result);
    if (take(self, "("))
        return parse_bracket(self, result);
    if (identifier_length(self->at))
        return parse_name(self, result);
    if (strspn(self->at, "0123456789."))
        return parse_number(self, result);
    return refuse_unexpected(self, "a name, a number or '('");
}

/* Every cycle of the grammar passes through here, so the stack is bounded. */
static spw_status nested(formula_parser *self, spw_status (*parse)(formula_parser *, term *),
                         term *result) {
    if (self->nesting == MOST_NESTING)
        return refuse(self, self->at,
                      "the expression is nested too deeply, past %d levels; split it",
                      MOST_NESTING);
    self->nesting++;
    spw_status status = parse(self, result);
    self->nesting--;
    return status;
}

static spw_status parse_unary(formula_parser *self, term *result) {
    return nested(self, parse_operand, result);
}

typedef struct infix {
    const char *symbol;
    unsigned precedence;
    bool needs_integers;
} infix;

static const infix *find_infix(const char *at) {
    static const infix all[] = {
        {"||", 1, false}, {"&&", 2, false}, {"==", 6, false}, {"!=", 6, false}, {"<=", 7, false},
        {">=", 7, false}, {"<<", 8, true},  {">>", 8, true},  {"|", 3, true},   {"^", 4, true},
        {"&", 5, true},   {"<", 7, false},  {">", 7, false},  {"+", 9, false},  {"-", 9, false},
        {"*", 10, false}, {"/", 10, false}, {"%", 10, true}};
    for (size_t i = 0; !is_step(at) && i < COUNT_OF(all); i++)
        if (starts_with(at, all[i].symbol))
            return &all[i];
    return NULL;
}

static term combine(const formula_parser *self, const char *symbol, term left, term right) {
    bool joins_bits = strchr("&|^", symbol[0]) != NULL;
    term result = term_binary(self->terms, symbol, left, right);
    result.syntax.is_bare_comparison = is_comparison(symbol);
    result.syntax.is_truth =
        is_comparison(symbol) ||
        (joins_bits && (symbol[1] || (left.syntax.is_truth && right.syntax.is_truth)));
    return result;
}

static spw_status parse_binary(formula_parser *self, unsigned least_precedence, term *result) {
    spw_status status = parse_unary(self, result);
    while (!status) {
        const char *at = self->at;
        const infix *found = find_infix(at);
        if (!found || found->precedence < least_precedence)
            break;
        advance(self, strlen(found->symbol));
        term right;
        status = parse_binary(self, found->precedence + 1, &right);
        if (status)
            return status;
        if (found->needs_integers && type_is_real(common_type(result->type, right.type)))
            return refuse_reals(self, at, found->symbol);
        add_pitfall(self, at, pitfall_of_binary(found->symbol, *result, right));
        *result = combine(self, found->symbol, *result, right);
    }
    return status;
}

static spw_status parse_choice(formula_parser *self, term *result) {
    spw_status status = parse_binary(self, 0, result);
    if (status || !take(self, "?"))
        return status;
    term if_true, if_false;
    status = nested(self, parse_choice, &if_true);
    if (!status)
        status = expect(self, ":", "':'");
    if (!status)
        status = nested(self, parse_choice, &if_false);
    if (!status)
        *result = term_choose(self->terms, *result, if_true, if_false);
    return status;
}

spw_status formula_parse(formula *self, const char *expression, spw_type type,
                         const kernel_target *target) {
    self->terms.widest_real = target->doubles ? SPW_TYPE_FLOAT64 : SPW_TYPE_FLOAT32;
    if (strlen(expression) > MOST_EXPRESSION_BYTES)
        return fail(SPW_ERROR_ARGUMENT, "the expression is longer than %s; write a kernel",
                    sized(MOST_EXPRESSION_BYTES).text);
    if (formula_held_as(self, type) != type)
        return fail(SPW_ERROR_ARGUMENT,
                    "the device has no doubles; ask for float32, or choose another device");
    formula_parser parser = {self, &self->terms, expression, skip_blanks(expression), 0};
    spw_status status = parse_choice(&parser, &self->value);
    if (!status && *parser.at)
        status = refuse_unexpected(&parser, "an operator or the end");
    if (!status && type)
        self->value = term_convert(&self->terms, self->value, type);
    return status ? status : text_status(&self->terms.statements);
}

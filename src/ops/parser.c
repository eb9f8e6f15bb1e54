/* Parsing the C expression of a formula by recursive descent. Each part is written as a term at
 * once, so there is no syntax tree. The kernel is written from those terms, so none of the user's
 * text reaches the compiler. */
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "access/lexer.h"
#include "base/sizes.h"
#include "base/types.h"
#include "ops/formula.h"

enum {
    MOST_NESTING = 200,
    MOST_DEFINITIONS = 512,
    MOST_EXPRESSION_BYTES = 1 << 16
};

/* ---- C's type names */

static const char *skip_blanks(const char *at) {
    return at + strspn(at, " \t\r\n");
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
    {"half", SPW_TYPE_FLOAT16},
};
// clang-format on

/* Moves the cursor past a type's name, however its words are spaced. Returns SPW_TYPE_NONE if no
 * such name stands there. */
static spw_type read_type_name(const char **cursor) {
    for (size_t i = 0; i < COUNT_OF(type_names); i++) {
        const char *at = *cursor, *words = type_names[i].words;
        for (size_t length; (length = identifier_length(words)) &&
                            identifier_length(at) == length && !memcmp(at, words, length);) {
            at = skip_blanks(at + length);
            words = skip_blanks(words + length);
        }
        if (!*words) {
            *cursor = at;
            return type_names[i].type;
        }
    }
    return SPW_TYPE_NONE;
}

/* ---- Pitfalls: valid C that means something else to a user who thinks in Python */

static bool is_literal_between(term value, double least, double greatest) {
    return value.syntax.is_decimal && value.syntax.value >= least && value.syntax.value <= greatest;
}

static bool is_negative_literal(term value) {
    return value.syntax.is_decimal && value.syntax.value < 0;
}

static bool never_equal(term single, term constant) {
    return single.type == SPW_TYPE_FLOAT32 && constant.syntax.is_decimal &&
           constant.type == SPW_TYPE_FLOAT64 &&
           (double)(float)constant.syntax.value != constant.syntax.value;
}

static const char *pitfall_of_comparison(const char *symbol, term left, term right) {
    if (left.syntax.is_bare_comparison || right.syntax.is_bare_comparison)
        return "C does not chain comparisons, but compares the 0 or 1 of one with the other side; "
               "write a < b && b < c, or add brackets";
    if (type_letter(common_type(left.type, right.type)) == 'u' &&
        (is_negative_literal(left) || is_negative_literal(right)))
        return "beside an unsigned value, the negative number becomes a large one; cast the other "
               "side to long";
    if (strchr("=!", symbol[0]) && (never_equal(left, right) || never_equal(right, left)))
        return "no float32 equals this double; end the number with f, as in 0.1f";
    return NULL;
}

static const char *pitfall_of_bits(char symbol, term left, term right) {
    if ((left.syntax.is_bare_comparison || right.syntax.is_bare_comparison) &&
        !(left.syntax.is_truth && right.syntax.is_truth))
        return "C compares before it applies & | and ^, so x & 1 == 0 means x & (1 == 0); add "
               "brackets";
    /* Masks are usually 1, large, or hexadecimal. */
    if (symbol == '^' && (is_literal_between(right, 2, 9) || is_literal_between(left, 2, 2) ||
                          is_literal_between(left, 10, 10)))
        return "^ is the exclusive or; write pow(x, y) for a power, or the mask in hexadecimal";
    return NULL;
}

static bool is_fraction(term left, term right) {
    if (type_is_real(common_type(left.type, right.type)) || !left.syntax.is_decimal)
        return false;
    if (!right.syntax.is_decimal)
        return left.syntax.value == 1;
    const double exact = 0x1p53;
    return is_literal_between(left, -exact, exact) && is_literal_between(right, 1, exact) &&
           (int64_t)left.syntax.value % (int64_t)right.syntax.value != 0;
}

/* A static explanation if C's meaning of the operation may surprise the user, and otherwise NULL.
 */
static const char *pitfall_of_binary(const char *symbol, term left, term right) {
    if (is_comparison(symbol))
        return pitfall_of_comparison(symbol, left, right);
    if (strchr("&|^", symbol[0]) && !symbol[1])
        return pitfall_of_bits(symbol[0], left, right);
    if (symbol[0] == '/' && is_fraction(left, right))
        return "dividing integers drops the fraction, so 1/2 is 0; write 1.0 or 1.0f for a real";
    return NULL;
}

/* ---- The grammar */

/* A name that the expression gives to a value, as in `d = x - y; d*d`. */
typedef struct named_value {
    const char *name; /* in the expression */
    term value;
} named_value;

typedef struct formula_parser {
    formula *formula;
    terms *terms;
    const char *expression, *at;
    unsigned nesting;
    named_value *definitions;
    size_t definition_count;
} formula_parser;

#define refuse(self, at, ...)                                                                      \
    (set_message(__VA_ARGS__), point_at("expression", (self)->expression, at),                     \
     (spw_status)SPW_ERROR_ARGUMENT)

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

static bool is_step(const char *at) {
    return starts_with(at, "++") || starts_with(at, "--");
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
    if (is_step(self->at))
        return refuse(self, self->at, "an expression cannot change its operands; add or take 1");
    return refuse(self, self->at, "expected %s%s", expected,
                  *self->at ? "" : ", but the expression ends");
}

static spw_status expect(formula_parser *self, const char *symbol, const char *expected) {
    return take(self, symbol) ? SPW_OK : refuse_unexpected(self, expected);
}

static spw_status parse_choice(formula_parser *self, term *result);

/* As in OpenCL C, a device without doubles takes a double constant for a float. */
static spw_type held_as(const formula_parser *self, spw_type type) {
    spw_type held = formula_held_as(self->formula, type);
    self->formula->narrowed |= held != type;
    return held;
}

static spw_status parse_real(formula_parser *self, char **end, term *result) {
    /* The program's own locale may write fractions with a comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return fail_no_memory();
    double value = strtod_l(self->at, end, plain);
    bool is_float = **end == 'f' || **end == 'F';
    if (is_float)
        value = strtof_l(self->at, NULL, plain);
    freelocale(plain);
    if (isinf(value))
        return refuse(self, self->at, "the number is too large for a %s; INFINITY is a name",
                      is_float ? "float" : "double");
    *end += is_float;
    *result = term_real(self->terms, held_as(self, is_float ? SPW_TYPE_FLOAT32 : SPW_TYPE_FLOAT64),
                        value);
    result->syntax.value = value;
    return SPW_OK;
}

static spw_status parse_integer(formula_parser *self, char **end, term *result) {
    errno = 0;
    uint64_t value = strtoull(self->at, end, 0);
    if (errno == ERANGE)
        return refuse(self, self->at, "the number does not fit 64 bits; add .0 for a double");
    bool is_unsigned = **end == 'u' || **end == 'U';
    *end += is_unsigned;
    size_t longs = min_u64(strspn(*end, "lL"), 2);
    *end += longs;
    if (!is_unsigned && (**end == 'u' || **end == 'U')) {
        is_unsigned = true;
        ++*end;
    }
    /* The first type that holds the value, of those that C allows for its base and suffix. */
    spw_type type = !is_unsigned && value <= INT64_MAX ? SPW_TYPE_INT64 : SPW_TYPE_UINT64;
    if (!longs && !is_unsigned && value <= INT32_MAX)
        type = SPW_TYPE_INT32;
    else if (!longs && (is_unsigned || *self->at == '0') && value <= UINT32_MAX)
        type = SPW_TYPE_UINT32;
    *result = term_define(self->terms, type, "%" PRIu64 "ul", value);
    result->syntax.value = (double)value;
    return SPW_OK;
}

static spw_status parse_number(formula_parser *self, term *result) {
    const char *at = self->at;
    bool hexadecimal = starts_with(at, "0x") || starts_with(at, "0X");
    const char *behind =
        hexadecimal ? at + 2 + strspn(at + 2, DIGITS "abcdefABCDEF") : at + strspn(at, DIGITS);
    bool is_real = strspn(behind, hexadecimal ? ".pP" : ".eE");
    char *end = NULL;
    spw_status status =
        is_real ? parse_real(self, &end, result) : parse_integer(self, &end, result);
    if (status)
        return status;
    if (end == at || strspn(end, DIGITS ".") || identifier_length(end))
        return refuse(self, at, "this is no number; C writes 12, 0xff, 12u, 1.5 or 1.5f");
    result->syntax.is_decimal = !hexadecimal;
    advance(self, (size_t)(end - at));
    return SPW_OK;
}

/* Refuses an unknown function or operand, and lists the known ones. */
static spw_status refuse_name(const formula_parser *self, const char *name, bool is_called) {
    if (instead_of_python(name))
        return refuse_python(self, name);
    text known = {0};
    if (is_called)
        function_list(&known);
    for (size_t i = 0; !is_called && i < self->formula->input_count; i++)
        text_printf(&known, "%s, ", self->formula->inputs[i].name);
    spw_status status =
        refuse(self, name,
               is_called ? "there is no function '%.*s'; there are: %s"
                         : "'%.*s' has no value; bind it, or use one of: %sthe index i",
               (int)identifier_length(name), name, text_string(&known));
    text_free(&known);
    return status;
}

static spw_status parse_call(formula_parser *self, const char *name, term *result) {
    spw_type forced;
    const function *called = function_find(name, identifier_length(name), &forced);
    if (!called)
        return refuse_name(self, name, true);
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

input *formula_find_input(formula *self, const char *name) {
    for (size_t i = 0; i < self->input_count; i++)
        if (name_is(name, self->inputs[i].name))
            return &self->inputs[i];
    return NULL;
}

static const named_value *find_definition(const formula_parser *self, const char *name) {
    const size_t length = identifier_length(name);
    for (size_t i = 0; i < self->definition_count; i++) {
        const named_value *each = &self->definitions[i];
        if (identifier_length(each->name) == length && !memcmp(each->name, name, length))
            return each;
    }
    return NULL;
}

static bool is_index(const formula_parser *self, const char *name) {
    return (name_is(name, "i") || name_is(name, "i0")) && !formula_find_input(self->formula, name);
}

static spw_status parse_input(formula_parser *self, input *found, const char *name, term *result) {
    if (found->is_array && formula_held_as(self->formula, found->type) != found->type)
        return refuse(self, name,
                      "%s holds float64, but the device has no doubles; convert the array, or "
                      "choose another device",
                      found->name);
    found->used = true;
    *result =
        term_define(self->terms, held_as(self, found->type), "%s(in%td)%s",
                    found->type == SPW_TYPE_FLOAT16 ? "HALF_VALUE" : "",
                    found - self->formula->inputs, found->type == SPW_TYPE_BOOL ? " != 0" : "");
    result->syntax.is_truth = found->type == SPW_TYPE_BOOL;
    /* `x[i]` is another way to write `x`. */
    const char *bracket = self->at;
    if (!take(self, "["))
        return SPW_OK;
    if (!found->is_array)
        return refuse(self, bracket, "%s is a scalar, and takes no index", found->name);
    bool is_own = is_index(self, self->at);
    advance(self, identifier_length(self->at));
    if (is_own && take(self, "]"))
        return SPW_OK;
    return refuse(self, bracket,
                  "an expression sees only element i of %s; to reach others, write a kernel",
                  found->name);
}

static spw_status parse_name(formula_parser *self, term *result) {
    static const struct {
        const char *name;
        spw_type type;
        double value;
    } constants[] = {{"M_PI", SPW_TYPE_FLOAT64, M_PI},
                     {"M_E", SPW_TYPE_FLOAT64, M_E},
                     {"INFINITY", SPW_TYPE_FLOAT32, INFINITY},
                     {"NAN", SPW_TYPE_FLOAT32, NAN}};
    const char *name = self->at;
    advance(self, identifier_length(name));
    if (take(self, "("))
        return parse_call(self, name, result);
    input *found = formula_find_input(self->formula, name);
    if (found)
        return parse_input(self, found, name, result);
    const named_value *defined = find_definition(self, name);
    if (defined) {
        *result = defined->value;
        return SPW_OK;
    }
    if (is_index(self, name)) {
        *result = term_define(self->terms, SPW_TYPE_INT64, "index");
        return SPW_OK;
    }
    for (size_t i = 0; i < COUNT_OF(constants); i++)
        if (name_is(name, constants[i].name)) {
            *result = term_real(self->terms, held_as(self, constants[i].type), constants[i].value);
            return SPW_OK;
        }
    return refuse_name(self, name, false);
}

static spw_status parse_unary(formula_parser *self, term *result);

static spw_status parse_bracket(formula_parser *self, term *result) {
    const char *start = self->at;
    bool is_value = formula_find_input(self->formula, start) || find_definition(self, start);
    spw_type cast = is_value ? SPW_TYPE_NONE : read_type_name(&self->at);
    if (formula_held_as(self->formula, cast) != cast)
        return refuse(self, start, "the device has no doubles; cast to float, or choose another");
    spw_status status = cast ? expect(self, ")", "')' behind the type") : SPW_OK;
    if (!status)
        status = cast ? parse_unary(self, result) : parse_choice(self, result);
    if (status)
        return status;
    result->syntax.is_bare_comparison = false;
    if (!cast)
        return expect(self, ")", "an operator or ')'");
    *result = term_convert(self->terms, *result, cast);
    result->syntax = (term_syntax){.is_truth = cast == SPW_TYPE_BOOL};
    return SPW_OK;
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
    if (*symbol == '~' && result->syntax.is_truth)
        add_pitfall(
            self, symbol,
            "~ flips every bit, so this is -1 or -2 and never false; ! negates a condition");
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
        bool joins_truths =
            strchr("&|^", *at) &&
            (found->symbol[1] || (result->syntax.is_truth && right.syntax.is_truth));
        *result = term_binary(self->terms, found->symbol, *result, right);
        result->syntax.is_bare_comparison = is_comparison(found->symbol);
        result->syntax.is_truth = is_comparison(found->symbol) || joins_truths;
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

/* An operand or the index before a lone = is left for the error that says that nothing assigns. */
static bool starts_definition(const formula_parser *self) {
    const char *behind = skip_blanks(self->at + identifier_length(self->at));
    return identifier_length(self->at) && behind[0] == '=' && behind[1] != '=' &&
           !formula_find_input(self->formula, self->at) && !is_index(self, self->at);
}

static spw_status parse_definition(formula_parser *self) {
    named_value added = {.name = self->at};
    if (find_definition(self, added.name))
        return refuse(self, added.name, "%.*s has a value already; choose another name",
                      (int)identifier_length(added.name), added.name);
    if (self->definition_count == MOST_DEFINITIONS)
        return refuse(self, added.name, "an expression names at most %d values; split it",
                      MOST_DEFINITIONS);
    advance(self, identifier_length(added.name));
    advance(self, strlen("="));
    spw_status status = parse_choice(self, &added.value);
    if (status)
        return status;
    added.value.syntax.is_bare_comparison = false;
    self->definitions[self->definition_count++] = added;
    return expect(self, ";", "';' and then the result");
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
    named_value definitions[MOST_DEFINITIONS];
    formula_parser parser = {self, &self->terms, expression, skip_blanks(expression),
                             .definitions = definitions};
    spw_status status = SPW_OK;
    while (!status && starts_definition(&parser))
        status = parse_definition(&parser);
    if (!status)
        status = parse_choice(&parser, &self->value);
    if (!status && *parser.at)
        status = refuse_unexpected(&parser, "an operator or the end");
    if (!status && type)
        self->value = term_convert(&self->terms, self->value, type);
    return status ? status : text_status(&self->terms.statements);
}

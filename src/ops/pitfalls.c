/* Expressions that are valid C, but mean something else to a user who thinks in Python. */
#include <string.h>

#include "base/types.h"
#include "ops/terms.h"

const char *pitfall_of_unary(char symbol, term value) {
    if (symbol == '~' && value.syntax.is_truth)
        return "~ flips every bit, so this is -1 or -2 and never false; ! negates a condition";
    return NULL;
}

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

const char *pitfall_of_binary(const char *symbol, term left, term right) {
    if (is_comparison(symbol))
        return pitfall_of_comparison(symbol, left, right);
    if (strchr("&|^", symbol[0]) && !symbol[1])
        return pitfall_of_bits(symbol[0], left, right);
    if (symbol[0] == '/' && is_fraction(left, right))
        return "dividing integers drops the fraction, so 1/2 is 0; write 1.0 or 1.0f for a real";
    return NULL;
}

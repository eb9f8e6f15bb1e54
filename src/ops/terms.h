/* C's arithmetic as generated code, with one statement for each operation and every conversion
 * spelt out. Operations that C leaves undefined get the same answer on all devices. */
#ifndef SPW_OPS_TERMS_H
#define SPW_OPS_TERMS_H

#include "source/generated.h"

/* All that the code of a map or a reduction depends on of a device. The budget is no part of it. */
typedef struct kernel_target {
    bool doubles;
    uint64_t group; /* work-items in a group */
} kernel_target;

static inline bool type_is_real(spw_type type) {
    return type == SPW_TYPE_FLOAT16 || type == SPW_TYPE_FLOAT32 || type == SPW_TYPE_FLOAT64;
}

/* The type of a variable for such a value. A float16 is held as the float that equals it. */
static inline const char *variable_spelling(spw_type type) {
    return type_spelling(type == SPW_TYPE_FLOAT16 ? SPW_TYPE_FLOAT32 : type);
}

/* How the user wrote a term. The parser fills this in, for the search for pitfalls. */
typedef struct term_syntax {
    bool is_truth;           /* a condition, whose value is 0 or 1 */
    bool is_bare_comparison; /* with no brackets round it */
    bool is_decimal;         /* a decimal number, perhaps with a sign */
    double value;            /* of that number */
} term_syntax;

/* A variable of the generated source, which is called t<number> and is set once. */
typedef struct term {
    spw_type type;
    unsigned number;
    term_syntax syntax;
} term;

/* Running out of memory shows in `statements`. */
typedef struct terms {
    text statements;
    unsigned count;
    spw_type widest_real; /* what stands for double on this device */
    /* Devices differ in their functions, in division, and in converting a number that does not fit
     * an integer. */
    bool depends_on_device;
} terms;

term term_define(terms *self, spw_type type, const char *format, ...) PRINTF_LIKE(3);
term term_real(terms *self, spw_type type, double value);
term term_convert(terms *self, term value, spw_type type);

/* Defines `stored_t` for an array of `type`, and STORED(x), which turns a variable of the type
 * `from` into that. It must not turn a real into an integer. */
void write_stored(spw_type type, spw_type from, text *out);

/* The type that C computes in for these operands. It is never narrower than an int or a float. */
spw_type common_type(spw_type a, spw_type b);

/* Whether a binary operator is one of < <= > >= == and !=. */
bool is_comparison(const char *symbol);

/* The caller has checked that the operator takes such operands. */
term term_unary(terms *self, char symbol, term value);
term term_binary(terms *self, const char *symbol, term left, term right);
term term_choose(terms *self, term condition, term if_true, term if_false);

enum {
    MOST_FUNCTION_ARGUMENTS = 3
};

typedef struct function function;

/* Returns NULL if no function has the name. As in C, a trailing f asks for the float version, and
 * `forced` is then SPW_TYPE_FLOAT32. */
const function *function_find(const char *name, size_t length, spw_type *forced);
size_t function_arity(const function *self);
void function_list(text *out);
term term_call(terms *self, const function *called, spw_type forced, const term *arguments);

#endif

/* A machine's integer operations, on linear forms.
 *
 * A register of n bits holds a form that equals its value modulo 2^n. Sums and multiples need no
 * more, however they overflow. Only an operation that reads the register as a number, such as a
 * comparison or a widening, has to find out whether the form has wrapped. */
#ifndef SPW_ANALYSIS_INTEGERS_H
#define SPW_ANALYSIS_INTEGERS_H

#include "analysis/graph.h"
#include "analysis/linear.h"

/* Where an operation takes place. No function here returns NULL unless the algebra has given up. */
typedef struct operation_site {
    algebra *algebra;
    const condition *given; /* what holds there */
    ptx_location location;
    bool is_guess; /* the result only serves a guess, so nothing is taken to wrap */
} operation_site;

/* Any value of the type. `from` is NULL, or a value that it may have been computed from. */
const linear_form *integer_unknown(const operation_site *site, unsigned bits, bool is_signed,
                                   doubt doubt, const linear_form *from);

/* The number that the low bits stand for. */
const linear_form *integer_value(const operation_site *site, const linear_form *bits_of,
                                 unsigned bits, bool is_signed);

/* The value of the alternative whose condition holds. One of them always must. */
const linear_form *integer_choice(const operation_site *site, const alternative *alternatives,
                                  size_t count, unsigned bits);

/* The result of a node from NODE_ADD to NODE_MAXIMUM. */
const linear_form *integer_operation(const operation_site *site, const node *operation,
                                     const linear_form *a, const linear_form *b);

/* reals.c: the result of NODE_REAL, or NULL if too little is known about its inputs. */
const linear_form *real_result(const operation_site *site, const node *operation,
                               const linear_form *a, const linear_form *b);

/* The result of NODE_LESS or NODE_EQUAL. */
const condition *integer_comparison(const operation_site *site, const node *comparison,
                                    const linear_form *a, const linear_form *b);

#endif

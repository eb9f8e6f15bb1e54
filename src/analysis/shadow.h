/* Projecting a system of linear constraints over the integers onto one or two of its variables, by
 * Fourier-Motzkin elimination.
 *
 * The real shadow holds every point that has a solution, and maybe more. The dark shadow, as in
 * Pugh's Omega test, holds only points that have one. Whatever does not fit the limits here makes
 * the first larger and the second empty. */
#ifndef SPW_ANALYSIS_SHADOW_H
#define SPW_ANALYSIS_SHADOW_H

#include "analysis/linear.h"

enum {
    MOST_VARIABLES = 32,
    MOST_CONSTRAINTS = 96
};

/* The sum of the constant and of each variable times its factor is zero, or at least zero. */
typedef struct constraint {
    wide constant;
    bool is_equation;
    int64_t factors[MOST_VARIABLES];
} constraint;

typedef struct constraint_system {
    bool is_dark;
    size_t variable_count, count;
    range ranges[MOST_VARIABLES];
    constraint constraints[MOST_CONSTRAINTS];
} constraint_system;

/* Sets `shadow` to constraints on only the first `kept` variables. Returns false if it is empty. */
bool shadow_cast(algebra *algebra, const constraint_system *system, size_t kept,
                 constraint_system *shadow);

#endif

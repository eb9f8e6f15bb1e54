/* Questions about the values that forms can take where a condition holds.
 *
 * The solver gathers the condition and the definitions of all atoms in sight, splits their
 * alternatives into cases, and projects each case (shadow.h). It leaves out what is unrelated to
 * the question and what exceeds its limits, which can only make an answer more cautious. */
#ifndef SPW_ANALYSIS_SOLVER_H
#define SPW_ANALYSIS_SOLVER_H

#include "analysis/linear.h"

/* Holds every value that the form can take. It may be empty. */
range solver_range(algebra *algebra, const linear_form *form, const condition *given);

/* True only if `claim` surely holds wherever `given` does. */
bool solver_proves(algebra *algebra, const condition *given, const condition *claim);

/* True only if the condition ties no atom of one form to any of the other. */
bool solver_separates(const condition *given, const linear_form *a, const linear_form *b);

/* Takes bands, of which only the groups and the edges are set. */
typedef struct band_sink {
    void (*take)(void *user, band found);
    void *user;
} band_sink;

/* Gives bands that hold every value of the form, as a function of the atom `group`. */
void solver_bands(algebra *algebra, const linear_form *form, const condition *given,
                  const atom *group, band_sink sink);

/* Writes at most `capacity` ranges of which the form surely takes every value, and counts them. */
size_t solver_sure_ranges(algebra *algebra, const linear_form *form, const condition *given,
                          range *ranges, size_t capacity);

#endif

/* What strays.c and conflicts.c share: running a launch, and searching for work-items that make a
 * condition true. */
#ifndef SPW_ANALYSIS_SEARCH_H
#define SPW_ANALYSIS_SEARCH_H

#include "analysis/examples.h"
#include "analysis/footprint.h"

/* analysis.c: runs all work-items. The interpreter must be zero but for its algebra, which may hold
 * the forms of an earlier run. Finish the interpreter afterwards. */
void interpret_launch(const analysed_launch *launch, interpreter *run);

enum {
    MOST_SEARCHED_FORMS = 13 /* the ids of two launches, and an offset */
};

/* The forms for which values are to be chosen, in that order. */
typedef struct example_search {
    algebra *algebra;
    const linear_form *forms[MOST_SEARCHED_FORMS];
    wide values[MOST_SEARCHED_FORMS];
    size_t count;
    unsigned tries;
} example_search;

/* Adds the six ids of a launch's work-item, the slowest first. */
void search_add_ids(example_search *self, const interpreter *run);
void search_add(example_search *self, const linear_form *form);
/* Whether the condition surely holds for some values of the forms, which are then in `values`. Low
 * values are preferred. */
bool search_run(example_search *self, const condition *wanted);

/* An atom that takes every value in the range. */
const linear_form *form_of_every(algebra *algebra, range values);

#endif

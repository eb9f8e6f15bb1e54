/* OpenCL's work-item functions in a tile. They must answer for the whole launch, so they need the
 * tile's place in it. OpenCL C has no variable that both a host and a helper function can reach, so
 * the place is an argument of the kernel and of every function that needs it. */
#ifndef SPW_SOURCE_WORK_ITEMS_H
#define SPW_SOURCE_WORK_ITEMS_H

#include "source/editor.h"

#define PLACE_PARAMETER "spw_place_t spw_place"

/* Appends the replacements of the work-item functions. They compile only where the place is in
 * scope, so a function that lacks the place is an error and never a wrong index. */
void work_items_define(const outline *outline, unsigned cut, text *out);

/* Finds the functions that call a replaced work-item function, directly or through others. The
 * result has a flag for each of the outline's names, and must be freed. NULL without memory. */
bool *work_items_find_callers(const outline *outline);

/* Copies the tokens up to `end`, and adds the place to each declaration and call of the `callers`.
 * The editor must not have passed `first`. */
void work_items_pass_place(editor *editor, const bool *callers, const token *first,
                           const token *end);

#endif

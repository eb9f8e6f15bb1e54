/* Whether a kernel's code means the same to another compiler as to the one that preprocessed it.
 * What the analysis finds holds only for the code that it saw. */
#ifndef SPW_SOURCE_PORTABLE_H
#define SPW_SOURCE_PORTABLE_H

#include "source/outline.h"

/* These need an outline whose dependencies have been marked. */

/* Fails, and names the place, if preprocessing has left something in the kernel's code that another
 * compiler would fill in differently. */
MUST_CHECK spw_status portable_check(const outline *outline);

/* Whether two devices surely have the same code for the kernel and for all that it needs. */
MUST_CHECK spw_status portable_compare(const outline *a, const outline *b, bool *is_same);

/* The token as the user wrote it. PoCL renames built-in functions by macros, which shows in the
 * expansions of the user's own macros. */
token portable_spelling(const token *at);

#endif

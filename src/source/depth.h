/* Refusing code that is nested so deeply that the device's compiler would overflow its stack. That
 * compiler runs in the caller's process. */
#ifndef SPW_SOURCE_DEPTH_H
#define SPW_SOURCE_DEPTH_H

#include "source/outline.h"

/* Checks the code that the compiler gets, with its macros expanded. */
MUST_CHECK spw_status depth_check_code(const outline *outline);
/* Checks the conditions of #if and #elif, which the compiler reads while it preprocesses. */
MUST_CHECK spw_status depth_check_conditions(const source *source);
/* For a source whose reading failed before it had an outline: whether what was read passes both
 * checks. It may replace the current message. */
bool depth_is_safe(const source *source);

#endif

/* Cutting one kernel out of a module, which may have thousands. */
#ifndef SPW_BINARY_EXTRACT_H
#define SPW_BINARY_EXTRACT_H

#include "base/text.h"

/* Appends a module that has only this entry, and the functions and variables that it mentions,
 * directly or not. Of the rest of the text only the brackets must be in order. Line information
 * stays, but other debugging information goes, and `was_debug` tells if the target asked for it. */
MUST_CHECK spw_status extract_kernel(const text *ptx, const char *entry, text *result,
                                     bool *was_debug);

#endif

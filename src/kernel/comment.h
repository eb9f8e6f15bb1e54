/* Finding the declaration among the comments above a kernel. */
#ifndef SPW_KERNEL_COMMENT_H
#define SPW_KERNEL_COMMENT_H

#include "kernel/signature.h"

/* The words that a clause can start with. */
extern const char clause_keywords[];

/* Appends a copy of the source from `*start` on, in which all but the declaration is blanked, so
 * that its columns are the file's. Appends nothing if the kernel has no declaration. */
MUST_CHECK spw_status comment_extract(const signature *kernel, const char **start, text *copy);

#endif

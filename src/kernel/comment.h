/* Finding the declaration among the comments above a kernel. */
#ifndef SPW_KERNEL_COMMENT_H
#define SPW_KERNEL_COMMENT_H

#include "kernel/signature.h"

/* The words that a clause can start with. */
extern const char clause_keywords[];

/* Appends a copy of the start of the kernel's file, in which all but the declaration is blanked,
 * so that its lines and columns are the file's. Appends nothing if there is no declaration. */
MUST_CHECK spw_status comment_extract(const source *source, const signature *kernel,
                                      const source_file **file, text *copy);

#endif

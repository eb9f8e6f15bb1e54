/* Finding the declaration among the comments above a kernel. */
#ifndef SPW_SOURCE_COMMENT_H
#define SPW_SOURCE_COMMENT_H

#include "source/signature.h"

typedef struct comment {
    const source_file *file;
    /* The start of that file with all but the declaration blanked, so that lines and columns are
     * the file's. Empty if there is no declaration. */
    text copy;
    /* The declaration starts with a variant of `spillway:`, such as `Spillway:`, so it may be
     * prose. */
    bool is_informal;
} comment;

/* Free the result's copy, failed or not. */
MUST_CHECK spw_status comment_extract(const source *source, const signature *kernel,
                                      comment *result);

/* Appends a cleaned copy, of the same length, of a declaration that was given apart from the
 * source. People paste comments there, so a leading `// spillway:` is blanked. */
MUST_CHECK spw_status comment_copy_access(const char *access, text *copy);

/* Finds a line near the kernel that looks like its declaration, but is not part of `taken`. The
 * place's file is NULL if there is none. */
MUST_CHECK spw_status comment_find_stray(const outline *outline, const signature *kernel,
                                         const comment *taken, source_place *stray);

#endif

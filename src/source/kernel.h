/* The source front end: from a .cl or .cu source to a kernel description whose programs are that
 * source, rewritten for tiles. */
#ifndef SPW_SOURCE_KERNEL_H
#define SPW_SOURCE_KERNEL_H

#include "source/compiler.h"

/* The `code` of such a description: the source as the compiler of one device sees it. */
typedef struct source_kernel {
    compiler compiler;
    source source;
    outline outline;
    signature signature;
    char *name, *access; /* as the caller gave them, or NULL */
    text remark;         /* a note on a comment that looks like the declaration, but is not read */
    bool differs;        /* as in a program */
    bool is_examined;    /* see source_examine */
    struct source_kernel *next; /* the same source as another device sees it */
} source_kernel;

/* `name` may be NULL if the source has one kernel. If all goes well, `notes` is told what looks
 * like a mistake. Finish the description, failed or not. */
MUST_CHECK spw_status source_describe(compiler compiler, const char *path, const char *name,
                                      const spw_kernel_options *options, const notes *notes,
                                      kernel_description *result);

/* The same for a kernel that is only to be analysed, and never run. No program is built for it, and
 * it may take images and samplers, which count as scalars without a size. */
MUST_CHECK spw_status source_examine(compiler compiler, const char *path, const char *name,
                                     const spw_kernel_options *options, kernel_description *result);

#endif

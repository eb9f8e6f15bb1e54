/* The steps that lead from a source to a description, in the order in which kernel.c takes them.
 * The outline and the signature, on which most steps work, have headers of their own. */
#ifndef SPW_SOURCE_STEPS_H
#define SPW_SOURCE_STEPS_H

#include "source/compiler.h"

/* Fills in the joined text and the code of a source that was just read. Nothing is compiled if the
 * source has no conditionals and all its macros are plain numbers. */
MUST_CHECK spw_status preprocess(const compiler *compiler, source *source);

/* Both checks refuse text that is nested so deeply that the device's compiler, which runs in the
 * caller's process, would overflow its stack. The conditions are those of #if and #elif. Without an
 * outline, which is then NULL, the code is as much as has been read of the source. */
MUST_CHECK spw_status depth_check_conditions(const source *source);
MUST_CHECK spw_status depth_check_code(const source *source, const outline *outline);

/* The declaration among the comments above a kernel. */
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

/* Marks the entities that the kernel or the text of its declaration may need. In CUDA the other
 * entities are set aside, since they may be host types, or kernels that NVRTC cannot compile. */
MUST_CHECK spw_status dependencies_mark(outline *outline, const signature *kernel,
                                        const char *declaration);
/* Adds the __constant__ variables that a CUDA kernel needs to its signature, as scalars whose types
 * are still to be resolved. Refuses variables in which the kernel could keep state. */
MUST_CHECK spw_status dependencies_add_variables(const outline *outline, signature *kernel);

/* Finds what the kernel visibly does, with all that it calls, and sets the signature's two flags.
 */
MUST_CHECK spw_status traits_find(const outline *outline, signature *kernel, kernel_traits *result);

/* Fills in each parameter's type, width and size. Built-in types need no compiling. */
MUST_CHECK spw_status parameter_types_resolve(const compiler *compiler, const outline *outline,
                                              signature *kernel);

#endif

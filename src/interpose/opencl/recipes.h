/* A recipe is all that it takes to build a program's source again: the first build's
 * working directory, its options, the source and a hash of its headers, each with a NUL behind it.
 */
#ifndef SPW_INTERPOSE_OPENCL_RECIPES_H
#define SPW_INTERPOSE_OPENCL_RECIPES_H

#include "source/compiler.h"

/* Fills the empty recipe of a build that has just ended. It stays empty without memory. */
void recipe_write(const char *source, const char *options, text *recipe);

/* NULL if the recipe is empty or damaged. */
const char *recipe_source(const text *recipe);
/* These two need a recipe that is whole. The second appends what messages call its source. */
const char *recipe_options(const text *recipe);
void recipe_path(const text *recipe, text *path);
/* Whether a path in a line of the analysis stands for the source, and not for a header. */
bool recipe_is_main_file(const char *path);

/* Describes a kernel for an engine. It fails unless the result is sure to compute what the first
 * build does. Finish the description, failed or not. */
MUST_CHECK spw_status recipe_describe(const text *recipe, const char *name, spw_context *engine,
                                      kernel_description *result);
/* The same for the analysis alone, as source_examine does it. */
MUST_CHECK spw_status recipe_examine(const text *recipe, const char *name, compiler compiler,
                                     kernel_description *result);

#endif

/* A recipe is all that it takes to build a program's source again, for tiles: the first build's
 * working directory, its options, the source and a hash of its headers, each with a NUL behind it.
 */
#ifndef SPW_INTERPOSE_SPILL_RECIPES_H
#define SPW_INTERPOSE_SPILL_RECIPES_H

#include "access/description.h"

/* Fills the empty recipe of a build that has just ended. It stays empty without memory. */
void recipe_write(const char *source, const char *options, text *recipe);

/* NULL if the recipe is empty or damaged. */
const char *recipe_source(const text *recipe);

/* Appends what messages call the source of a recipe that is whole. */
void recipe_path(const text *recipe, text *path);

/* Describes a kernel for an engine. It fails unless the result is sure to compute what the first
 * build does. Finish the description, failed or not. */
MUST_CHECK spw_status recipe_describe(const text *recipe, const char *name, spw_context *engine,
                                      kernel_description *result);

#endif

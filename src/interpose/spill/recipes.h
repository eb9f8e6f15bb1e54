/* A recipe is all that it takes to build a program's source again, for tiles: the time of the first
 * build, its working directory, its options and the source, each with a NUL behind it. */
#ifndef SPW_INTERPOSE_SPILL_RECIPES_H
#define SPW_INTERPOSE_SPILL_RECIPES_H

#include "access/description.h"

/* What messages call the program's source. */
#define RECIPE_PATH "program.cl"

/* Fills the empty recipe of a build that has just ended. It stays empty without memory. */
void recipe_write(const char *source, const char *options, text *recipe);

/* NULL if the recipe is empty or damaged. */
const char *recipe_source(const text *recipe);

/* Describes a kernel for an engine. It fails unless the result is sure to compute what the first
 * build does. Finish the description, failed or not. */
MUST_CHECK spw_status recipe_describe(const text *recipe, const char *name, spw_context *engine,
                                      kernel_description *result);

#endif

/* Joining a source's files into one text, so that kernels in headers can be read and rewritten. */
#ifndef SPW_SOURCE_INCLUDES_H
#define SPW_SOURCE_INCLUDES_H

#include "source/source.h"

/* Two pragmas mark includes in the joined text. The first stands for an `#include MACRO` that is
 * not resolved yet, and has its ordinal and operand. The second has the name of an unfamiliar
 * header that was not found, and that CUDA source does without. */
#define COMPUTED_INCLUDE "spw_computed_include"
#define MISSING_INCLUDE "spw_missing_include"

#define MOST_COMPUTED_INCLUDES 64

/* The `ordinals[i]`th `#include MACRO` of the joined text names `operands[i]`, with its quotes. */
typedef struct computed_includes {
    size_t ordinals[MOST_COMPUTED_INCLUDES];
    char *operands[MOST_COMPUTED_INCLUDES];
    size_t count;
} computed_includes;

/* Fills in the source's text, stretches, raw tokens and macros. Conditionals are not judged here:
 * a header's text stands wherever it is named. */
MUST_CHECK spw_status includes_join(source *self, const computed_includes *known);

/* NVRTC has no host headers. This appends what stands for the #include of a header that was not
 * found, or returns false if the #include must stay. */
bool cuda_header_replace(const token *name, bool quoted, text *out);
/* Appends the macros and types that nvcc provides without any include. */
void cuda_header_implicit(const source *source, text *out);

#endif

/* The texts that go to the device's compiler. */
#ifndef SPW_SOURCE_REWRITE_H
#define SPW_SOURCE_REWRITE_H

#include "source/signature.h"

/* What a CUDA kernel learns of its tile: its first block, and the launch's blocks, along the cut,
 * and in a panel the same along the second dimension. */
#define CUDA_TILE_TYPE                                                                             \
    "struct spw_tile_t { unsigned first, count, spw_second_first, spw_second_count; };\n"

/* A text for the compiler, with its options. Running out of memory shows in `code`. */
typedef struct translation {
    text code;
    compile_request request; /* without its source and variables; `include_dirs` may be NULL */
    bool has_headers;        /* files have been joined into the code */
    const char *variables[MAX_ARGUMENTS];
} translation;

/* An empty text with the options of the source. The functions below append to one. */
translation translation_for(const source *source);

/* A text that gives compile errors in the user's own terms. For OpenCL it is the main file
 * untouched, and for CUDA all the code that the outline does not set aside. */
void rewrite_for_check(const source *source, const outline *outline, translation *result);

/* The kernel as it was written, for the compiler that preprocessed it. */
void rewrite_as_written(const outline *outline, const signature *kernel, translation *result);

/* An OpenCL kernel for another compiler: only the code that the kernel needs, with the macros as
 * the device expanded them. It must have passed portable_check. */
void rewrite_for_clang(const outline *outline, const signature *kernel, translation *result);

/* The source for tiles, as device_tile describes them: every work-item function answers for the
 * whole launch, and pointers are shifted. `variant` is the grid's. */
void rewrite_for_tiles(const outline *outline, const signature *kernel, unsigned cut,
                       unsigned variant, translation *result);

/* The source with constant data: a 64-bit integer for each line of `questions`, which are constant
 * expressions that see what the kernel sees. In CUDA they may use spw_same and spw_element. */
void rewrite_for_questions(const outline *outline, const signature *kernel, const char *questions,
                           translation *result);

#endif

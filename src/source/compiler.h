/* The device's compiler, behind the cache. */
#ifndef SPW_SOURCE_COMPILER_H
#define SPW_SOURCE_COMPILER_H

#include "source/clang.h"
#include "source/rewrite.h"

typedef struct compiler {
    device *device;
    spw_report *report; /* counts the programs that are compiled or found in the cache */
} compiler;

/* Builds a program for tiles of the kernel with this name, and frees the translation's code. */
MUST_CHECK spw_status compiler_build(const compiler *self, const char *name,
                                     translation *translation, program *result);

/* Fills the empty `result` through the device's `compile_ptx` hook or, unless it is NULL, through
 * `clang`. A refusal is cached like a result, and neither is counted in the report. */
MUST_CHECK spw_status compiler_make_ptx(const compiler *self, const clang *clang,
                                        const translation *translation, kernel_ptx *result);

/* Fails with the compiler's log if the source does not compile as it was written. CUDA source is
 * checked only if its outline exists, since its host code must be left out. */
MUST_CHECK spw_status compiler_check(const compiler *self, const source *source,
                                     const outline *outline);

/* Fills the empty `data` through the device's `read_data` hook, or from the cache. */
MUST_CHECK spw_status compiler_read_data(const compiler *self, const translation *translation,
                                         text *data);
/* Caches `data`, which the caller has put together in another way, as what compiler_read_data gives
 * for this translation. */
void compiler_keep_data(const compiler *self, const translation *translation, const text *data);

/* Evaluates `count` constant expressions, one on each line of `questions`. Only the device's
 * compiler knows what a constant or a type comes to on its device. See rewrite_for_questions. */
MUST_CHECK spw_status compiler_ask(const compiler *self, const outline *outline,
                                   const signature *kernel, const text *questions, int64_t *answers,
                                   size_t count);

#endif

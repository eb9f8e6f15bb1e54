/* The device's compiler, behind the cache. */
#ifndef SPW_SOURCE_COMPILER_H
#define SPW_SOURCE_COMPILER_H

#include "source/rewrite.h"

typedef struct compiler {
    device *device;
    spw_report *report; /* counts what is compiled and what is found */
} compiler;

MUST_CHECK spw_status compiler_build(const compiler *self, const translation *translation,
                                     program *result);

/* Fails with the compiler's log if the source does not compile as it was written. CUDA source needs
 * its outline, without which nothing is checked. */
MUST_CHECK spw_status compiler_check(const compiler *self, const source *source,
                                     const outline *outline);

/* Fills the empty `data` as the device's hook of that name does. */
MUST_CHECK spw_status compiler_read_data(const compiler *self, const translation *translation,
                                         text *data);
/* Makes `data`, which the caller came by in another way, that call's answer from now on. */
void compiler_keep_data(const compiler *self, const translation *translation, const text *data);

/* Only the device's compiler knows what a constant or a type comes to there, so it is asked: see
 * rewrite_for_questions. */
MUST_CHECK spw_status compiler_ask(const compiler *self, const outline *outline,
                                   const signature *kernel, const text *questions, int64_t *answers,
                                   size_t count);

#endif

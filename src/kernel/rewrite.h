/* The texts that go to the device's compiler. */
#ifndef SPW_KERNEL_REWRITE_H
#define SPW_KERNEL_REWRITE_H

#include "kernel/traits.h"

/* Zero before use. Running out of memory shows in `code`. */
typedef struct translation {
    text code;
    size_t prelude_lines;
    const char *entry;
} translation;

/* The source as it was written, for compile errors in the user's own terms. */
void rewrite_plain(const source *source, translation *result);

/* The source for tiles, as device_tile describes them: every work-item function answers for the
 * whole launch, and pointers are shifted. `guarded` is the grid's. */
void rewrite_for_tiles(const source *source, const signature *kernel, const traits *traits,
                       unsigned cut, unsigned guarded, translation *result);

/* The source with a kernel that runs `statements`, which store into the array of 64-bit integers
 * `spw_answers`. They see what the user's kernel sees, and can compare types with
 * rewrite_same_type. */
void rewrite_for_questions(const source *source, const signature *kernel, const char *statements,
                           translation *result);
void rewrite_same_type(language language, const char *a, const char *b, text *expression);

#endif

/* What a kernel visibly does, with everything that it calls. */
#ifndef SPW_SOURCE_TRAITS_H
#define SPW_SOURCE_TRAITS_H

#include "access/description.h"
#include "source/signature.h"

typedef struct traits {
    kernel_traits described;
    bool named_elsewhere;   /* a prototype or a caller keeps its parameters from changing */
    bool asks_outside_body; /* code that cannot see its parameters may ask for blockIdx */
} traits;

/* Preprocessing leaves a macro use alone if its arguments hold an #if. Such a use may stand for
 * anything. */
bool is_unexpanded_macro(const source *source, const token *at);

MUST_CHECK spw_status traits_find(const outline *outline, const signature *kernel, traits *result);

/* Whether the kernel's body names a parameter only in statements like `name[...] = value`. */
bool is_only_assigned(const signature *kernel, size_t parameter);

#endif

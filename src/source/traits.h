/* What a kernel, with everything that it calls, visibly does. A doubt always comes out on the safe
 * side. */
#ifndef SPW_SOURCE_TRAITS_H
#define SPW_SOURCE_TRAITS_H

#include "access/description.h"
#include "source/signature.h"

typedef struct traits {
    kernel_traits described;
    bool named_elsewhere;   /* it has a prototype or a caller, so its parameters cannot change */
    bool asks_outside_body; /* code that cannot see its parameters may ask for blockIdx */
} traits;

/* Preprocessing leaves a macro alone if its arguments hold an #if, so it may stand for anything. */
bool is_unexpanded_macro(const source *source, const token *at);

MUST_CHECK spw_status traits_find(const outline *outline, const signature *kernel, traits *result);

/* Whether the kernel's body names a parameter only in statements like `name[...] = value`. */
bool is_only_assigned(const signature *kernel, size_t parameter);

#endif

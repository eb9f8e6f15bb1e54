/* What a kernel, with everything that it calls, visibly does. A doubt always comes out on the safe
 * side. */
#ifndef SPW_SOURCE_TRAITS_H
#define SPW_SOURCE_TRAITS_H

#include "source/signature.h"

typedef struct traits {
    /* The first word that makes the result depend on the group's size, or NULL. */
    const token *uses_groups;
    unsigned dimensions; /* a bit for each whose index or size it asks for */
    bool any_dimension;  /* it asks for one that cannot be told from the source */
    bool prints;
    bool swaps;             /* by compare-and-swap, through which integers may stand for anything */
    bool named_elsewhere;   /* it has a prototype or a caller, so its parameters cannot change */
    bool asks_outside_body; /* code that cannot see its parameters may ask for blockIdx */
} traits;

/* Preprocessing leaves a macro alone if its arguments hold an #if, so it may stand for anything. */
bool is_unexpanded_macro(const source *source, const token *at);

MUST_CHECK spw_status traits_find(const outline *outline, const signature *kernel, traits *result);

#endif

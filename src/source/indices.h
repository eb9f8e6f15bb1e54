/* How a kernel computes its indices from its position along the cut, as far as its text shows. */
#ifndef SPW_SOURCE_INDICES_H
#define SPW_SOURCE_INDICES_H

#include "source/signature.h"

/* Each token is the first place where this is seen, or NULL. */
typedef struct indices {
    /* An index comes from the position held in 32 bits, which fails only in a very long launch. */
    const token *narrow_position;
    /* An index is computed from the position in 32 bits: for a parameter, or for a pointer that
     * could be any of them. */
    const token *narrow_offset[MAX_ARGUMENTS], *narrow_offset_anywhere;
    /* A position advances by the size of the whole launch. */
    const token *grid_stride;
} indices;

MUST_CHECK spw_status indices_read(const outline *outline, const signature *kernel, unsigned cut,
                                   indices *result);

#endif

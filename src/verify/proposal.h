/* A declaration that is amended finding by finding, so that what is suggested has been tested. */
#ifndef SPW_VERIFY_PROPOSAL_H
#define SPW_VERIFY_PROPOSAL_H

#include "verify/checks.h"

typedef struct widening {
    uint64_t rows[2]; /* by side */
    unsigned count;
} widening;

/* It points into itself, so it must stay where it is. */
typedef struct proposal {
    call call;     /* the original's, but for the kernel */
    kernel kernel; /* shares all with the original but its clauses and their bounds */
    const declaration *original;
    widening *widenings; /* by clause */
    bool tried_wrap;
} proposal;

/* Finish it, failed or not. */
MUST_CHECK spw_status proposal_init(proposal *self, const call *call);
void proposal_finish(proposal *self);

/* Returns false if no declaration can meet the finding. */
MUST_CHECK bool proposal_amend(proposal *self, const finding *found);

/* As --access takes it. */
void proposal_spell(const proposal *self, text *out);

#endif

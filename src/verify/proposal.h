/* A declaration that is amended finding by finding, so that what is suggested has been tested. */
#ifndef SPW_VERIFY_PROPOSAL_H
#define SPW_VERIFY_PROPOSAL_H

#include "verify/checks.h"

/* It points into itself, so it must stay where it is. */
typedef struct proposal {
    call call;                 /* the original's, but for the kernel */
    kernel_description kernel; /* shares all with the original but its clauses and their bounds */
    const access_model *original;
    unsigned *widenings; /* by clause: how often its range has grown */
    bool tried_wrap;
} proposal;

/* Finish it, failed or not. */
MUST_CHECK spw_status proposal_init(proposal *self, const call *call);
void proposal_finish(proposal *self);

/* Returns false if no declaration can meet the finding. */
MUST_CHECK bool proposal_amend(proposal *self, const finding *found);

#endif

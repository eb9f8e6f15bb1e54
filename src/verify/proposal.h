/* A declaration that is amended finding by finding, so that what is suggested has been tested. */
#ifndef SPW_VERIFY_PROPOSAL_H
#define SPW_VERIFY_PROPOSAL_H

#include "verify/checks.h"

/* A proposal points into itself, so it must not be moved. */
typedef struct proposal {
    call call;                 /* the original call, but with the amended description */
    kernel_description kernel; /* shares everything with the original except the clauses */
    const access_model *original;
    unsigned *widenings; /* by clause: how often its range has grown */
    bool tried_wrap;
} proposal;

/* Finish the proposal even after a failure. */
MUST_CHECK spw_status proposal_init(proposal *self, const call *call);
void proposal_finish(proposal *self);

/* Returns false if no declaration can meet the finding. */
MUST_CHECK bool proposal_amend(proposal *self, const finding *found);

#endif

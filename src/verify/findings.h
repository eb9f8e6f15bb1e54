/* What checking a sample can find, and how a finding amends the declaration. */
#ifndef SPW_VERIFY_FINDINGS_H
#define SPW_VERIFY_FINDINGS_H

#include "verify/trial.h"

typedef enum finding_kind {
    FOUND_NOTHING,
    FOUND_STRAY,         /* an access outside the declared range */
    FOUND_OUT_OF_BOUNDS, /* an access outside the array */
    FOUND_WRAP,          /* an access to the other end of the extent */
    FOUND_WRITE_TO_READ,
    FOUND_SKIP,       /* an overwrite leaves some bytes as they were */
    FOUND_EARLY_READ, /* an overwrite reads the old values */
    FOUND_POSITION,   /* results depend on the frame */
    FOUND_EDGE,       /* the kernel has edges, although its extent is declared to wrap */
    FOUND_NO_REDUCTION
} finding_kind;

typedef struct finding {
    finding_kind kind;
    const use *use; /* NULL if the finding is about the extent */
    bool writes;
    guard_side side;
    uint64_t rows, row_elements; /* how far an access strays */
    uint64_t skipped, first_skipped;
    bool made_up;
} finding;

/* ---- checks.c */

/* Runs the checks until one has a finding. With `made_up`, featureless arrays get made-up values.
 * With `briefly`, it only looks for strays, and with only one poison. */
MUST_CHECK spw_status check_sample(sample *sample, bool made_up, bool briefly, finding *found);

enum {
    /* There is a round for each poison. */
    MOST_SCREENING_ROUNDS = POISON_MODERATE
};

/* Tells whether check_sample might have a finding. Each of the `rounds` is one trial, which varies
 * the guards, the overwritten ranges and the frame together. */
MUST_CHECK spw_status screen_sample(sample *sample, bool made_up, unsigned rounds, bool *suspect);

/* ---- proposal.c */

/* A declaration that is amended finding by finding, so that what is suggested has been tested. A
 * proposal points into itself, so it must not be moved. */
typedef struct proposal {
    call call;           /* the original call, but with the amended model */
    access_model access; /* its clauses share all with the original's except their bounds */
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

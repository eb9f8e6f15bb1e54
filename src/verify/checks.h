/* Checking one sample against its declaration, and what the checks can find. */
#ifndef SPW_VERIFY_CHECKS_H
#define SPW_VERIFY_CHECKS_H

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

/* Runs the checks until one has a finding. With `made_up`, featureless arrays get made-up values.
 * With `briefly`, it only looks for strays, and with only one poison. */
MUST_CHECK spw_status check_sample(sample *sample, bool made_up, bool briefly, finding *found);

#endif

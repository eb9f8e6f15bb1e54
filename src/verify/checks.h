/* The questions that are put to a sample. Each leaves the finding alone if all is well. */
#ifndef SPW_VERIFY_CHECKS_H
#define SPW_VERIFY_CHECKS_H

#include "verify/trial.h"

typedef enum finding_kind {
    FOUND_NOTHING,
    FOUND_STRAY,         /* an access outside the declared range */
    FOUND_OUT_OF_BOUNDS, /* an access outside the array */
    FOUND_RING,          /* an access to the other end of the extent */
    FOUND_WRITE_TO_READ,
    FOUND_SKIP,
    FOUND_EARLY_READ,
    FOUND_POSITION,
    FOUND_EDGE, /* in what was declared a ring */
    FOUND_NO_REDUCTION
} finding_kind;

typedef struct finding {
    finding_kind kind;
    const use *use; /* NULL if it is about the extent */
    bool writes;
    side side;
    uint64_t rows, row_elements; /* how far an access strays */
    uint64_t skipped, first_skipped;
    bool stirred;
} finding;

MUST_CHECK spw_status check_strays(sample *sample, const trial *baseline, poison last,
                                   finding *found);
MUST_CHECK spw_status check_overwrites(sample *sample, const trial *baseline, finding *found);
MUST_CHECK spw_status check_views(sample *sample, const trial *baseline, finding *found);
MUST_CHECK spw_status check_accumulators(sample *sample, const trial *baseline, finding *found);

#endif

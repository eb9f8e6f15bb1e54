/* One run of a sample's groups on the device, and comparing such runs. */
#ifndef SPW_VERIFY_TRIAL_H
#define SPW_VERIFY_TRIAL_H

#include "verify/contents.h"

/* What a trial did to one window. No copy is kept, since a whole array may be very large. */
typedef struct impression {
    uint64_t digest;
    uint64_t non_finite; /* with the next, what survives a change in the order of float sums */
    double magnitude;
    uint64_t kept, first_kept; /* bytes that were to be overwritten, and where in the array */
    zone strayed;              /* around all changes outside the written range */
} impression;

typedef struct trial {
    variation variation;
    impression impressions[MAX_ARGUMENTS]; /* by window */
} trial;

MUST_CHECK spw_status trial_run(sample *sample, const variation *variation, trial *result);

/* Whether results differ, as far as each window's steadiness lets them be compared. */
bool trials_differ(const sample *sample, const trial *a, const trial *b);

/* Whether they differ every time. To tell, it repeats both, and lowers the steadiness of windows
 * whose results vary by themselves. */
MUST_CHECK spw_status trials_truly_differ(sample *sample, const trial *baseline, const trial *other,
                                          bool *differ);

#endif

/* Writing findings into the journal, at once, since the driver may crash next. */
#ifndef SPW_INTERPOSE_CHECK_FINDINGS_H
#define SPW_INTERPOSE_CHECK_FINDINGS_H

#include <inttypes.h>

#include "base/text.h"
#include "interpose/check/records.h"
#include "interpose/opencl/opencl.h"

typedef struct diagnosis {
    mistake mistake;
    certainty certainty;
    const char *fix, *kernel, *argument;
    record_id other_site;
    const char *other_role;
} diagnosis;

/* About the call in progress, whose failure then needs no further report. A repeat from the same
 * site only counts. Never NULL. */
finding_record *report(const diagnosis *what, const char *format, ...) PRINTF_LIKE(2);

/* A note on what could not be checked. `kernel` may be NULL. */
void report_gap(const char *kernel, const char *reason);

/* The failure of the call in progress follows from `cause`, which is thereby shown to be real. */
void blame(finding_record *cause);

const char *code_name(cl_int code);

#endif

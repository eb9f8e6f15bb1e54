/* The policy of `spillway check`: it reports the mistakes in a program's calls, and saves launches
 * for a replay.
 *
 * calls.c wraps every OpenCL function. It checks the call's handles, and afterwards reports a
 * failure that nothing else has explained. In between, the call passes the checks of single
 * functions and then the front, which calls the policy's hooks. */
#ifndef SPW_INTERPOSE_CHECK_CHECK_H
#define SPW_INTERPOSE_CHECK_CHECK_H

#include <inttypes.h>

#include "base/opencl_errors.h"
#include "base/text.h"
#include "interpose/check/records.h"
#include "interpose/opencl/front.h"

extern const policy check_policy;
void check_install(cl_icd_dispatch *table);

/* Each puts its checks of single functions into the table. They get only sound handles. */
void check_devices(cl_icd_dispatch *table);
void check_memory(cl_icd_dispatch *table);
void check_pending(cl_icd_dispatch *table);
void check_programs(cl_icd_dispatch *table);
void check_queries(cl_icd_dispatch *table);

enum {
    MOST_PARAMETERS = 14
};

typedef struct api_call {
    struct api_call *outer; /* callbacks may call again */
    const struct api_function *entry;
    const char *name;
    uintptr_t values[MOST_PARAMETERS];
    const object *context; /* of the first object that has one; only ever compared */
    uint64_t command;      /* its number in order.h, or 0 */
    const object *queue;   /* of that command */
    record_id site;
    cl_int refusal, own_code, *code;
    bool ignores_code; /* the program passed NULL as the place for the error code */
    bool explained;
    finding_record *explanation;
} api_call;

/* Also read by a signal handler, but only on threads that have set it, so without allocating. */
extern _Thread_local api_call *current_call;

/* Needs no lock. */
record_id call_site(void);

typedef struct diagnosis {
    mistake mistake;
    certainty certainty;
    const char *fix, *kernel, *argument;
    record_id other_site;
    const char *other_role;
    unsigned line; /* in the kernel's source, or 0 */
    substring source_line;
} diagnosis;

/* Writes a finding about the call in progress, whose failure then needs no further report. A repeat
 * from the same site is only counted. Never NULL. Takes the lock itself, as does report_gap. */
finding_record *report(const diagnosis *what, const char *format, ...) PRINTF_LIKE(2);

/* Writes a note on what could not be checked. `kernel` may be NULL. */
void report_gap(const char *kernel, const char *reason);

/* The failure of the call in progress follows from `cause`, which is thereby shown to be real. */
void blame(finding_record *cause);

static inline const char *code_name(cl_int code) {
    return opencl_error_name(code, "a vendor's own error");
}

#endif

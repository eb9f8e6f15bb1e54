/* What happens around every OpenCL call: its handles are checked, what it makes is noted, and a
 * failure that no closer check has explained is reported. */
#ifndef SPW_INTERPOSE_CHECK_CALLS_H
#define SPW_INTERPOSE_CHECK_CALLS_H

#include "interpose/check/entries.h"

typedef struct call {
    struct call *outer; /* callbacks may call again */
    const entry *entry;
    uintptr_t values[MOST_PARAMETERS];
    object *context;
    position position;
    record_id site;
    cl_int refusal, own_code, *code;
    bool sees_code; /* the program asked for the error code of a call that returns a handle */
    bool explained;
    finding_record *explanation;
    void *added;
} call;

/* Also read by a signal handler, but only on threads that have set it, so without allocating. */
extern _Thread_local call *current_call;

/* Needs no lock. */
record_id call_site(void);

/* The closer checks, which get only sound handles and pass each call on to `below`. */
extern cl_icd_dispatch below;
void check_devices(cl_icd_dispatch *table);
void check_kernels(cl_icd_dispatch *table);
void check_launches(cl_icd_dispatch *table);
void check_mappings(cl_icd_dispatch *table);
void check_memory(cl_icd_dispatch *table);
void check_pending(cl_icd_dispatch *table);
void check_programs(cl_icd_dispatch *table);
void check_queries(cl_icd_dispatch *table);
void check_svm(cl_icd_dispatch *table);
void check_transfers(cl_icd_dispatch *table);

void check_install(cl_icd_dispatch *table);

#endif

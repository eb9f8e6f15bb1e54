/* What signals do to a run: the process says why it ends, and leaves all files as they were. */
#ifndef SPW_CLI_JOB_SIGNALS_H
#define SPW_CLI_JOB_SIGNALS_H

#include "cli/output/messages.h"

/* Call before any driver is loaded: drivers chain their own handlers to those they find. */
outcome signals_install(void);

/* From now on, a fault in another thread is put down to a kernel that runs on the CPU. */
outcome signals_blame_kernels(void);

/* While the report says that a declaration is being sampled, a fault on the CPU device is a
 * finding. Pass NULL before the report's context is destroyed. */
void signals_watch(const spw_report *report);

/* How far a run has come, which decides what a signal does to it. */
typedef enum run_phase {
    PHASE_COMPUTING,
    PHASE_SAVING,    /* files may have been replaced, and are put back before the process dies */
    PHASE_DELIVERED, /* the arrays are in place: only a second request to stop is heeded */
    PHASE_FINISHED   /* the old files are given up, so any end is a success */
} run_phase;

void signals_enter(run_phase next);

/* True once the user has asked to stop, unless the arrays are in place. The process then has a few
 * seconds to unwind. */
bool signals_interrupted(void);

/* While SIGTERM is deferred, it is only noted, so that the run can save a checkpoint first. A noted
 * signal takes effect when the deferring ends. */
void signals_defer_termination(bool defer);
bool signals_termination_is_deferred(void);

/* Ends the process by the signal's default action. */
_Noreturn void signals_die_by(int number);
/* Says "interrupted" and dies by the signal, which tells a calling shell to stop too. */
_Noreturn void signals_die_interrupted(void);

/* Of the ranks of an MPI job, one alone says "interrupted", and does so before any rank dies. */
void signals_keep_quiet(bool keep);
void signals_say_interrupted(void);

#endif

/* Failing together: a rank keeps its first failure, and an agreement spreads it to all ranks. */
#include "mpi/job.h"

static bool keep_failure(spw_mpi *self, spw_status status, const char *message) {
    if (status && !self->status) {
        self->status = status;
        copy_string(self->message, sizeof self->message, message);
    }
    return !status;
}

bool job_check(spw_mpi *self, spw_status status) {
    return keep_failure(self, status, spw_error_message());
}

bool job_check_own(spw_mpi *self, spw_status status) {
    return keep_failure(self, status, current_message());
}

/* The Python package does not use this library. */
const char *job_setting(setting which) {
    spw_caller caller = spw_set_caller(SPW_CALLER_C);
    spw_set_caller(caller);
    set_current_caller(caller == SPW_CALLER_COMMAND ? caller : SPW_CALLER_C);
    return setting_name(which);
}

bool job_lacks_memory(spw_mpi *self) {
    return job_check_own(self, fail(SPW_ERROR_HOST_MEMORY, "out of host memory; lower %s",
                                    job_setting(SETTING_HOST_MEMORY)));
}

bool spw_mpi_should_stop(spw_mpi *self) {
    if (!self || self->ended)
        return self != NULL;
    int waiting = 0;
    if (!self->alarmed)
        MPI_Iprobe(MPI_ANY_SOURCE, TAG_ALARM, self->all, &waiting, MPI_STATUS_IGNORE);
    self->alarmed |= waiting != 0;
    return self->alarmed;
}

bool job_goes_on(spw_mpi *self) {
    const spw_mpi_options *options = &self->options;
    if (spw_mpi_should_stop(self) || (options->interrupted && options->interrupted(options->user)))
        return keep_failure(self, SPW_ERROR_CANCELLED, "stopped at the caller's request");
    return !self->status;
}

/* Gives every rank the failure of the first rank that is a cause. The alarms are received first,
 * since MPI cannot end while a message is under way. */
static void end_with_cause(spw_mpi *self) {
    int cause = 0;
    for (int rank = self->info.ranks; rank--;) {
        if (!self->votes[rank].is_cause)
            continue;
        MPI_Recv(NULL, 0, MPI_BYTE, rank, TAG_ALARM, self->all, MPI_STATUS_IGNORE);
        cause = rank;
    }
    /* With MPICH's header, GCC warns about MPI_Waitall unless it is given an array of statuses. */
    for (int rank = 0; self->votes[self->info.rank].is_cause && rank < self->info.ranks; rank++)
        MPI_Wait(&self->alarms[rank], MPI_STATUS_IGNORE);
    MPI_Bcast(self->message, MESSAGE_BYTES, MPI_CHAR, cause, self->all);
    self->status = (spw_status)self->votes[cause].status;
    self->info.failed_rank = cause;
    self->ended = true;
}

bool ranks_agree(spw_mpi *self, uint64_t digest, size_t *depth) {
    if (self->ended)
        return false;
    bool is_cause = !job_goes_on(self) && !(self->alarmed && self->status == SPW_ERROR_CANCELLED);
    vote own = {digest, depth ? *depth : 0, (int32_t)self->status, is_cause};
    /* Other ranks may be deep in a pass, and without an alarm would stop only at its end. */
    for (int rank = 0; is_cause && rank < self->info.ranks; rank++)
        MPI_Isend(NULL, 0, MPI_BYTE, rank, TAG_ALARM, self->all, &self->alarms[rank]);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, self->votes, sizeof own, MPI_BYTE, self->all);
    for (int rank = 0; rank < self->info.ranks; rank++)
        if (self->votes[rank].status) {
            end_with_cause(self);
            return false;
        }
    for (int rank = 0; rank < self->info.ranks; rank++) {
        if (self->votes[rank].digest != self->votes[0].digest) {
            self->info.failed_rank = rank;
            self->ended = true;
            set_message("ranks 0 and %d do not make the same launches; give all ranks the same "
                        "command and files, and on devices of different models a %s",
                        rank, job_setting(SETTING_LOCAL));
            return job_check_own(self, SPW_ERROR_ARGUMENT);
        }
        if (depth)
            *depth = min_u64(*depth, self->votes[rank].depth);
    }
    return true;
}

bool job_finish(spw_mpi *self) {
    if (!self->status)
        job_check(self, spw_finish(self->context));
    return ranks_agree(self, STAGE_SETTLE, NULL);
}

spw_status spw_mpi_agree(spw_mpi *self, spw_status status, const char *message) {
    if (!self)
        return SPW_ERROR_ARGUMENT;
    keep_failure(self, status, message ? message : "a rank failed");
    ranks_agree(self, STAGE_CALLER, NULL);
    return self->status;
}

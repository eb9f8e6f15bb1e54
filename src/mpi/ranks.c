/* Failing together. MPI's calls here and elsewhere do not return when they fail. */
#include <stdarg.h>
#include <stdio.h>

#include "mpi/job.h"

bool job_fail(spw_mpi *self, spw_status status, const char *format, ...) {
    if (self->status)
        return false;
    self->status = status;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(self->message, sizeof self->message, format, arguments);
    va_end(arguments);
    return false;
}

bool job_check(spw_mpi *self, spw_status status) {
    return !status || job_fail(self, status, "%s", spw_error_message());
}

const char *job_wording(const char *for_c, const char *for_command) {
    spw_caller caller = spw_set_caller(SPW_CALLER_C);
    spw_set_caller(caller);
    return caller == SPW_CALLER_COMMAND ? for_command : for_c;
}

bool job_lacks_memory(spw_mpi *self) {
    return job_fail(self, SPW_ERROR_HOST_MEMORY, "out of host memory; lower %s",
                    job_wording("spw_options.host_memory", "--host-memory"));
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
        return job_fail(self, SPW_ERROR_CANCELLED, "stopped at the caller's request");
    return !self->status;
}

/* The others may be deep in a pass, and would otherwise learn of it only at its end. */
static void raise_alarms(spw_mpi *self) {
    for (int rank = 0; rank < self->info.ranks; rank++)
        MPI_Isend(NULL, 0, MPI_BYTE, rank, TAG_ALARM, self->all, &self->alarms[rank]);
}

/* MPI cannot end while a message is under way. */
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

static bool has_failure(const spw_mpi *self) {
    for (int rank = 0; rank < self->info.ranks; rank++)
        if (self->votes[rank].status)
            return true;
    return false;
}

static bool end_in_dissent(spw_mpi *self, int rank) {
    self->info.failed_rank = rank;
    self->ended = true;
    return job_fail(self, SPW_ERROR_ARGUMENT,
                    "ranks 0 and %d do not make the same launches; give all ranks the same command "
                    "and files, and on devices of different models a %s",
                    rank, job_wording("spw_launch_options.local", "--local"));
}

bool ranks_agree(spw_mpi *self, uint64_t digest, size_t *depth) {
    if (self->ended)
        return false;
    bool is_cause = !job_goes_on(self) && !(self->alarmed && self->status == SPW_ERROR_CANCELLED);
    vote own = {digest, depth ? *depth : 0, (int32_t)self->status, is_cause};
    if (is_cause)
        raise_alarms(self);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, self->votes, sizeof own, MPI_BYTE, self->all);
    if (has_failure(self)) {
        end_with_cause(self);
        return false;
    }
    for (int rank = 0; rank < self->info.ranks; rank++) {
        if (self->votes[rank].digest != self->votes[0].digest)
            return end_in_dissent(self, rank);
        if (depth && self->votes[rank].depth < *depth)
            *depth = self->votes[rank].depth;
    }
    return true;
}

spw_status spw_mpi_agree(spw_mpi *self, spw_status status, const char *message) {
    if (!self)
        return SPW_ERROR_ARGUMENT;
    if (status)
        job_fail(self, status, "%s", message ? message : "a rank failed");
    ranks_agree(self, STAGE_CALLER, NULL);
    return self->status;
}

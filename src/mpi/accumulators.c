/* Arrays that kernels only combine into. Each rank has its own until somebody needs the result.
 *
 * MPI only carries the bytes, because its operators cannot be trusted: MPICH 4.0 compares unsigned
 * integers as signed, Open MPI 4.1 saturates sums of 8 and 16 bits, and the standard says nothing
 * of NaN or of the sign of zero. */
#include "mpi/job.h"

bool accumulator_can_combine(spw_type type) {
    return combiner_make(type, SPW_REDUCTION_SUM).element_bytes != 0;
}

static void clear_sum(spw_mpi *job, const slab *self) {
    int64_t total = self->use.layer_bytes;
    combiner_clear_sum(&self->combiner, job->outgoing, (size_t)least(total, CHUNK_BYTES));
    for (int64_t at = 0; !job->status && at < total; at += CHUNK_BYTES)
        job_check(job, spw_array_write(self->array, (uint64_t)at,
                                       (uint64_t)least(total - at, CHUNK_BYTES), job->outgoing));
}

static void note_starts(spw_mpi *job, slab *self) {
    int64_t total = self->use.layer_bytes;
    for (int64_t at = 0; !job->status && at < total; at += CHUNK_BYTES) {
        size_t bytes = (size_t)least(total - at, CHUNK_BYTES);
        if (job_check(job, spw_array_read(self->array, (uint64_t)at, bytes, job->outgoing)) &&
            !combiner_note_starts(&self->combiner, (size_t)total, job->outgoing, (size_t)at, bytes))
            job_lacks_memory(job);
    }
}

/* The first rank keeps a sum's starting value. That of an extreme may count any number of times. */
void accumulator_begin(spw_mpi *job, slab *self) {
    self->accumulating = true;
    self->combiner = combiner_make(self->use.type, self->use.reduction);
    if (self->use.reduction == SPW_REDUCTION_SUM && job->info.rank != 0)
        clear_sum(job, self);
    if (combiner_needs_starts(&self->combiner))
        note_starts(job, self);
}

/* A binomial tree in the order of the ranks, so that every MPI rounds a sum of reals alike. */
static void combine_chunk(spw_mpi *job, const slab *self, size_t first, int bytes) {
    int rank = job->info.rank;
    for (int64_t distance = 1; distance < job->info.ranks; distance *= 2) {
        if (rank & distance) {
            MPI_Send(job->outgoing, bytes, MPI_BYTE, rank - (int)distance, TAG_BYTES, job->all);
            break;
        }
        if (rank + distance >= job->info.ranks)
            continue;
        MPI_Recv(job->incoming, bytes, MPI_BYTE, rank + (int)distance, TAG_BYTES, job->all,
                 MPI_STATUS_IGNORE);
        if (!job->status)
            combiner_apply(&self->combiner, job->outgoing, job->incoming, first, (size_t)bytes);
    }
    MPI_Bcast(job->outgoing, bytes, MPI_BYTE, 0, job->all);
    job->figures.bytes_sent += (uint64_t)bytes;
    job->figures.bytes_received += (uint64_t)bytes;
}

void accumulator_combine(spw_mpi *job, slab *self) {
    int64_t total = self->use.layer_bytes;
    for (int64_t at = 0; at < total; at += CHUNK_BYTES) {
        uint64_t bytes = (uint64_t)least(total - at, CHUNK_BYTES);
        if (!job->status)
            job_check(job, spw_array_read(self->array, (uint64_t)at, bytes, job->outgoing));
        combine_chunk(job, self, (size_t)at, (int)bytes);
        if (!job->status)
            job_check(job, spw_array_write(self->array, (uint64_t)at, bytes, job->outgoing));
    }
    self->accumulating = false;
    combiner_finish(&self->combiner);
}

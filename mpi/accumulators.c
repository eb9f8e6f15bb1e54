/* Arrays that kernels only combine into. Each rank has its own until somebody needs the result. */
#include <math.h>
#include <string.h>

#include "job.h"

typedef struct number_type {
    MPI_Datatype exact;
    MPI_Datatype summed; /* unsigned, since signed overflow is undefined on the host */
    int64_t bytes;
} number_type;

static number_type number_type_of(spw_type type) {
    switch (type) {
    case SPW_TYPE_INT8:
    case SPW_TYPE_UINT8:
        return (number_type){type == SPW_TYPE_INT8 ? MPI_INT8_T : MPI_UINT8_T, MPI_UINT8_T, 1};
    case SPW_TYPE_INT16:
    case SPW_TYPE_UINT16:
        return (number_type){type == SPW_TYPE_INT16 ? MPI_INT16_T : MPI_UINT16_T, MPI_UINT16_T, 2};
    case SPW_TYPE_INT32:
    case SPW_TYPE_UINT32:
        return (number_type){type == SPW_TYPE_INT32 ? MPI_INT32_T : MPI_UINT32_T, MPI_UINT32_T, 4};
    case SPW_TYPE_INT64:
    case SPW_TYPE_UINT64:
        return (number_type){type == SPW_TYPE_INT64 ? MPI_INT64_T : MPI_UINT64_T, MPI_UINT64_T, 8};
    case SPW_TYPE_FLOAT32:
        return (number_type){MPI_FLOAT, MPI_FLOAT, 4};
    case SPW_TYPE_FLOAT64:
        return (number_type){MPI_DOUBLE, MPI_DOUBLE, 8};
    default:
        return (number_type){MPI_DATATYPE_NULL, MPI_DATATYPE_NULL, 0};
    }
}

bool accumulator_can_combine(spw_type type) {
    return number_type_of(type).bytes != 0;
}

/* Adding 0.0 would turn a sum of -0.0 into 0.0. */
static void fill_with_nothing(spw_type type, char *chunk, int64_t bytes) {
    static const float single = -0.0F;
    static const double twice = -0.0;
    static const uint64_t integer = 0;
    const void *nothing = type == SPW_TYPE_FLOAT32   ? (const void *)&single
                          : type == SPW_TYPE_FLOAT64 ? (const void *)&twice
                                                     : &integer;
    int64_t each = number_type_of(type).bytes;
    for (int64_t at = 0; at < bytes; at += each)
        memcpy(chunk + at, nothing, (size_t)each);
}

/* The first rank keeps a sum's starting value. That of an extreme may count any number of times. */
void accumulator_begin(spw_mpi *job, slab *self) {
    self->accumulating = true;
    if (job->info.rank == 0 || self->use.reduction != SPW_REDUCTION_SUM)
        return;
    int64_t total = self->use.layer_bytes;
    fill_with_nothing(self->use.type, job->outgoing, least(total, CHUNK_BYTES));
    for (int64_t at = 0; !job->status && at < total; at += CHUNK_BYTES)
        job_check(job, spw_array_write(self->array, (uint64_t)at,
                                       (uint64_t)least(total - at, CHUNK_BYTES), job->outgoing));
}

static double real_at(MPI_Datatype type, const void *values, int index) {
    return type == MPI_FLOAT ? (double)((const float *)values)[index]
                             : ((const double *)values)[index];
}

static void keep_extremes(bool least, const void *others, void *kept, int count,
                          MPI_Datatype type) {
    size_t each = type == MPI_FLOAT ? sizeof(float) : sizeof(double);
    for (int i = 0; i < count; i++) {
        double other = real_at(type, others, i), own = real_at(type, kept, i);
        if (isnan(own) || (least ? other < own : other > own))
            memcpy((char *)kept + (size_t)i * each, (const char *)others + (size_t)i * each, each);
    }
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature
static void keep_least(void *others, void *kept, int *count, MPI_Datatype *type) {
    keep_extremes(true, others, kept, *count, *type);
}

// NOLINTNEXTLINE(readability-non-const-parameter): likewise
static void keep_greatest(void *others, void *kept, int *count, MPI_Datatype *type) {
    keep_extremes(false, others, kept, *count, *type);
}

/* Not MPI_Allreduce, which may round differently on each rank. */
static void combine_chunk(spw_mpi *job, const spw_use *use, int bytes) {
    number_type type = number_type_of(use->type);
    MPI_Op extreme = use->reduction == SPW_REDUCTION_MIN ? MPI_MIN : MPI_MAX;
    bool sums = use->reduction == SPW_REDUCTION_SUM;
    /* MPI's own may prefer a NaN, such as a starting value that a rank never replaced. */
    bool own_operation = !sums && (use->type == SPW_TYPE_FLOAT32 || use->type == SPW_TYPE_FLOAT64);
    if (own_operation)
        MPI_Op_create(use->reduction == SPW_REDUCTION_MIN ? keep_least : keep_greatest, true,
                      &extreme);
    MPI_Reduce(job->outgoing, job->incoming, (int)(bytes / greatest(type.bytes, 1)),
               sums ? type.summed : type.exact, sums ? MPI_SUM : extreme, 0, job->all);
    if (own_operation)
        MPI_Op_free(&extreme);
    MPI_Bcast(job->incoming, bytes, MPI_BYTE, 0, job->all);
    job->figures.bytes_sent += (uint64_t)bytes;
    job->figures.bytes_received += (uint64_t)bytes;
}

void accumulator_combine(spw_mpi *job, slab *self) {
    int64_t total = self->use.layer_bytes;
    self->accumulating = false;
    for (int64_t at = 0; at < total; at += CHUNK_BYTES) {
        uint64_t bytes = (uint64_t)least(total - at, CHUNK_BYTES);
        if (!job->status)
            job_check(job, spw_array_read(self->array, (uint64_t)at, bytes, job->outgoing));
        combine_chunk(job, &self->use, (int)bytes);
        if (!job->status)
            job_check(job, spw_array_write(self->array, (uint64_t)at, bytes, job->incoming));
    }
}

/* Arrays that kernels only combine into. Each rank has its own until somebody needs the result.
 *
 * MPI only carries the bytes, because its operators cannot be trusted: MPICH 4.0 compares unsigned
 * integers as signed, Open MPI 4.1 saturates sums of 8 and 16 bits, and the standard says nothing
 * of NaN or of the sign of zero. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"

typedef struct number_type {
    size_t bytes; /* zero for a type that cannot be combined */
    bool is_signed, is_real;
} number_type;

static number_type number_type_of(spw_type type) {
    switch (type) {
    case SPW_TYPE_INT8:
    case SPW_TYPE_UINT8:
        return (number_type){1, .is_signed = type == SPW_TYPE_INT8};
    case SPW_TYPE_INT16:
    case SPW_TYPE_UINT16:
        return (number_type){2, .is_signed = type == SPW_TYPE_INT16};
    case SPW_TYPE_INT32:
    case SPW_TYPE_UINT32:
        return (number_type){4, .is_signed = type == SPW_TYPE_INT32};
    case SPW_TYPE_INT64:
    case SPW_TYPE_UINT64:
        return (number_type){8, .is_signed = type == SPW_TYPE_INT64};
    case SPW_TYPE_FLOAT32:
        return (number_type){4, .is_real = true};
    case SPW_TYPE_FLOAT64:
        return (number_type){8, .is_real = true};
    default:
        return (number_type){0};
    }
}

bool accumulator_can_combine(spw_type type) {
    return number_type_of(type).bytes != 0;
}

/* An integer's low bytes come first. */
typedef union number {
    uint64_t integer;
    float float32;
    double float64;
} number;

static number load(number_type type, const char *from) {
    number value = {0};
    memcpy(&value, from, type.bytes);
    return value;
}

static double as_real(number_type type, number value) {
    return type.bytes == sizeof(float) ? (double)value.float32 : value.float64;
}

/* The identity of a sum of reals is -0.0, since adding 0.0 would turn a sum of -0.0 into 0.0. */
static void clear_sum(spw_mpi *job, const slab *self, number_type type) {
    int64_t total = self->use.layer_bytes;
    number identity = {type.is_real ? UINT64_C(1) << (8 * type.bytes - 1) : 0};
    for (size_t at = 0; at < (size_t)least(total, CHUNK_BYTES); at += type.bytes)
        memcpy(job->outgoing + at, &identity, type.bytes);
    for (int64_t at = 0; !job->status && at < total; at += CHUNK_BYTES)
        job_check(job, spw_array_write(self->array, (uint64_t)at,
                                       (uint64_t)least(total - at, CHUNK_BYTES), job->outgoing));
}

static void note_nan_starts(spw_mpi *job, slab *self, number_type type) {
    size_t total = (size_t)self->use.layer_bytes;
    self->nan_starts = calloc(total / type.bytes / 8 + 1, 1);
    if (!self->nan_starts)
        job_lacks_memory(job);
    for (size_t first = 0; self->nan_starts && first < total; first += CHUNK_BYTES) {
        size_t bytes = (size_t)least((int64_t)(total - first), CHUNK_BYTES);
        if (job->status ||
            !job_check(job, spw_array_read(self->array, first, bytes, job->outgoing)))
            return;
        for (size_t at = 0, i = first / type.bytes; at < bytes; at += type.bytes, i++)
            if (isnan(as_real(type, load(type, job->outgoing + at))))
                self->nan_starts[i / 8] |= (uint8_t)(1 << i % 8);
    }
}

/* The first rank keeps a sum's starting value. That of an extreme may count any number of times. */
void accumulator_begin(spw_mpi *job, slab *self) {
    number_type type = number_type_of(self->use.type);
    bool sums = self->use.reduction == SPW_REDUCTION_SUM;
    self->accumulating = true;
    if (sums && job->info.rank != 0)
        clear_sum(job, self, type);
    else if (!sums && type.is_real)
        note_nan_starts(job, self, type);
}

/* Integers wrap, as on the device. */
static number add(number_type type, number a, number b) {
    if (!type.is_real)
        return (number){.integer = a.integer + b.integer};
    return type.bytes == sizeof(float) ? (number){.float32 = a.float32 + b.float32}
                                       : (number){.float64 = a.float64 + b.float64};
}

static bool is_less(number_type type, number a, number b) {
    if (type.is_real) {
        double x = as_real(type, a), y = as_real(type, b);
        return x < y || (x == y && signbit(x) && !signbit(y));
    }
    uint64_t sign = type.is_signed ? UINT64_C(1) << (8 * type.bytes - 1) : 0;
    return (a.integer ^ sign) < (b.integer ^ sign);
}

/* The rule is that of several devices, which src/runtime/team/accumulators.c explains. */
static number extreme(const slab *self, number_type type, size_t index, number kept, number other) {
    if (type.is_real) {
        bool kept_is_nan = isnan(as_real(type, kept)), other_is_nan = isnan(as_real(type, other));
        bool nan_wins = !(self->nan_starts[index / 8] >> index % 8 & 1);
        if (kept_is_nan != other_is_nan)
            return kept_is_nan == nan_wins ? kept : other;
    }
    bool is_minimum = self->use.reduction == SPW_REDUCTION_MIN;
    return (is_minimum ? is_less(type, other, kept) : is_less(type, kept, other)) ? other : kept;
}

/* Combines the incoming chunk into the outgoing chunk, which holds the array from byte `first`. */
static void combine_incoming(spw_mpi *job, const slab *self, size_t first, size_t bytes) {
    number_type type = number_type_of(self->use.type);
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): tasks.c refuses the types without a size
    for (size_t at = 0, i = first / type.bytes; at < bytes; at += type.bytes, i++) {
        number kept = load(type, job->outgoing + at), other = load(type, job->incoming + at);
        kept = self->use.reduction == SPW_REDUCTION_SUM ? add(type, kept, other)
                                                        : extreme(self, type, i, kept, other);
        memcpy(job->outgoing + at, &kept, type.bytes);
    }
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
            combine_incoming(job, self, first, (size_t)bytes);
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
    accumulator_end(self);
}

void accumulator_end(slab *self) {
    self->accumulating = false;
    free(self->nan_starts);
    self->nan_starts = NULL;
}

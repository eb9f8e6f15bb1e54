/* Spillway on several machines: the ranks of an MPI job share each launch of a context.
 *
 *     spw_mpi_create(NULL, &job);
 *     spw_context_create(&options, &context);
 *     spw_mpi_attach(job, context);
 *     ...                                        // load, bind and launch as in one process
 *     spw_mpi_save(job, &output, 1);
 *     spw_mpi_agree(job, status, message);       // on every path, failed or not
 *     spw_mpi_detach(job);
 *     spw_context_destroy(context);
 *     spw_mpi_destroy(job);
 *
 * Every rank makes the same calls in the same order, on one thread. Launching, spw_finish and any
 * use of a written array by the host may wait for the other ranks, and the last gives every rank
 * the whole array. After a failure on any rank, all of these fail on every rank. A failure of MPI
 * itself ends the job, since no rank could be told. */
#ifndef SPILLWAY_MPI_H
#define SPILLWAY_MPI_H

#include <spillway.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct spw_mpi spw_mpi;

typedef struct spw_mpi_options {
    size_t size;
    const void *communicator; /* points to an MPI_Comm. Default: MPI_COMM_WORLD */
    void *user;
    /* Asked often. Returning true fails the job with SPW_ERROR_CANCELLED. */
    bool (*interrupted)(void *user);
} spw_mpi_options;

typedef struct spw_mpi_info {
    int rank, ranks;
    int failed_rank;     /* that the job's failure came from, or -1 */
    const char *message; /* of that failure, the same on every rank */
} spw_mpi_info;

/* One rank's totals. */
typedef struct spw_mpi_figures {
    char device[24];
    uint64_t exchanges;       /* passes, before each of which halos may travel */
    uint64_t peak_slab_bytes; /* of its slices with their halos; whole arrays do not count */
    uint64_t bytes_sent, bytes_received, bytes_saved;
    uint64_t peak_device_bytes, bytes_to_device, bytes_from_device;
} spw_mpi_figures;

/* Starts MPI unless the caller has, and then destroying the job ends it. This fails only for wrong
 * options or for lack of memory, and has no message. Under the launcher of another MPI, the job is
 * created as failed: spw_mpi_agree and spw_mpi_attach then say so. */
spw_status spw_mpi_create(const spw_mpi_options *options, spw_mpi **job);
void spw_mpi_destroy(spw_mpi *job);

/* Lives as long as the job and stays current. */
const spw_mpi_info *spw_mpi_description(const spw_mpi *job);

/* This rank's `device` for spw_options, by its rank on its machine: its turn among the words of a
 * list, or among the GPUs if `choice` is NULL, "gpu" or "all". `backend` is "opencl", "cuda", or
 * NULL for either. The result lives as long as both arguments. */
const char *spw_mpi_device(spw_mpi *job, const char *choice, const char *backend);

/* Shares the launches of one context from here on. Detaching drops those that have not run and all
 * results that the host has not used. It must come before the context is destroyed. */
spw_status spw_mpi_attach(spw_mpi *job, spw_context *context);
void spw_mpi_detach(spw_mpi *job);

/* As spw_arrays_save, but each rank writes its own part. All must see one file system. */
spw_status spw_mpi_save(spw_mpi *job, const spw_output *outputs, size_t count);

/* Waits for all ranks, and fails on all if one has failed. A rank that fails outside this library
 * must call it, wherever the others are; it is what keeps them from waiting for ever. */
spw_status spw_mpi_agree(spw_mpi *job, spw_status status, const char *message);

/* For the context's progress callback: whether another rank has failed. It does not wait. */
bool spw_mpi_should_stop(spw_mpi *job);

/* Waits for all ranks, and gives the figures of each in order. They live as long as the job. */
spw_status spw_mpi_report(spw_mpi *job, const spw_mpi_figures **figures);

#ifdef __cplusplus
}
#endif

#endif

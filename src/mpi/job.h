/* The MPI library's own objects. The library takes a context's launches as its delegate, and uses
 * only the public calls and `base`.
 *
 * Every rank queues each launch as a task. For a pass, the ranks agree on some tasks, exchange the
 * halos that those read, and each records its own groups on its slices of the arrays.
 *
 * No rank may wait for a rank that has failed. So every stretch of communication begins with
 * ranks_agree, which is also where a failed rank goes. A failure within a stretch is only noted:
 * the rank goes on to the stretch's end, and the next agreement stops all ranks. MPI's own calls do
 * not return when they fail. */
#ifndef SPW_MPI_JOB_H
#define SPW_MPI_JOB_H

#include <mpi.h>

#include "base/combine.h"
#include "base/pass_limits.h"
#include "base/settings.h"
#include "base/spans.h"
#include "mpi/spillway_mpi.h"

enum {
    /* Far below the 2^31 that MPI can count, and enough to fill any network. */
    CHUNK_BYTES = 4 << 20,
    MOST_QUEUED = 2 * MOST_DEPTH,
    /* The owner of bytes that no launch has written. Every rank finds them in the array itself. */
    NOBODY = -1
};

enum {
    TAG_BYTES,
    TAG_ALARM
};

/* Digests for agreements outside a pass, so that ranks that have parted ways are noticed. */
enum {
    STAGE_CALLER,
    STAGE_SETTLE,
    STAGE_UNITE,
    STAGE_SAVE,
    STAGE_REPORT
};

/* Some bytes of each layer of an array. They lie in `array`, which spw_array_slice has made, or
 * which is the whole array itself. */
typedef struct array_slice {
    spw_array *array;
    spw_span bytes;
} array_slice;

/* Bytes of each layer, and the rank that owns them, which means that it has their latest values. */
typedef struct owned_span {
    spw_span bytes;
    int rank;
} owned_span;

/* What this rank knows of an array, and the slice of it that the rank holds. */
typedef struct rank_array {
    struct rank_array *next;
    spw_array *array;
    spw_use use; /* as the latest pass had it, without the name */
    array_slice slice;
    owned_span *owners; /* sorted, without overlaps, and the same on every rank */
    size_t owner_count, owner_capacity;
    bool accumulating; /* `array` holds only this rank's private copy of an accumulator */
    combiner combiner;
    size_t users, writers; /* among the queued launches */
    /* The rest describes the pass that is being planned. */
    struct rank_array *next_in_pass;
    const spw_use *first_use;
    spw_span needed, room; /* the bytes that the pass reads, and those that the slice must cover */
} rank_array;

/* A launch that no rank has recorded yet. */
typedef struct task {
    spw_call *call;
    const spw_call_info *info;
    rank_array **arrays; /* by use */
    spw_array **slices;  /* likewise */
    int64_t *borders;    /* the first group of each rank, and the end */
    spw_span groups;     /* that this rank runs: its own, and those that it recomputes */
} task;

/* What a rank brings to an agreement. */
typedef struct vote {
    uint64_t digest, depth;
    int32_t status;
    int32_t is_cause; /* the rank failed by itself, and did not just stop for another's sake */
} vote;

struct spw_mpi {
    spw_mpi_options options;
    spw_mpi_info info;
    MPI_Comm all;
    int rank_on_machine;
    bool started_mpi;
    char device[64];
    /* This rank's failure until `ended`, and then the job's. */
    spw_status status;
    char message[MESSAGE_BYTES];
    bool alarmed, ended;
    spw_context *context;
    bool busy; /* the library's callbacks then come from our own calls */
    rank_array *arrays;
    task queue[MOST_QUEUED];
    size_t queued;
    spw_mpi_figures figures;
    char *outgoing, *incoming; /* a chunk each */
    /* By rank. */
    vote *votes;
    MPI_Request *alarms;
    spw_span *wanted;
    spw_mpi_figures *reports;
};

/* Where the rank's even share of `total` things begins. The first ranks take what is left over. */
static inline int64_t share_start(const spw_mpi *job, int64_t total, int rank) {
    return total / job->info.ranks * rank + min_i64(rank, total % job->info.ranks);
}

/* ---- agreement.c */

/* These keep the job's first failure, and return whether `status` is SPW_OK. The first takes the
 * message of a public call. The second takes that of `fail` or `base`, which are linked in here. */
bool job_check(spw_mpi *self, spw_status status);
bool job_check_own(spw_mpi *self, spw_status status);
bool job_lacks_memory(spw_mpi *self);
/* The caller's name for a setting. */
const char *job_setting(setting which);
/* False once this rank has failed, is interrupted, or has heard of another rank's failure. */
bool job_goes_on(spw_mpi *self);

/* False on all ranks if any rank has failed or their digests differ. `depth`, if given, becomes the
 * least of all ranks' depths. */
bool ranks_agree(spw_mpi *self, uint64_t digest, size_t *depth);
/* Runs what this rank has recorded, and agrees. */
bool job_finish(spw_mpi *self);

/* ---- rank_arrays.c */

rank_array *rank_array_find(const spw_mpi *job, const spw_array *array);
/* Finds or makes the rank array. Returns NULL without memory. */
rank_array *rank_array_for(spw_mpi *job, spw_array *array);
void rank_array_forget(spw_mpi *job, rank_array *self);

/* Records a new owner. Returns false, and changes nothing, if memory runs out. */
bool rank_array_assign(rank_array *self, owned_span taken);
/* The owner of the first of `bytes`, and how many of the bytes go with that one. */
owned_span rank_array_owner(const rank_array *self, spw_span bytes);

void rank_array_drop_slice(spw_mpi *job, rank_array *self);
/* Gives the rank array a slice with just these bytes, and keeps what this rank owns. */
void rank_array_resize(spw_mpi *job, rank_array *self, spw_span bytes);
/* Makes this rank's `array` a private copy of the accumulator that `use` describes. */
void rank_array_start_accumulating(spw_mpi *job, rank_array *self);
/* Brings the `wanted` bytes from their owners' slices into `to`. All ranks must call it. */
void rank_array_exchange(spw_mpi *job, const rank_array *local, spw_span wanted, array_slice to);
/* Gives the array itself its latest values on every rank. All ranks must call it. */
void rank_array_gather(spw_mpi *job, rank_array *self);

/* ---- passes.c */

/* Takes the call over. */
void task_enqueue(spw_mpi *job, spw_call *call);
/* Drops the oldest tasks. */
void tasks_retire(spw_mpi *job, size_t count);
/* Records passes until at most `left` launches are queued. All ranks must call it. */
void passes_run(spw_mpi *job, size_t left);

#endif

/* The objects behind a job, and what each file does with them.
 *
 * No rank may wait for one that has failed. So every stretch of communication begins with
 * ranks_agree, which is also where a failed rank goes, and a failure within a stretch is only
 * noted: the rank goes on to the stretch's end, and the next agreement stops all. */
#ifndef SPW_MPI_JOB_H
#define SPW_MPI_JOB_H

#include <mpi.h>

#include "base/combine.h"
#include "base/status.h"
#include "mpi/owners.h"
#include "mpi/spillway_mpi.h"

enum {
    /* Far below the 2^31 that MPI can count, and enough to fill any network. */
    CHUNK_BYTES = 4 << 20,
    /* As many launches as the library takes in one pass. */
    MOST_DEPTH = 512,
    MOST_QUEUED = 2 * MOST_DEPTH
};

enum {
    TAG_BYTES,
    TAG_ALARM
};

/* Digests for agreements outside a pass, so that ranks that have parted ways are noticed. */
enum {
    STAGE_CALLER,
    STAGE_SETTLE,
    STAGE_SAVE,
    STAGE_REPORT
};

/* Some bytes of each layer of an array, in `array`: a slice of it, or itself. */
typedef struct window {
    spw_array *array;
    spw_span bytes;
} window;

/* This rank's part of an array. */
typedef struct slab {
    struct slab *next;
    spw_array *array;
    spw_use use; /* as the latest pass had it, without the name */
    window slice;
    owners owners;
    bool accumulating;     /* each rank has its own share of the result in `array` */
    combiner combiner;     /* of those shares */
    size_t users, writers; /* among the queued launches */
    /* Of the pass that is being planned. */
    struct slab *next_in_pass;
    const spw_use *first_use;
    spw_span needed, room;
} slab;

/* A launch that no rank has recorded yet. */
typedef struct task {
    spw_call *call;
    const spw_call_info *info;
    slab **slabs;       /* by use */
    spw_array **slices; /* likewise */
    int64_t *seams;     /* the first group of each rank, and the end */
    spw_span groups;    /* that this rank runs: its own, and those that it recomputes */
} task;

/* What a rank brings to an agreement. */
typedef struct vote {
    uint64_t digest, depth;
    int32_t status;
    int32_t is_cause; /* it did not just stop for another's sake */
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
    slab *slabs;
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

/* ---- job.c */

/* Runs what this rank has recorded, and agrees. */
bool job_finish(spw_mpi *self);

/* ---- launcher.c */

/* Fails the job if its launcher started several processes that MPI has not joined. */
void launcher_check(spw_mpi *self);

/* ---- ranks.c */

/* Both keep the first failure, and return false for any. The second takes a library call's. */
__attribute__((format(printf, 3, 4))) bool job_fail(spw_mpi *self, spw_status status,
                                                    const char *format, ...);
bool job_check(spw_mpi *self, spw_status status);
bool job_lacks_memory(spw_mpi *self);
/* The caller's name for a setting. The Python package does not use this library. */
const char *job_wording(const char *for_c, const char *for_command);
/* False once this rank has failed, is interrupted, or has heard of another's failure. */
bool job_goes_on(spw_mpi *self);

/* False on all ranks if one has failed or their digests differ. `depth`, if given, becomes the
 * least of all ranks'. */
bool ranks_agree(spw_mpi *self, uint64_t digest, size_t *depth);

/* ---- slabs.c */

slab *slab_find(const spw_mpi *job, const spw_array *array);
/* NULL after a failure. */
slab *slab_for(spw_mpi *job, spw_array *array);
void slab_forget(spw_mpi *job, slab *self);
void slab_drop_slice(spw_mpi *job, slab *self);
/* Gives it a slice with just these bytes, and keeps what this rank owns. */
void slab_move(spw_mpi *job, slab *self, spw_span bytes);
/* Makes the array itself current on every rank. It communicates. */
void slab_gather(spw_mpi *job, slab *self);

static inline bool slab_is_spread(const slab *self) {
    return self->accumulating || self->owners.count;
}

/* ---- exchange.c */

/* Copies what this rank owns of `from` to `to`. */
void exchange_keep_own(spw_mpi *job, const slab *slab, window from, window to);
/* Brings the `wanted` bytes that ranks own from their slices into `to`. It communicates. */
void exchange(spw_mpi *job, const slab *slab, spw_span wanted, window to);

/* ---- accumulators.c */

bool accumulator_can_combine(spw_type type);
void accumulator_begin(spw_mpi *job, slab *self);
/* It communicates. */
void accumulator_combine(spw_mpi *job, slab *self);

/* ---- tasks.c */

/* Takes the call over. */
void task_enqueue(spw_mpi *job, spw_call *call);
void tasks_retire(spw_mpi *job, size_t count);
spw_reach task_reach(const task *self, size_t use, spw_span groups);
/* The bytes of a written use that the rank owns afterwards. */
spw_span task_claim(const task *self, size_t use, int rank);

static inline spw_span task_own_groups(const task *self, int rank) {
    return (spw_span){self->seams[rank], self->seams[rank + 1]};
}

/* ---- trapezoid.c */

/* How many of the first `most` launches this rank would run on one exchange. At least 1. */
size_t trapezoid_depth(spw_mpi *job, size_t most);
/* Sets these launches' `groups`, and their slabs' `needed` and `room`. */
void trapezoid_plan(spw_mpi *job, size_t depth);

/* ---- passes.c */

/* Records passes until at most so many launches are queued. It communicates. */
void passes_run(spw_mpi *job, size_t left);

#endif

/* A job is the kernels of one run, and the bindings that feed their parameters. */
#ifndef SPW_CLI_JOB_JOB_H
#define SPW_CLI_JOB_JOB_H

#include <limits.h>

#include "cli/job/request.h"

/* One kernel of the sequence that makes a step. */
typedef struct job_kernel {
    spw_kernel *handle;
    const spw_signature *signature;
} job_kernel;

/* A NAME=VALUE of the command line, or a parameter that the command line leaves out. */
typedef struct job_binding {
    const char *name;  /* as written: NAME or KERNEL.NAME */
    const char *value; /* NULL for an array that the command line leaves unbound */
    /* The first parameter that the binding feeds, which gives a new array its type. */
    const job_kernel *kernel;
    const spw_parameter *parameter;
    struct job_binding *holder; /* of the array: this binding, or what @NAME names */
    spw_array *created;         /* the array that this binding brought; the context owns it */
    spw_array *held;            /* the array that this binding holds after the swaps so far */
    bool restored;              /* `created` has the values of a checkpoint */
    bool is_sent;          /* `created` is in the job's `saving`, and needed for nothing else */
    bool resolving;        /* set while the value is computed, to find circular references */
    spw_parameter operand; /* stands in for the parameter in `map` and `reduce` */
} job_binding;

/* The source, which has no name here, or a header by its name without a folder. */
typedef struct job_source {
    char name[NAME_MAX + 1];
    uint64_t hash;
} job_source;

typedef struct job {
    const request *request;
    spw_context *context;
    job_kernel *kernels;
    size_t kernel_count;
    job_binding *bindings;
    size_t binding_count;
    uint64_t step;
    uint64_t first_step;        /* that this process runs; 0 unless it resumes */
    uint64_t snapshot_launches; /* recorded so far, beside those of the kernels */
    spw_snapshot *saving;       /* the outputs that go to their files as kernels run; or NULL */
    struct checkpointer *checkpoint; /* NULL without --checkpoint, and in a plan */
    job_source *sources;             /* listed only with --checkpoint */
    size_t source_count, source_capacity;
    bool lacks_sources; /* memory ran out while they were listed */
} job;

/* Compiles the kernels and matches the bindings with their parameters; no array is loaded yet.
 * Free the job after a failure too. */
outcome job_init(job *self, const request *request, spw_context *context);
void job_free(job *self);

/* How the kernel of this name is loaded. The name may be NULL, as for value_for_kernel. */
spw_kernel_options job_kernel_options(const request *asked, const char *name);

/* Returns the binding that NAME or KERNEL.NAME means to the kernel `scope`, which may be NULL.
 * Returns NULL if there is no such binding. */
job_binding *job_find(const job *self, const job_kernel *scope, const char *name);

/* As job_find, but fails unless the binding is an array. `subject` is the word that asks for it. */
outcome job_find_array(const job *self, const job_kernel *scope, const char *name,
                       const char *subject, job_binding **found);

const spw_parameter *kernel_parameter(const job_kernel *self, const char *name);

/* Creates the snapshot if `*snapshot` is NULL. A copy that this records is counted apart from the
 * launches of the job's own kernels. */
outcome job_add_to_snapshot(job *self, const spw_output *file, spw_snapshot **snapshot);

/* The launches of the job's own kernels that have been recorded. */
uint64_t job_launches(const job *self);

/* Whether the arrays go through the device tile by tile, or else are likely to. */
bool job_streams(const job *self);

/* The name without its KERNEL. prefix. */
const char *parameter_name(const char *name);

#endif

/* The kernels of a run, and which binding feeds each of their parameters. */
#ifndef SPW_CLI_JOB_JOB_H
#define SPW_CLI_JOB_JOB_H

#include "cli/job/request.h"

/* One kernel of the sequence that makes a step. */
typedef struct stage {
    spw_kernel *kernel;
    const spw_signature *signature;
} stage;

typedef struct binding {
    const char *name;  /* as written: NAME or KERNEL.NAME */
    const char *value; /* NULL for an array that the command line leaves unbound */
    /* The first parameter that it feeds, which gives a new array its type. */
    const stage *stage;
    const spw_parameter *parameter;
    struct binding *holder; /* of its array: itself, unless it is an alias */
    spw_array *created;     /* the array that it brought into the run, which the context owns */
    spw_array *held;        /* the array that it holds after the swaps so far */
    bool resolving;         /* met again while this is set, it depends on itself */
} binding;

typedef struct job {
    const request *request;
    spw_context *context;
    stage *stages;
    size_t stage_count;
    binding *bindings;
    size_t binding_count;
    uint64_t step;
} job;

/* Compiles the kernels and matches the bindings with their parameters; no array is loaded yet.
 * Free the job after a failure too. */
outcome job_init(job *self, const request *request, spw_context *context);
void job_free(job *self);

/* What NAME or KERNEL.NAME means to `scope`, which may be NULL; or NULL if it means nothing. */
binding *job_find(const job *self, const stage *scope, const char *name);

/* The binding that holds the array called `name`. `subject` is the word that asks for it. */
outcome job_find_holder(const job *self, const char *name, const char *subject, binding **holder);

const spw_parameter *stage_parameter(const stage *self, const char *name);

/* The name without its KERNEL. prefix. */
const char *parameter_name(const char *name);

#endif

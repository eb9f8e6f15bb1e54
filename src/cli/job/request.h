/* The command line of `run`, `infer`, `map` or `reduce`, taken apart. Nothing here knows kernels
 * yet. */
#ifndef SPW_CLI_JOB_REQUEST_H
#define SPW_CLI_JOB_REQUEST_H

#include "cli/output/messages.h"

/* The two halves of NAME=VALUE, KERNEL:VALUE or A,B. A plain value has NULL as its name. */
typedef struct pair {
    const char *name;
    const char *value;
} pair;

typedef struct pair_list {
    pair *items;
    size_t count;
} pair_list;

/* The items end with NULL. */
typedef struct word_list {
    const char **items;
    size_t count;
} word_list;

outcome word_list_add(word_list *list, const char *added);

/* The command that the line is for. */
typedef enum form {
    FORM_RUN,
    FORM_MAP,
    FORM_REDUCE,
    FORM_INFER
} form;

/* What `map` and `reduce` call their output. No binding can have this name. */
#define RESULT_NAME "(result)"

/* Stands for the step in expressions, and in the names of snapshots. */
#define STEP_WORD "@step"

/* The strings point into the command line. */
typedef struct request {
    form form;
    const char *source; /* a file, or the expression of `map` and `reduce` */
    const char *reduction_name, *result, *type, *count, *lanes, *axis;
    bool keepdims;
    spw_reduction reduction;
    bool json;
    word_list kernels; /* empty: the source's only kernel */
    pair_list bindings, outputs, swaps;
    pair_list snapshots; /* with --every, the -o whose names hold @step; not among `outputs` */
    pair_list access, global, local, shared; /* named by the kernel that they are for */
    word_list defines, include_dirs;
    const char *compiler_flags, *device, *steps, *report, *trace;
    const char *every, *checkpoint, *checkpoint_every;
    uint64_t memory, host_memory;
    bool pad, allow_narrow_indices, verify, trust, cast, mpi, resume, quiet, help;
} request;

/* Cuts the words apart in place. Free the request after a failure too. */
outcome request_parse(form form, char **words, request *self);
void request_free(request *self);

outcome request_print_help(form form);

/* Returns the value for this kernel, or else the value for all kernels, or else NULL. If the
 * kernel's name is not known yet, pass NULL, which matches any name. */
const char *value_for_kernel(const pair_list *values, const char *kernel);

#endif

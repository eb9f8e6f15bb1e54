/* The command line of `run`, `map` or `reduce`, taken apart. Nothing here knows kernels yet. */
#ifndef SPW_CLI_JOB_REQUEST_H
#define SPW_CLI_JOB_REQUEST_H

#include "cli/output/messages.h"

/* NAME=VALUE, KERNEL:VALUE, A,B or a plain value, whose name is then NULL. */
typedef struct pair {
    const char *name;
    const char *value;
} pair;

typedef struct pair_list {
    pair *items;
    size_t count;
} pair_list;

/* Ends with NULL. */
typedef struct word_list {
    const char **items;
    size_t count;
} word_list;

/* The command that the line is for. */
typedef enum form {
    FORM_RUN,
    FORM_MAP,
    FORM_REDUCE
} form;

/* What `map` and `reduce` call their output. No binding can have this name. */
#define RESULT_NAME "(result)"

/* Its strings point into the command line. */
typedef struct request {
    form form;
    const char *source; /* a file, or the expression of `map` and `reduce` */
    const char *reduction, *result, *type, *count, *lanes;
    bool json;
    word_list kernels; /* empty: the source's only kernel */
    pair_list bindings, outputs, swaps;
    pair_list access, global, local, shared; /* named by the kernel that they are for */
    word_list defines, include_dirs;
    const char *compiler_flags, *device, *steps, *report, *trace;
    uint64_t memory, host_memory;
    bool pad, allow_narrow_indices, verify, cast, mpi, quiet, help;
} request;

/* Cuts the words apart in place. Free the request after a failure too. */
outcome request_parse(char **words, request *self);
void request_free(request *self);

outcome request_print_help(void);

/* For `map` and `reduce`, which check by themselves that nothing is missing. */
outcome request_parse_as(form form, char **words, request *self);
outcome request_print_options(form form, const char *introduction);
outcome request_add_output(request *self, pair output);

/* The value that names this kernel, else the one for all kernels, else NULL. A kernel whose name is
 * not known yet, NULL, answers to any name. */
const char *value_for_kernel(const pair_list *values, const char *kernel);

#endif

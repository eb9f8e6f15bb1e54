/* The command line of `spillway run`, taken apart. Nothing here knows the kernels yet. */
#ifndef SPILLWAY_CLI_REQUEST_H
#define SPILLWAY_CLI_REQUEST_H

#include "messages.h"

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

/* Its strings point into the command line. */
typedef struct request {
    const char *source;
    word_list kernels; /* empty: the source's only kernel */
    pair_list bindings, outputs, swaps;
    pair_list access, global, local, shared; /* named by the kernel that they are for */
    word_list defines, include_dirs;
    const char *compiler_flags, *device, *steps, *report, *trace;
    uint64_t memory, host_memory;
    bool pad, allow_narrow_indices, verify, cast, quiet, help;
} request;

/* Cuts the words apart in place. Free the request after a failure too. */
outcome request_parse(char **words, request *self);
void request_free(request *self);

outcome request_print_help(void);

/* The value that names this kernel, else the one for all kernels, else NULL. A kernel whose name is
 * not known yet, NULL, answers to any name. */
const char *value_for_kernel(const pair_list *values, const char *kernel);

#endif

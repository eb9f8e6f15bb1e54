/* The declaration: which part of each array a work-item touches. */
#ifndef SPW_KERNEL_DECLARATION_H
#define SPW_KERNEL_DECLARATION_H

#include "kernel/expression.h"
#include "kernel/signature.h"

typedef enum access_mode {
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_OVERWRITE,
    ACCESS_SUM,
    ACCESS_MINIMUM,
    ACCESS_MAXIMUM
} access_mode;

static inline bool access_accumulates(access_mode mode) {
    return mode >= ACCESS_SUM;
}

enum {
    MOST_INNER_BRACKETS = 7
};

typedef struct clause {
    access_mode mode;
    size_t parameter;
    bool whole;
    /* Unless whole: the first and last row, and the brackets whose product is a row's length. */
    expression low, high;
    expression inner[MOST_INNER_BRACKETS];
    size_t inner_count;
    char *text; /* for messages, such as "in[i1-1 ... i1+1][w]" */
} clause;

/* A name that is no parameter, and so must be an integer constant of the source. */
typedef struct macro {
    char *name;
    failure if_unknown; /* points at its first use */
} macro;

/* In its expressions, value i is parameter i, and the macros follow the parameters. */
typedef struct declaration {
    clause *clauses; /* at least one for each array parameter */
    size_t count, capacity;
    bool has_index, uses_group_index;
    bool has_extent;
    unsigned dimension; /* of its indices; 0 without any */
    macro *macros;
    size_t macro_count, macro_capacity;
} declaration;

/* Reads `access` or, if that is NULL, the comment above the kernel, whose parameters' types must be
 * known. Finish the result, failed or not. */
MUST_CHECK spw_status declaration_read(const source *source, const signature *kernel,
                                       const char *access, declaration *result);
void declaration_finish(declaration *self);

#endif

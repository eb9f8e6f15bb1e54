/* The declaration: which part of each array a work-item touches. */
#ifndef SPW_ACCESS_DECLARATION_H
#define SPW_ACCESS_DECLARATION_H

#include "access/expression.h"
#include "source/signature.h"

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
    MOST_PLAIN_BRACKETS = 7
};

typedef struct clause {
    access_mode mode;
    size_t parameter;
    bool whole;
    bool implied; /* the declaration does not mention the parameter */
    /* Unless whole: the first and last row, and the other brackets. The `outer_count` before the
     * cut one count the array's layers, and the rest a row's elements. */
    expression low, high;
    expression plain[MOST_PLAIN_BRACKETS];
    size_t plain_count, outer_count;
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
    bool has_extent, wraps;
    size_t extent;      /* the parameter */
    unsigned dimension; /* of its indices; 0 without any */
    macro *macros;
    size_t macro_count, macro_capacity;
} declaration;

/* Reads `access` or, if that is NULL, the comment above the kernel, whose parameters' types must be
 * known. Finish the result, failed or not. */
MUST_CHECK spw_status declaration_read(const source *source, const signature *kernel,
                                       const char *access, declaration *result);
void declaration_finish(declaration *self);

/* Whether a bound looks entries up in this parameter's array. */
bool declaration_looks_up(const declaration *self, size_t parameter);

#endif

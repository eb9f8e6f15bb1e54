/* Examples: accesses that a launch surely makes, which prove a mistake without running it.
 *
 * A footprint may be too wide, so it can only clear a launch. An example is the opposite: it names
 * one work-item and one address, and is given only if no value from memory has a say in either. */
#ifndef SPW_ANALYSIS_EXAMPLES_H
#define SPW_ANALYSIS_EXAMPLES_H

#include "analysis/analysis.h"
#include "analysis/stray_signs.h"

/* The members are the arguments of analysis_run. No pointer of the launch may be null. */
typedef struct analysed_launch {
    const analysis *analysis;
    const void *const *scalars;
    const grid *grid;
} analysed_launch;

typedef struct access_example {
    bool is_found, writes;
    uint64_t item[3]; /* the global id, with the launch's offset */
    int64_t offset;   /* of the first byte that is wrong, from the pointer */
    source_line line;
} access_example;

/* ---- strays.c: accesses that leave their array, or that are misaligned */

/* Where a pointer points. Its array starts at a multiple of every type's alignment. */
typedef struct pointer_target {
    uint64_t start, array_bytes;
} pointer_target;

typedef struct pointer_strays {
    access_example outside, misaligned;
    unsigned alignment; /* that the misaligned access needs */
    stray_signs signs;
} pointer_strays;

/* `places` and `results` go by parameter. It adds to `work`, as a footprint set counts it, and
 * fails only without memory. */
MUST_CHECK spw_status analysis_find_strays(const analysed_launch *launch,
                                           const pointer_target *places, pointer_strays *results,
                                           uint64_t *work);

/* ---- conflicts.c: bytes that two commands both use, and that one of them writes */

/* Slices of rows of bytes. */
typedef struct byte_box {
    uint64_t sizes[3];   /* the bytes of a row, the rows of a slice, and the slices */
    uint64_t pitches[2]; /* the bytes from row to row, and from slice to slice */
} byte_box;

/* A launch that uses an array through one parameter, or else a transfer of a box. */
typedef struct array_user {
    const analysed_launch *launch;
    size_t parameter;
    byte_box box;
    bool writes;        /* the box */
    uint64_t start;     /* the byte at which the pointer or the box starts */
    span bounds;        /* the bytes that it may use at all */
    const void *device; /* only compared: atomics on one device never conflict */
} array_user;

typedef enum conflict_verdict {
    CONFLICT_NONE,
    CONFLICT_POSSIBLE,
    /* Data steers one user's access, but the other user surely covers all bytes that it can hit. */
    CONFLICT_COVERED,
    CONFLICT_SURE
} conflict_verdict;

typedef struct access_conflict {
    conflict_verdict verdict;
    bool writes[2]; /* by user */
} access_conflict;

/* It treats `work` and fails as analysis_find_strays does. */
MUST_CHECK spw_status analysis_find_conflict(const array_user users[2], access_conflict *result,
                                             uint64_t *work);

#endif

/* The analysis: which bytes of each pointer's array the groups of a launch may touch.
 *
 *     analysis_create(&ptx, parameters, count, &analysis);    once for a kernel
 *     analysis_run(analysis, scalars, &grid, &footprint);     for a launch, with its real scalars
 *
 * It is sound: a footprint may be too wide, but never too narrow. Whatever the analysis does not
 * understand gives a band that spans everything, with the cause and the source line.
 *
 * lower.c turns PTX into a few kinds of nodes, flow.c finds their loops and what data reaches them,
 * interpret.c runs them on linear forms, and solver.c bounds the addresses that result. */
#ifndef SPW_ANALYSIS_ANALYSIS_H
#define SPW_ANALYSIS_ANALYSIS_H

#include "access/description.h"
#include "base/spans.h"

typedef struct analysis analysis;

/* A line of the user's source. */
typedef struct source_line {
    const char *file; /* NULL if it is unknown; it lives as long as the analysis */
    unsigned line, column;
} source_line;

/* What a kernel may do with one parameter, whatever its arguments are. */
typedef struct parameter_facts {
    bool reads, writes;
    bool steers;       /* a scalar whose value may change a footprint */
    bool gives_index;  /* an array from which values reach an address */
    bool is_inspected; /* an array whose values serve for more than updating that same array */
    /* The one way in which atomics with unused results combine into the array, if nothing else
     * touches it, and otherwise ACCESS_READ. */
    access_mode accumulates;
} parameter_facts;

typedef struct kernel_facts {
    const parameter_facts *parameters;
    unsigned dimensions; /* a bit for each dimension in which it may ask for a position */
    bool asks_size;      /* it asks for the size of the launch */
    bool waits;          /* it may wait in a loop for what another group writes */
    source_line wait_line;
} kernel_facts;

/* PTX that cannot be read, or whose kernel has other parameters, is SPW_ERROR_SOURCE. */
MUST_CHECK spw_status analysis_create(const kernel_ptx *code, const parameter *parameters,
                                      size_t parameter_count, analysis **result);
/* NULL is allowed. */
void analysis_destroy(analysis *self);
const kernel_facts *analysis_facts(const analysis *self);

/* ---- Footprints */

__extension__ typedef __int128 wide;

/* The byte `(slope * group + offset) / divisor`, rounded down. The divisor is positive. */
typedef struct edge {
    int64_t slope, divisor;
    wide offset;
} edge;

wide edge_at(edge self, uint64_t group);

/* Why an address is not known exactly. */
typedef enum doubt {
    DOUBT_NONE,
    DOUBT_DATA,       /* it depends on a value from memory */
    DOUBT_FLOAT,      /* it depends on floating-point arithmetic */
    DOUBT_ARITHMETIC, /* it depends on integer arithmetic that is not linear, or on a built-in */
    DOUBT_LOOP,       /* a loop changes it by no fixed step, or has no known end */
    DOUBT_OVERFLOW,   /* an index of 32 bits or fewer may overflow */
    DOUBT_ESCAPE,     /* the pointer is stored, or given to code that is not understood */
    DOUBT_ORIGIN,     /* some address comes from no known pointer, and so may lie in any array */
    DOUBT_LIMIT       /* the kernel is past the limits of the analysis */
} doubt;

/* Each group from `first_group` to `last_group`, along the grid's cut, may touch the bytes from
 * `low` to `high`, both included. Bytes count from the pointer, and may lie outside its array. */
typedef struct band {
    uint64_t first_group, last_group;
    edge low, high;
    bool writes;
    doubt doubt;
    source_line line;
} band;

typedef struct pointer_footprint {
    band *bands; /* none if the launch does not use the pointer */
    size_t band_count, band_capacity;
    /* Whether some work-item may read bytes that it has not written itself. */
    bool reads_first;
    source_line read_line;
    /* Bytes that the launch as a whole surely writes. Empty if `reads_first` is set. */
    span filled;
    /* Whether all bytes that the launch may write lie in `filled`, and the line of a store. If they
     * do not, `skips` tells that a store depends on data or that gaps are certain. */
    bool skips;
    source_line write_line;
    /* The bytes between the addresses of neighbouring work-items in each dimension, for the first
     * access whose address is linear in the ids. */
    int64_t strides[3];
} pointer_footprint;

typedef struct footprint_set {
    pointer_footprint *pointers; /* by parameter */
    size_t count;
} footprint_set;

/* `scalars` has, by parameter, the bytes of each scalar. It fails only without memory. Finish the
 * result, failed or not. */
MUST_CHECK spw_status analysis_run(const analysis *self, const void *const *scalars,
                                   const grid *grid, footprint_set *result);
void footprint_set_finish(footprint_set *self);

#endif

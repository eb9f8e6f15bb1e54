/* The analysis: which bytes of each pointer's array the groups of a launch may touch.
 *
 *     analysis_create(&ptx, parameters, count, &analysis);    once for a kernel
 *     analysis_run(analysis, scalars, &grid, &footprint);     for a launch, with its real scalars
 *
 * It is sound: a footprint may be too wide, but never too narrow. Whatever the analysis does not
 * understand gives a band that spans everything, with the cause and the source line.
 *
 * The PTX becomes a graph of a few kinds of nodes (graph.h). For each launch, an interpreter runs
 * that graph on linear forms in the ids (interpreter.h), which gives a form and a condition for
 * each access. The solver turns those into bands (solver.h, footprint.c). */
#ifndef SPW_ANALYSIS_ANALYSIS_H
#define SPW_ANALYSIS_ANALYSIS_H

#include "access/description.h"
#include "base/spans.h"
#include "base/wide.h"

typedef struct analysis analysis;

/* A line of the user's source. */
typedef struct source_line {
    const char *file; /* NULL if it is unknown; it lives as long as the analysis */
    unsigned line, column;
} source_line;

/* Fails with this reason, and names the line if it is known. */
MUST_CHECK spw_status fail_at_line(spw_status status, const char *reason, source_line line);

/* What a kernel may do with one parameter, whatever its arguments are. */
typedef struct parameter_facts {
    bool reads, writes;
    bool steers;       /* a scalar whose value may change a footprint */
    bool gives_index;  /* an array from which values reach an address */
    bool shows_order;  /* an array into which results of atomics or volatile loads go */
    bool is_inspected; /* an array whose values serve for more than updating that same array */
    /* The one way in which atomics with unused results combine into the array, if nothing else
     * touches it, and otherwise ACCESS_READ. */
    access_mode accumulates;
    spw_type atomic_type; /* of all its atomics, or SPW_TYPE_NONE if they have no one type */
    /* Pointers with the same number here, other than 0, may be compared or subtracted. */
    unsigned compared_group;
    /* Not 0 for a scalar that serves only to find the rows of the array `pitched`. Each address
     * there is then a part that does not depend on the scalar, plus a whole multiple of the scalar
     * times this many bytes. */
    uint64_t pitch_unit;
    size_t pitched;
} parameter_facts;

typedef struct kernel_facts {
    const parameter_facts *parameters;
    bool is_complete; /* otherwise the kernel is past the limits, and the rest is unknown */
    /* A bit for each dimension in which it may ask how many groups or work-items there are. */
    unsigned asks_size;
    bool waits; /* it may wait in a loop for what another group writes */
    source_line wait_line;
    source_line position_line; /* where it first asks for its place in the launch */
    bool is_confined;          /* every address comes from a parameter or a variable */
    bool changes_variable;     /* it may write a variable of the module, or store its address */
    source_line variable_line;
    bool sees_timing; /* it has atomic or volatile accesses, or asks the hardware for a clock */
    /* It may compute with an address as with a number, so that its results would change if its
     * arrays moved by multiples of 256 bytes. Pointers that it stores or compares with each other
     * do not count: the footprints and `compared_group` show those. */
    bool observes_address;
    source_line address_line;
    /* By instruction of the module: whether it orders two pointers as unsigned numbers. */
    bool *orders_pointers;
    size_t instruction_count;
} kernel_facts;

/* The parameters must outlive the analysis. PTX that cannot be read, or whose kernel has other
 * parameters, is SPW_ERROR_SOURCE. A variable of the module is taken to hold its initialiser unless
 * the kernel may write it, so the caller must rule out that the host or another kernel does. */
MUST_CHECK spw_status analysis_create(const kernel_ptx *code, const parameter *parameters,
                                      size_t parameter_count, analysis **result);
/* NULL is allowed. */
void analysis_destroy(analysis *self);
const kernel_facts *analysis_facts(const analysis *self);
/* Makes later runs give up sooner, for tests. The unit is that of a footprint set's `work`. */
void analysis_limit_work(analysis *self, uint64_t work);

/* ---- Footprints */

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
    /* Bytes that the launch surely writes. Empty if it may read a byte that it has not written. */
    span filled;
    /* Set if the code shows that some work-items keep old values: they read before any store, or
     * skip their store. The line is that of the read or the store. */
    bool keeps_values;
    source_line keeping_line;
    /* The bytes between the addresses of neighbouring work-items in each dimension, for the first
     * access whose address is linear in the ids. */
    int64_t strides[3];
} pointer_footprint;

typedef struct footprint_set {
    pointer_footprint *pointers; /* by parameter */
    size_t count;
    /* In each dimension, the work-items from this global id on touch no array, or write none. */
    uint64_t work_end[3], write_end[3];
    /* The work-item that is the last before `write_end` in all dimensions may write an array. */
    bool reaches_corner;
    uint64_t work; /* that the analysis took, in units of a few nanoseconds */
} footprint_set;

/* `scalars` has, by parameter, the bytes of each scalar, or NULL. The grid must not be empty. It
 * fails only without memory. Finish the result, failed or not. */
MUST_CHECK spw_status analysis_run(const analysis *self, const void *const *scalars,
                                   const grid *grid, footprint_set *result);
/* The same for the work-items of one group along the cut that have these local ids there. Only the
 * bands are valid. They may be narrower than the launch's, since less varies, such as the number of
 * iterations that an unrolled loop leaves over. */
MUST_CHECK spw_status analysis_run_items(const analysis *self, const void *const *scalars,
                                         const grid *grid, uint64_t group, span items,
                                         footprint_set *result);
void footprint_set_finish(footprint_set *self);

#endif

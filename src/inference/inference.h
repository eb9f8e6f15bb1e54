/* Inference: from what the analysis finds for a call to the grid and the access model by which the
 * call runs.
 *
 * A pointer that is not declared gets the clauses that its footprint gives (derive.c). A declared
 * one keeps its clauses unless the footprint refutes them (check.c). If the caller gives no range,
 * the kernel's guards and arrays do (range.c), and without a declared index the cut is the one with
 * the smallest windows (cut.c). An array whose accesses lie far apart may get mapped layers
 * (layers.c), and one that follows a second dimension may get clauses for panels (panels.c). A
 * compiled kernel's pointers are only guessed, and get further checks (shifting.c).
 */
#ifndef SPW_INFERENCE_INFERENCE_H
#define SPW_INFERENCE_INFERENCE_H

#include "analysis/analysis.h"
#include "launch/call.h"

/* A signed index of 32 bits can reach no more. */
#define MOST_NARROW_ELEMENTS (UINT64_C(1) << 31)

typedef struct inference inference;

/* Analyses a complete description, which must outlive the result, and adds the facts that hold for
 * all arguments to it. PTX that does not suit the description is SPW_ERROR_SOURCE. */
MUST_CHECK spw_status inference_create(kernel_description *kernel, const kernel_ptx *code,
                                       inference **result);
/* NULL is allowed. Models that are still held stay valid. */
void inference_destroy(inference *self);

/* What is put right where the analysis refutes a declaration. A refuted clause that stays counts as
 * unproved. */
typedef enum corrections {
    CORRECT_ALL,
    CORRECT_OVERWRITES, /* they become writes, which need no larger windows */
    CORRECT_NOTHING
} corrections;

typedef struct inference_request {
    const call *call;           /* with the declared model; arrays may be missing */
    const void *const *scalars; /* by parameter: the bytes of each scalar */
    const bool *is_region;      /* by parameter: its pointer may lead anywhere in its array */
    const device_facts *device;
    corrections corrections;
    bool may_map_layers; /* where the device has sparse buffers */
    /* The call does not fit otherwise, so undeclared arrays are to get clauses for panels. */
    bool wants_panels;
} inference_request;

/* How one call runs. Calls that differ only in arguments that reach no address share a model. */
typedef struct call_model {
    size_t references;
    access_model access;
    grid grid;
    bool overrules; /* some declared clause, or the range that it gives, has been replaced */
    bool overflows; /* the declared extent has been dropped, and without it an index overflows */
    text findings;  /* a line for each thing in which the declaration seems false */
    /* Set if the launch may store a pointer, or use an address that is not within its pointer's
     * array. The line lives as long as the inference. */
    const char *strays;
    source_line stray_line;
    /* By parameter: the end of the bytes that are used through it, or UINT64_MAX if that is in
     * doubt. */
    uint64_t used_ends[];
} call_model;

/* It fails if no grid can be chosen, or if an index would overflow. Release the result. */
MUST_CHECK spw_status inference_find_model(inference *self, const inference_request *request,
                                           call_model **result);
/* Fails, with the reason as its message, unless the call gives the same results wherever its arrays
 * lie, and reaches memory only through their pointers. */
MUST_CHECK spw_status inference_check_shifting(const inference *self, const call *call,
                                               const call_model *model);
/* NULL is allowed. */
void call_model_release(call_model *self);

#endif

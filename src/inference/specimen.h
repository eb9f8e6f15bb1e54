/* Specimens: what inference finds for made-up arguments, without arrays. A declaration that holds
 * for all sizes is pieced together from many of them (declaration.c). */
#ifndef SPW_INFERENCE_SPECIMEN_H
#define SPW_INFERENCE_SPECIMEN_H

#include "inference/inference.h"

#define NO_ARGUMENT SIZE_MAX

enum {
    /* A flag is tried with each value below this. */
    FLAG_VALUES = 8
};

typedef enum argument_role {
    ROLE_IDLE,   /* it reaches no address, or may be taken to have any value */
    ROLE_LENGTH, /* an integer that the declaration may name, with a large stand-in */
    ROLE_SMALL,  /* likewise with a small one, as befits a radius */
    ROLE_FIXED,  /* an integer that keeps its value, such as a mode flag */
    ROLE_OPAQUE  /* a vector, a struct or a float, which no declaration can name */
} argument_role;

/* About ten seconds of analysis. Past this, no further stand-ins are tried. */
#define MOST_SPECIMEN_WORK (UINT64_C(1000) * 1000 * 1000)

/* The made-up call. It is plain data, so vary a copy. */
typedef struct stand_ins {
    const inference *inference;
    const inference_request *given; /* any of its arguments may be missing */
    uint64_t *work;                 /* of all specimens so far, which the copies share */
    argument_role roles[MAX_ARGUMENTS];
    /* An opaque argument has its given bytes for 0, and otherwise integers from this value up. */
    int64_t values[MAX_ARGUMENTS];
    int64_t unit; /* lengths are multiples of this, and lie four units apart */
    uint64_t local[3];
    /* For a dimension whose length no guard or stride shows: the argument that is taken for that
     * length, or else the length itself. */
    size_t range_arguments[3];
    uint64_t open_lengths[3];
    bool guesses_range_arguments;
    uint64_t global[3]; /* if it is not 0, it replaces the range */
    bool has_cut;
    unsigned cut;
    bool is_real; /* the given range and arrays count */
} stand_ins;

static inline const kernel_description *stand_ins_kernel(const stand_ins *self) {
    return self->given->call->kernel;
}

/* Once they are, no values fit a launch. */
static inline bool stand_ins_are_exhausted(const stand_ins *self) {
    return *self->work > MOST_SPECIMEN_WORK;
}

static inline bool stand_ins_may_name(const stand_ins *self, size_t parameter) {
    return self->roles[parameter] == ROLE_LENGTH || self->roles[parameter] == ROLE_SMALL;
}

/* ---- specimen.c */

typedef struct specimen {
    /* Otherwise the values fit no launch, the current message says why, and the rest is zero. */
    bool is_valid;
    grid grid;
    size_t range_arguments[3];
    access_model access;
    uint64_t fingerprint;       /* of the footprints */
    double reach;               /* the sum of the arrays' stand-in sizes */
    size_t unused, overflowing; /* counts of pointers */
    /* A bit for each of the first 64 parameters that CUDA would give mapped layers. */
    uint64_t mappable;
} specimen;

/* Finish the result's `access`, failed or not. */
MUST_CHECK spw_status specimen_take(const stand_ins *setting, specimen *result);

typedef struct specimen_verdict {
    bool is_refuted;
    size_t unproved; /* a count of clauses */
} specimen_verdict;

/* Checks a declaration as a run would. Values that fit no launch refute nothing. */
MUST_CHECK spw_status specimen_check(const stand_ins *setting, const access_model *declared,
                                     specimen_verdict *result);

/* ---- stand_ins.c */

/* Gives each argument its role, and the mode flags their values. */
MUST_CHECK spw_status stand_ins_init(stand_ins *self, const inference *inference,
                                     const inference_request *given, uint64_t *work);
/* Chooses the groups, the cut, and the values of all arguments that are not fixed. */
MUST_CHECK spw_status stand_ins_choose(stand_ins *self);
/* Fixes an integer at its given value, or else at its present one. */
void stand_ins_fix(stand_ins *self, size_t parameter);
/* Whether the kernel uses its groups, and nothing says how large they are. */
bool stand_ins_assume_groups(const stand_ins *self);

#endif

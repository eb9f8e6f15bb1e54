/* Linear forms and conditions over the integers, in which the analysis states all that it knows.
 *
 * A form is a sum of multiples of atoms. An atom is an integer that is not a linear function of
 * other atoms: an id, a loop's counter, a quotient, a value from memory. Each atom has a range, and
 * may have a definition, which is a condition that ties it to older atoms.
 *
 * Everything here is immutable and lives until its algebra is finished. An algebra that runs out of
 * memory or of work says so in `gave_up`. From then on each form that it makes is NULL, and each
 * atom or condition is a meaningless stand-in. Its user checks at the end, and drops all results.
 */
#ifndef SPW_ANALYSIS_LINEAR_H
#define SPW_ANALYSIS_LINEAR_H

#include "analysis/analysis.h"
#include "ptx/ptx.h"

enum {
    MOST_TERMS = 16,
    NO_BASE = -1
};

/* Both ends are included. It is empty if `low` is above `high`. */
typedef struct range {
    wide low, high;
} range;

static inline range range_hull(range a, range b) {
    return (range){wide_min(a.low, b.low), wide_max(a.high, b.high)};
}

#define EMPTY_RANGE ((range){UNBOUNDED, -UNBOUNDED})

typedef struct linear_form linear_form;
typedef struct condition condition;

/* A doubt, with the place where it arose. */
typedef struct blame {
    doubt doubt;
    ptx_location location;
} blame;

/* The value that a choice takes if a condition holds. */
typedef struct alternative {
    const condition *when;
    const linear_form *value;
} alternative;

typedef struct atom {
    range range;
    const condition *definition; /* or NULL */
    /* A hash set of the independent atoms that it depends on. Conditions whose sets are disjoint
     * say nothing about each other. */
    uint64_t roots;
    uint32_t id; /* a later atom has a higher one */
    blame blame;
    /* Every value that its range and its definition allow does occur. */
    bool is_exact;

    bool has_pointer;                /* it is an address, or may have been computed from one */
    int base;                        /* the origin whose address this atom is, or NO_BASE */
    const alternative *alternatives; /* if it is a choice between values */
    size_t alternative_count;

    /* A quotient is `dividend * multiplier / divisor`, rounded down. */
    wide multiplier, divisor;
    const linear_form *dividend;
    const struct atom *earlier_quotient;
} atom;

typedef struct form_term {
    const atom *atom;
    int64_t factor; /* never 0 */
} form_term;

/* The terms are sorted by their atoms' ids. Functions that make forms return NULL if the result has
 * too many terms or too large a factor, and pass a NULL on. */
struct linear_form {
    wide constant;
    size_t count;
    form_term terms[];
};

typedef enum condition_kind {
    CONDITION_TRUE,
    CONDITION_FALSE,
    CONDITION_NONNEGATIVE,
    CONDITION_ZERO,
    CONDITION_BOTH,
    CONDITION_EITHER
} condition_kind;

/* Conditions are read from left to right, as C's && and || are. The right side may therefore
 * mention atoms that exist only where the left side lets the program get to them. */
struct condition {
    condition_kind kind;
    const linear_form *form;
    const condition *left, *right;
    const condition *negation; /* NULL until it is needed */
    uint64_t roots;
    unsigned depth;
    bool has_data; /* it depends on a value from memory, or on a float */
};

typedef struct algebra {
    struct algebra_chunk *chunks;
    size_t bytes, spare_bytes;
    uint32_t atom_count, root_count;
    const atom *latest_quotient;
    struct case_search *search; /* the solver's working space, which is large */
    uint64_t work, most_work;
    bool gave_up, lacks_memory;
    atom stand_in;
} algebra;

/* An algebra is ready for use if all but its `most_work` is zero. */
void algebra_finish(algebra *self);
/* Zeroed memory that lives as long as the algebra, or NULL once it has given up. */
void *algebra_allocate(algebra *self, size_t count, size_t item_bytes);
/* Counts work, in units of a few nanoseconds. Returns false once the algebra has given up. */
bool algebra_spend(algebra *self, uint64_t work);

/* An atom that may have any value in the range. Its maker may refine it until its first use. */
atom *atom_create(algebra *self, range range, blame blame);
/* Gives the atom a definition, through which it depends on the atoms that are mentioned there. */
void atom_define(atom *self, const condition *definition);

const linear_form *form_constant(algebra *self, wide value);
const linear_form *form_of(algebra *self, const atom *atom);
/* `a + factor * b`. */
const linear_form *form_add(algebra *self, const linear_form *a, wide factor, const linear_form *b);
/* The same modulo 2^bits, with the factors and the constant as near to zero as can be. */
const linear_form *form_add_modulo(algebra *self, const linear_form *a, wide factor,
                                   const linear_form *b, unsigned bits);
const linear_form *form_plus(algebra *self, const linear_form *a, wide constant);
const linear_form *form_times(algebra *self, const linear_form *a, wide factor);
const linear_form *form_from_terms(algebra *self, const form_term *terms, size_t count,
                                   wide constant);
/* Puts `value` in the atom's place. */
const linear_form *form_substitute(algebra *self, const linear_form *a, const atom *atom,
                                   const linear_form *value);

static inline bool form_is_constant(const linear_form *self) {
    return self && self->count == 0;
}

int64_t form_factor(const linear_form *self, const atom *atom);
/* Whether the two differ only in their constants. */
bool forms_are_parallel(const linear_form *a, const linear_form *b);
bool forms_equal(const linear_form *a, const linear_form *b);
/* The greatest common divisor of the factors, which is 0 for a constant. */
wide form_stride(const linear_form *self);
/* What the atoms' ranges alone allow. */
range form_range(const linear_form *self);
uint64_t form_roots(const linear_form *self);
bool form_has_pointer(const linear_form *self);
/* Whether an atom with this id or a higher one occurs. */
bool form_has_atoms_from(const linear_form *self, uint32_t id);
/* The blame that explains most. */
blame blame_either(blame a, blame b);
blame form_blame(const linear_form *self);

extern const condition ALWAYS, NEVER;

/* A condition about which nothing is known, except that it is the same wherever it is used. */
const condition *condition_unknown(algebra *self, blame blame);
const condition *condition_at_least(algebra *self, const linear_form *a, const linear_form *b);
const condition *condition_nonnegative(algebra *self, const linear_form *form);
const condition *condition_zero(algebra *self, const linear_form *form);
const condition *condition_within(algebra *self, const linear_form *form, range range);
const condition *condition_both(algebra *self, const condition *a, const condition *b);
const condition *condition_either(algebra *self, const condition *a, const condition *b);
const condition *condition_not(algebra *self, const condition *a);
/* The condition `holds`, for which `fails` is a better negation than its own form would give. */
const condition *condition_with_negation(algebra *self, const condition *holds,
                                         const condition *fails);

#endif

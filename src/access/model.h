/* The access model: which part of each array a work-item may touch, and how. Its written form is
 * the declaration, which parser.h reads and access_print writes. */
#ifndef SPW_ACCESS_MODEL_H
#define SPW_ACCESS_MODEL_H

#include "access/expression.h"

typedef enum access_mode {
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_OVERWRITE,
    ACCESS_SUM,
    ACCESS_MINIMUM,
    ACCESS_MAXIMUM,
    /* The launch touches nothing through the pointer. Only inference finds this, so the grammar has
     * no word for it. Such a clause has no range, and so its `whole` is set. */
    ACCESS_UNUSED
} access_mode;

static inline bool access_accumulates(access_mode mode) {
    return mode == ACCESS_SUM || mode == ACCESS_MINIMUM || mode == ACCESS_MAXIMUM;
}

static inline bool access_writes(access_mode mode) {
    return mode != ACCESS_READ && mode != ACCESS_UNUSED;
}

/* Why a clause is believed. */
typedef enum evidence {
    EVIDENCE_NONE, /* it was declared, and the analysis could neither prove nor refute it */
    EVIDENCE_PROVED,
    /* Such a clause never refuses a launch. Its range may lie outside the array, and is clipped. If
     * it overwrites, the launch as a whole writes every byte of the array from the lowest to the
     * highest bound of its real work-items. */
    EVIDENCE_INFERRED
} evidence;

enum {
    MOST_PLAIN_BRACKETS = 7,
    MOST_MAPPED_LAYERS = 64
};

/* A bit for each layer of an array. */
typedef uint64_t layer_set;

static inline uint64_t layer_set_count(layer_set self) {
    return (uint64_t)__builtin_popcountll(self);
}

/* These need a set that is not empty. */
static inline uint64_t layer_set_first(layer_set self) {
    return (uint64_t)__builtin_ctzll(self);
}

static inline uint64_t layer_set_last(layer_set self) {
    return (uint64_t)(MOST_MAPPED_LAYERS - 1 - __builtin_clzll(self));
}

/* Mapped layers are equal parts of an array that a kernel goes through side by side, as in
 * `f[q*n + cell]`. Inference finds them where the device has sparse buffers, and has then proved
 * that no access crosses from one layer into the next. The array's end may cut the last one short.
 * The grammar has no word for them. */
typedef struct mapped_layers {
    uint64_t start, stride; /* in bytes; a stride of 0 means that there are no such layers */
    uint64_t granule;       /* of the device's sparse buffers */
    layer_set touched, written;
} mapped_layers;

static inline uint64_t mapped_layer_start(const mapped_layers *self, uint64_t layer) {
    return self->start + layer * self->stride;
}

/* How an array that follows the second dimension is divided among panels. */
typedef enum panel_form {
    PANEL_NONE,
    PANEL_ROWS,   /* `b[i0][k]`: a panel reads one span */
    PANEL_COLUMNS /* `b[k][i0]`: a panel reads the same span of every row, and sees those packed */
} panel_form;

/* The argument by which a kernel finds the rows of an array. The analysis has proved that it serves
 * for nothing else, and that no access leaves its row. */
typedef struct row_pitch {
    size_t parameter;
    uint64_t unit, bytes; /* what 1 stands for in the argument, and its value; 0 without a proof */
} row_pitch;

/* One access to one array, such as `read in[i1-1 ... i1+1][w]`. In its expressions, value i is the
 * argument of parameter i. */
typedef struct clause {
    access_mode mode;
    size_t parameter;
    bool whole;   /* any element may be touched, so the bounds and brackets mean nothing */
    bool implied; /* the declaration does not mention the parameter */
    evidence evidence;
    expression low, high; /* the first and the last row, from the bracket that is cut */
    /* The lengths in the other brackets. The first `outer_count` stand before the cut bracket and
     * count the array's layers. The rest count the elements of a row. A length that is a lone
     * PUSH_ITEM is that of the launch's range, in the dimension that the step's operand gives. */
    expression plain[MOST_PLAIN_BRACKETS];
    size_t plain_count, outer_count;
    /* If the pointer has mapped layers, the bounds count from the start of each, and are clipped at
     * its ends. */
    mapped_layers mapped;
    /* If this is set, the clause only reads, and its bounds count along the second dimension. Every
     * tile of the launch may then touch all of the array, so `whole` is set too. */
    panel_form panel;
    row_pitch pitch; /* for PANEL_COLUMNS */
    char *text;      /* for messages: the clause as it was written, without its mode */
    /* For messages, or NULL: why inference could do no better, as "heat.cl:7: its index depends on
     * data". */
    char *cause;
    /* How many rows have been added to the bounds since `text` was written. */
    uint64_t rows_before, rows_after;
} clause;

typedef struct access_model {
    clause *clauses; /* in a complete description, at least one for each array parameter */
    size_t count, capacity;
    bool has_index, uses_group_index;
    bool has_extent, wraps;
    size_t extent;      /* the parameter that gives the extent */
    unsigned dimension; /* of the indices in the bounds, which is the cut; 0 if there are none */
    unsigned second_dimension; /* of the indices in clauses that have a `panel` */
} access_model;

/* The dimension of the indices in a clause's bounds. */
static inline unsigned access_dimension_of(const access_model *self, const clause *clause) {
    return clause->panel ? self->second_dimension : self->dimension;
}

/* Adds a clause that has only what its mode implies. Returns NULL if there is no memory. */
clause *access_add_clause(access_model *self, access_mode mode);
/* Adds a copy of a clause, without its cause. Returns NULL if there is no memory. */
clause *access_copy_clause(access_model *self, const clause *original);
void access_finish(access_model *self);

/* Whether some bound looks entries up in this parameter's array. */
bool access_looks_up(const access_model *self, size_t parameter);
/* Whether some bound or bracket, or the extent, uses this parameter's value. */
bool access_uses_value(const access_model *self, size_t parameter);
/* Whether the declaration mentions this parameter. */
bool access_declares(const access_model *self, size_t parameter);
bool access_has_accumulator(const access_model *self);
bool access_has_panels(const access_model *self);
/* The first clause of this parameter if it has a `panel`, as all of its clauses then do, or NULL.
 */
const clause *access_panel_clause(const access_model *self, size_t parameter);
/* Whether some bracket takes its length from the launch's range. */
bool clause_spans_range(const clause *self);
/* Whether the two are written alike, with the same constants in them. */
bool clauses_equal(const clause *a, const clause *b);
bool access_equals(const access_model *a, const access_model *b);

struct parameter;

/* Appends the model as a declaration, with the names of these parameters. Unused pointers are
 * left out, and those with mapped layers are printed as whole. */
void access_print(const access_model *self, const struct parameter *parameters, text *out);

#endif

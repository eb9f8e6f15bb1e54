/* A formula is the expression of a map or a reduction with its operands. It is checked, and turned
 * into a function of the generated kernel. */
#ifndef SPW_OPS_FORMULA_H
#define SPW_OPS_FORMULA_H

#include "ops/space.h"
#include "ops/terms.h"

enum {
    /* With their shifts, the arguments stay within the 1024 bytes that every device takes. */
    MOST_INPUTS = 48,
    MOST_PITFALLS = 8,
    /* The widest load that a work-item can make. */
    PACK_BYTES = 16
};

/* An operand. In the generated source it is called in<its position>. */
typedef struct input {
    const char *name;
    spw_type type;
    bool is_array;
    bool used;
    axis_set repeats; /* the axes of the formula's space along which the array is broadcast */
    uint64_t first;   /* the element of the array at which the operand starts */
} input;

typedef struct pitfall {
    const char *explanation;
    const char *at; /* in the expression */
} pitfall;

typedef struct formula {
    input inputs[MOST_INPUTS];
    size_t input_count;
    space space;
    /* Each launch keeps to one index of all earlier axes of the space, so that it needs only a
     * part of a large array that is broadcast along those. */
    size_t split;
    terms terms;
    term value;
    pitfall pitfalls[MOST_PITFALLS]; /* the first of each kind */
    size_t pitfall_count;
    bool narrowed; /* a double became a float, since the device has none */
} formula;

/* The formula must have its inputs, and be zero otherwise. None of the expression's text reaches
 * the kernel, whose code is written from what was parsed. `type` is that of the result, or
 * SPW_TYPE_NONE. Finish the formula, failed or not. */
MUST_CHECK spw_status formula_parse(formula *self, const char *expression, spw_type type,
                                    const kernel_target *target);
void formula_finish(formula *self);
/* The input whose name is the identifier that `name` starts with, or NULL. */
input *formula_find_input(formula *self, const char *name);

/* The type that the device holds a scalar of this type in. */
static inline spw_type formula_held_as(const formula *self, spw_type type) {
    return type == SPW_TYPE_FLOAT64 ? self->terms.widest_real : type;
}

/* ---- For writing a kernel round the formula. That kernel must have a parameter `origin`. */

/* The size of the largest element among the arrays that the formula reads, or 1. */
size_t formula_widest_bytes(const formula *self);
/* Defines the type `value_t` and three macros. VALUE_AT(at) is the formula's value for one element.
 * LOAD_PACKS(at) fetches `pack` elements of each array, after which PACKED_VALUE(at, k) is the
 * value for element at + k. `is_aligned` promises that `at` is then a multiple of `pack`. */
void formula_write_functions(const formula *self, uint64_t pack, bool is_aligned, text *out);
/* Adds the parameters of the inputs that are used. The kernel evaluates the formula for the
 * elements from `first` to `end`, which are as in generated_add_bounded_array. */
void formula_add_parameters(const formula *self, const char *first, const char *end,
                            generated_kernel *kernel);
/* Binds the sizes among those parameters, for a launch whose first element is `start`. */
MUST_CHECK spw_status formula_bind_sizes(const formula *self, uint64_t start, spw_kernel *kernel);

static inline bool input_is_read_array(const input *self) {
    return self->used && self->is_array;
}

typedef struct input_name {
    char text[24];
} input_name;

/* What generated code calls the input at this position. */
input_name input_parameter(size_t index);
/* A type that moves so many bytes, a power of two up to PACK_BYTES, in one access. */
const char *carrier_spelling(size_t bytes);

/* Writes the kernel of a map, in which a work-item computes `pack` elements. Beside the inputs it
 * takes the array `out` and these longs:
 *   start, end   the elements of this launch
 *   out_start    the element of `out` that element `start` goes to
 *   origin       the index `i` of element 0 */
void map_write(const formula *formula, const kernel_target *target, uint64_t pack,
               generated_kernel *kernel);

#endif

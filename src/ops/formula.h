/* A formula is the expression of a map or a reduction with its operands. It is checked, and turned
 * into a function of the generated kernel. */
#ifndef SPW_OPS_FORMULA_H
#define SPW_OPS_FORMULA_H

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
} input;

typedef struct pitfall {
    const char *explanation;
    const char *at; /* in the expression */
} pitfall;

typedef struct formula {
    input inputs[MOST_INPUTS];
    size_t input_count;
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
 * value for element at + k. */
void formula_write_functions(const formula *self, uint64_t pack, text *out);
/* Adds a parameter for each input that is used. The arrays are read in this range. */
void formula_add_parameters(const formula *self, const strided_range *range,
                            generated_kernel *kernel);

typedef struct input_name {
    char text[24];
} input_name;

/* What generated code calls the input at this position. */
input_name input_parameter(size_t index);
/* A type that moves so many bytes, a power of two up to PACK_BYTES, in one access. */
const char *carrier_spelling(size_t bytes);

/* Writes the kernel of a map. Beside the inputs it takes the array `out`, the `count` of elements
 * and the `origin`, which is the index of the first element. */
void map_write(const formula *formula, const kernel_target *target, generated_kernel *kernel);

#endif

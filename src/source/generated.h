/* Kernels that the library writes itself, such as those of map and reduce.
 *
 * The writer states each parameter with its access, and appends code to `functions` and `body`.
 * Nothing is parsed: the description comes from those statements, and the kernel's head, with all
 * that a tile needs, is written from the description. The code serves OpenCL C and CUDA C++ alike
 * through these macros:
 *
 *     GROUP_INDEX(d)    in the body only: the group's index in the whole launch; d is 0 or 1
 *     ITEM_INDEX        the work-item's index in its group, in dimension 0
 *     ITEM_ROW          the same in dimension 1
 *     FUNCTION          starts a helper function
 *     GLOBAL, SHARED    the address spaces of arrays and of a group's memory
 *     BARRIER           waits for the whole group
 *     FLOAT_OF(bits), DOUBLE_OF(bits)
 *     HALF_VALUE(bits)  the float that equals a float16, which is held as an unsigned short
 *     HALF_OF_FLOAT(x), HALF_OF_DOUBLE(x)   the bits of the nearest float16. These three exist
 *                       only if the kernel's `functions` name one.
 *     EACH(k, count)    a short loop, which is unrolled where that pays
 *     SPW_SERIAL        1 if one work-item should do its group's work, in loops that vectorise
 *
 * A launch must give the size of its groups, and the body must turn away items that only pad. */
#ifndef SPW_SOURCE_GENERATED_H
#define SPW_SOURCE_GENERATED_H

#include "access/description.h"

/* Running out of memory is remembered until generated_describe. */
typedef struct generated_kernel {
    kernel_description description;
    text functions;      /* what precedes the kernel */
    text body;           /* the statements between the kernel's braces */
    bool rounds_exactly; /* it gives the same numbers on any device */
} generated_kernel;

/* A number, times the argument of an integer parameter if one is named. Zero is 0. */
typedef struct scaled {
    int64_t times;
    const char *parameter;
} scaled;

/* The work-item or the group with index i along the cut touches `length` rows of an array, from row
 * `first + i * step`. A row has `row` elements, or one if that is left zero. It does so in
 * each of the `layers`, which need an extent, or of the `mapped` layers, if either is given. */
typedef struct strided_range {
    bool by_group;
    scaled first, step, length, row, layers;
    mapped_layers mapped;
} strided_range;

/* The type's name in both languages, or NULL if generated code cannot use the type. */
const char *type_spelling(spw_type type);
/* Code for the greatest or the least value of such a type, which is an infinity for a real type. */
const char *type_limit(spw_type type, bool greatest);

/* `cut` is the dimension that tiles divide. Pass the kernel to kernel_generate or finish it. */
void generated_init(generated_kernel *self, const char *name, unsigned cut);
void generated_finish(generated_kernel *self);

void generated_add_scalar(generated_kernel *self, const char *name, spw_type type);
/* Adds a long for each of the names, which end with NULL. */
void generated_add_longs(generated_kernel *self, const char *const *names);
/* The scalars that the range names must have been added. */
void generated_add_array(generated_kernel *self, const char *name, spw_type type, access_mode mode,
                         const strided_range *range);
/* For a range that is not strided. `first` and `end` count elements, in the grammar of a
 * declaration's bounds, over the scalars that have been added and either the index `i` of the
 * work-item along the cut or the index `g` of its group. */
void generated_add_bounded_array(generated_kernel *self, const char *name, spw_type type,
                                 access_mode mode, const char *first, const char *end);

/* Declares the extent, which is a scalar that has been added. */
void generated_set_extent(generated_kernel *self, const char *name, bool wraps);

/* Whether `known` was made from the same code, parameters and ranges. */
bool generated_matches(const generated_kernel *self, const kernel_description *known);

struct compiler;
struct translation;

/* Moves the kernel into a complete description. The code is suited to `target`, which differs from
 * the compiler's device only in a dry run. Finish the result, failed or not. */
MUST_CHECK spw_status generated_describe(generated_kernel *self, const struct compiler *compiler,
                                         const device_facts *target, kernel_description *result);

/* What a device's compiler gets for a kernel that generated_describe has described. Free its code.
 */
struct translation generated_translate(const kernel_description *kernel,
                                       const spw_device_info *target, unsigned cut);

#endif

/* An array's type and shape. */
#ifndef SPW_ARRAY_LAYOUT_H
#define SPW_ARRAY_LAYOUT_H

#include "base/text.h"

typedef struct loaded_dataset loaded_dataset;

typedef struct layout {
    spw_type type;
    size_t item_bytes;
    size_t rank;
    uint64_t shape[SPW_MAX_RANK];
    uint64_t items, bytes;
    /* Kept from a .npy file so that the array is saved as it was loaded. */
    char *fields; /* a record type's description, or NULL */
    unsigned npy_version;
    const loaded_dataset *origin; /* likewise from an HDF5 dataset, or NULL. The tier owns it */
} layout;

MUST_CHECK spw_status layout_init(layout *self, spw_type type, size_t rank, const uint64_t *shape);
/* Works out `items` and `bytes` from the rest. */
MUST_CHECK spw_status layout_measure(layout *self);
MUST_CHECK spw_status layout_copy(const layout *from, layout *to);
void layout_finish(layout *self);

/* Whether a step along some axis, or the whole array, is this many bytes. */
bool layout_has_stride(const layout *self, uint64_t bytes);

/* A shape for messages, as in "(4, 1002, 64)". Like a size_text, it is returned by value. */
typedef struct layout_text {
    char text[SPW_MAX_RANK * sizeof "18446744073709551615, "];
} layout_text;

layout_text layout_shape_text(const layout *self);

#endif

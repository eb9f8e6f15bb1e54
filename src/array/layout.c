#include "array/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "base/types.h"

spw_status layout_init(layout *self, spw_type type, size_t rank, const uint64_t *shape) {
    if (!type_is_known(type))
        return fail(SPW_ERROR_ARGUMENT, "%d is no element type", (int)type);
    if (rank > SPW_MAX_RANK || (rank && !shape))
        return fail(SPW_ERROR_ARGUMENT, "an array needs a shape of at most %d dimensions",
                    SPW_MAX_RANK);
    *self = (layout){.type = type, .item_bytes = type_bytes(type), .rank = rank};
    for (size_t d = 0; d < rank; d++)
        self->shape[d] = shape[d];
    return layout_measure(self);
}

spw_status layout_measure(layout *self) {
    uint64_t largest = 0;
    self->items = 1;
    for (size_t d = 0; d < self->rank; d++) {
        self->items = multiply_or_max(self->items, self->shape[d]);
        largest = max_u64(largest, self->shape[d]);
    }
    self->bytes = multiply_or_max(self->items, self->item_bytes);
    if (max_u64(self->bytes, largest) > MAX_ARRAY_BYTES)
        return fail(SPW_ERROR_ARGUMENT, "its shape is too large: an array may have at most %s",
                    sized(MAX_ARRAY_BYTES).text);
    return SPW_OK;
}

spw_status layout_copy(const layout *from, layout *to) {
    *to = *from;
    if (from->fields && !(to->fields = strdup(from->fields)))
        return fail_no_memory();
    return SPW_OK;
}

void layout_finish(layout *self) {
    free(self->fields);
    self->fields = NULL;
}

bool layout_has_stride(const layout *self, uint64_t bytes) {
    uint64_t stride = self->item_bytes;
    for (size_t axis = self->rank; axis && stride != bytes; axis--)
        stride = multiply_or_max(stride, self->shape[axis - 1]);
    return stride == bytes;
}

layout_text layout_shape_text(const layout *self) {
    layout_text result = {"()"};
    /* Each length overwrites the closing bracket, and brings a new one. */
    for (size_t axis = 0; axis < self->rank; axis++) {
        size_t end = strlen(result.text) - 1;
        (void)snprintf(result.text + end, sizeof result.text - end, "%s%" PRIu64 ")",
                       axis ? ", " : "", self->shape[axis]);
    }
    return result;
}

/* What arrays that wrap or travel packed need before and after their pass. */
#include <string.h>

#include "stream/actions.h"
#include "stream/resident_buffers.h"

spw_status window_buffer_save_start(window_buffer *self, const pass_array *array,
                                    transfers *transfers) {
    storage *place = storage_of(array->place);
    strided_span seam = {
        {0, pass_array_saved_bytes(array)}, array->shape.layers, array->shape.layer_bytes};
    if (strided_bytes(seam) == 0)
        return SPW_OK;
    spw_status status = storage_init_blank(&self->seam, place->tier, strided_bytes(seam));
    memcpy(self->seam.name, place->name, sizeof place->name);
    for (uint64_t i = 0; !status && array->place->dirty.count && i < seam.count; i++)
        status = resident_write_back(transfers, place, strided_at(seam, i));
    void *copy;
    if (!status)
        status = storage_open_view(&self->seam, SPW_ACCESS_OVERWRITE, &copy);
    if (status)
        return status;
    status = storage_read_region(place, seam, copy);
    storage_close_view(&self->seam);
    return status;
}

spw_status window_buffer_mark_written(const window_buffer *self, const pass_array *array) {
    spw_status status = SPW_OK;
    for (uint64_t layer = 0; self->stored.count && layer < array->shape.layers; layer++)
        for (span each = {0}; !status && range_set_next(&self->stored, &each);) {
            strided_span stored = {each, array->shape.layers, array->shape.layer_bytes};
            status = storage_mark_written(storage_of(array->place), strided_at(stored, layer));
        }
    return status;
}

void window_buffer_finish(window_buffer *self, const pass_array *array) {
    storage_of(array->place)->bytes_to_device += self->seam.bytes_to_device;
    storage_finish(&self->seam);
    range_set_free(&self->stored);
}

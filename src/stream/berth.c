/* What lanes that wrap or travel packed need before and after their pass. */
#include <string.h>

#include "stream/actions.h"
#include "stream/resident_buffers.h"

spw_status berth_save_seam(berth *self, const lane *lane, transfers *transfers) {
    storage *array = storage_of(lane->array);
    region seam = {{0, lane_seam_bytes(lane)}, lane->shape.layers, lane->shape.layer_bytes};
    if (region_bytes(seam) == 0)
        return SPW_OK;
    spw_status status = storage_init_blank(&self->seam, array->tier, region_bytes(seam));
    memcpy(self->seam.name, array->name, sizeof array->name);
    for (uint64_t i = 0; !status && lane->array->dirty.count && i < seam.count; i++)
        status = resident_write_back(transfers, array, region_span(seam, i));
    void *copy;
    if (!status)
        status = storage_open_view(&self->seam, SPW_ACCESS_OVERWRITE, &copy);
    if (status)
        return status;
    status = storage_read_region(array, seam, copy);
    storage_close_view(&self->seam);
    return status;
}

spw_status berth_mark_stored(const berth *self, const lane *lane) {
    spw_status status = SPW_OK;
    for (uint64_t layer = 0; self->stored.count && layer < lane->shape.layers; layer++)
        for (span each = {0}; !status && range_set_next(&self->stored, &each);) {
            region stored = {each, lane->shape.layers, lane->shape.layer_bytes};
            status = storage_mark_written(storage_of(lane->array), region_span(stored, layer));
        }
    return status;
}

void berth_finish(berth *self, const lane *lane) {
    storage_of(lane->array)->bytes_to_device += self->seam.bytes_to_device;
    storage_finish(&self->seam);
    range_set_free(&self->stored);
}

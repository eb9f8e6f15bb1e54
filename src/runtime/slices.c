/* Parts of an array: reading and writing some bytes, and slices that replace it in a launch. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/team/team.h"

#define BOUNCE_BYTES (8 * MIB)

/* Runs what must come before the host uses these bytes. */
static spw_status prepare(spw_array *self, span bytes, spw_access mode, const void *memory) {
    if (!self || self->acquired || !context_has_values(self->context) ||
        (!memory && !span_is_empty(bytes)))
        return fail(SPW_ERROR_ARGUMENT,
                    "copying needs memory, and an array of a real context that is not acquired");
    if (bytes.end > self->layout.bytes)
        return fail(SPW_ERROR_ARGUMENT,
                    "that range passes the end of the array's %" PRIu64 " bytes",
                    self->layout.bytes);
    spw_status status = delegate_settle(self->context, self, mode);
    if (!status)
        status = array_check_contents(self);
    if (status)
        return status;
    /* Plans can do more for a host that is known to wait for the whole array. */
    bool reads_all = mode == SPW_ACCESS_READ && span_bytes(bytes) == self->layout.bytes;
    return reads_all && !self->context->is_adopted ? chain_download(self->context, &self, 1, mode)
                                                   : chain_run_for(self, mode);
}

spw_status spw_array_read(spw_array *self, uint64_t offset, uint64_t bytes, void *to) {
    span range = {offset, add_or_max(offset, bytes)};
    spw_status status = prepare(self, range, SPW_ACCESS_READ, to);
    if (!status)
        status = chain_fetch(self->context, self, range);
    return status || !bytes ? status : array_state_read(&self->state, range, to);
}

spw_status spw_array_write(spw_array *self, uint64_t offset, uint64_t bytes, const void *from) {
    span range = {offset, add_or_max(offset, bytes)};
    spw_status status = prepare(self, range, SPW_ACCESS_WRITE, from);
    if (!status && bytes)
        status = array_state_reserve(&self->state);
    if (status || !bytes)
        return status;
    status = array_state_write_region(&self->state, strided_of(range), from);
    if (!status)
        status = array_state_mark_written(&self->state, range);

    if (!status)
        status = team_forget(self, range);
    if (status)
        failure_keep(&self->poison, status);
    return status;
}

/* Zeros that were never written stay so, and then cost neither memory nor an upload. */
static spw_status copy_bytes(spw_array *from, span bytes, spw_array *to, uint64_t offset,
                             char *bounce) {
    spw_status status = SPW_OK;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        if (range_set_starts(&from->state.place.blank, &part))
            continue;
        part.end = min_u64(part.end, part.begin + BOUNCE_BYTES);
        status = spw_array_read(from, part.begin, span_bytes(part), bounce);
        if (!status)
            status =
                spw_array_write(to, offset + (part.begin - bytes.begin), span_bytes(part), bounce);
    }
    return status;
}

static spw_status copy_layers(spw_array *self, int64_t layers, int64_t layer_bytes) {
    char *bounce = malloc(min_u64(BOUNCE_BYTES, self->layout.bytes));
    spw_status status = bounce ? SPW_OK : fail_no_memory();
    uint64_t filled = 0;
    for (int64_t layer = 0; !status && layer < layers; layer++) {
        for (int64_t at = self->sliced_bytes.begin; !status && at < self->sliced_bytes.end;) {
            int64_t begin = modulo_i64(at, layer_bytes);
            uint64_t first = (uint64_t)(layer * layer_bytes + begin);
            uint64_t bytes =
                min_u64((uint64_t)(self->sliced_bytes.end - at), (uint64_t)(layer_bytes - begin));
            status = copy_bytes(self->sliced, (span){first, first + bytes}, self, filled, bounce);
            filled += bytes;
            at += (int64_t)bytes;
        }
    }
    free(bounce);
    return status;
}

/* A slice of bytes that still lie in their input file reads them from there, and copies nothing. */
static spw_status fill_slice(spw_array *self, int64_t layers, int64_t layer_bytes) {
    const array_state *from = &self->sliced->state;
    span bytes = {(uint64_t)self->sliced_bytes.begin, (uint64_t)self->sliced_bytes.end};
    if (layers > 1 || self->sliced_bytes.begin < 0 || self->sliced_bytes.end > layer_bytes ||
        !from->input || !from->input->hooks->open_part ||
        range_set_bytes(&from->place.in_file, bytes) != span_bytes(bytes))
        return copy_layers(self, layers, layer_bytes);
    store *part;
    spw_status status = from->input->hooks->open_part(from->input, bytes, &part);
    if (status)
        return status;
    array_state_finish(&self->state);
    return array_state_init_input(&self->state, &self->context->tier, part);
}

static bool can_slice(const spw_array *array, int64_t layers, int64_t layer_bytes, spw_span bytes) {
    return layers > 0 && layer_bytes > 0 &&
           multiply_or_max((uint64_t)layers, (uint64_t)layer_bytes) <= array->layout.bytes &&
           bytes.begin < bytes.end && bytes.begin >= -(int64_t)MAX_ARRAY_BYTES &&
           bytes.end <= 2 * (int64_t)MAX_ARRAY_BYTES;
}

spw_status spw_array_slice(spw_array *array, int64_t layers, int64_t layer_bytes, spw_span bytes,
                           spw_array **slice) {
    if (!array || !slice || !can_slice(array, layers, layer_bytes, bytes))
        return fail(SPW_ERROR_ARGUMENT,
                    "spw_array_slice needs an array that has such layers, and some bytes of them");
    uint64_t total = multiply_or_max((uint64_t)layers, (uint64_t)(bytes.end - bytes.begin));
    spw_array *self = NULL;
    spw_status status = prepare(array, (span){0, 0}, SPW_ACCESS_READ, NULL);
    if (!status)
        status = spw_array_create(array->context, SPW_TYPE_UINT8, 1, &total, &self);
    if (status)
        return status;
    self->sliced = array;
    self->sliced_bytes = bytes;
    array->slice_count++;
    status = fill_slice(self, layers, layer_bytes);
    memcpy(self->state.name, array->state.name, sizeof self->state.name);
    if (status)
        array_free(self);
    else
        *slice = self;
    return status;
}

void slices_part_with(spw_array *array) {
    const spw_context *context = array->context;
    for (size_t i = 0; array->slice_count && i < context->array_count; i++)
        if (context->arrays[i]->sliced == array)
            context->arrays[i]->sliced = NULL;
    if (!array->sliced)
        return;
    array->sliced->slice_count--;
    array_take_traffic(array->sliced, &array->state, array->state.last_place != SPW_PLACE_UNUSED);
}

void slices_describe(const spw_array *array, spw_array_info *info) {
    const spw_context *context = array->context;
    for (size_t i = 0; array->slice_count && i < context->array_count; i++) {
        const array_state *slice = &context->arrays[i]->state;
        if (context->arrays[i]->sliced != array)
            continue;
        info->place = slice->last_place;
        info->backing = array_state_backing(slice);
        info->resident_bytes = slice->last_resident_bytes;
        info->bytes_to_device += slice->bytes_to_device;
        info->bytes_from_device += slice->bytes_from_device;
        info->traffic_unknown |= slice->traffic_unknown;
    }
}

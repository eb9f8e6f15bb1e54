#include "stream/windows.h"

#include <string.h>

#include "stream/resident_buffers.h"

/* ---- Before and after the pass */

static pooled pooled_window(const window_buffer *self, const pass_array *array) {
    const mapped_layers *layers = &array->shape.mapped;
    return (pooled){self->buffer, window_buffer_bytes(array), layers->touched, layers->stride};
}

static spw_status take_sparse_buffer(window_buffer *self, const pass_array *array, pool *pool) {
    span backed[MOST_MAPPED_LAYERS];
    pooled wanted = pooled_window(self, array);
    spw_status status = pool_take_sparse(pool, &wanted, backed, window_backing(array, backed));
    if (!status)
        self->buffer = wanted.buffer;
    return status;
}

spw_status window_take_buffer(window_buffer *self, const pass_array *array, pool *pool) {
    switch (array->kind) {
    case WINDOW_IN_PLACE:
        self->buffer = array_state_of(array->place)->buffers[0];
        break;
    case WINDOW_SLIDING:
    case WINDOW_LAYERED:
    case WINDOW_PACKED:
        return pool_take(pool, window_buffer_bytes(array), false, &self->buffer);
    case WINDOW_MAPPED:
        return take_sparse_buffer(self, array, pool);
    }
    return SPW_OK;
}

spw_status window_save_start(window_buffer *self, const pass_array *array, transfers *transfers) {
    array_state *source = array_state_of(array->place);
    strided_span start = {
        {0, window_saved_bytes(array)}, array->shape.layers, array->shape.layer_bytes};
    if (strided_bytes(start) == 0)
        return SPW_OK;
    spw_status status =
        array_state_init_blank(&self->saved_start, source->tier, strided_bytes(start));
    memcpy(self->saved_start.name, source->name, sizeof source->name);
    for (uint64_t i = 0; !status && array->place->dirty.count && i < start.count; i++)
        status = resident_write_back(transfers, source, strided_at(start, i));
    void *saved;
    if (!status)
        status = array_state_open_view(&self->saved_start, SPW_ACCESS_OVERWRITE, &saved);
    if (status)
        return status;
    status = array_state_read_region(source, start, saved);
    array_state_close_view(&self->saved_start);
    return status;
}

spw_status window_mark_written(const window_buffer *self, const pass_array *array) {
    spw_status status = SPW_OK;
    for (uint64_t layer = 0; self->written.count && layer < array->shape.layers; layer++)
        for (span each = {0}; !status && range_set_next(&self->written, &each);) {
            strided_span written = {each, array->shape.layers, array->shape.layer_bytes};
            status =
                array_state_mark_written(array_state_of(array->place), strided_at(written, layer));
        }
    return status;
}

void window_finish(window_buffer *self, const pass_array *array, pool *pool) {
    if (self->buffer && window_buffer_bytes(array))
        pool_put_aside(pool, pooled_window(self, array));
    array_state_of(array->place)->bytes_to_device += self->saved_start.bytes_to_device;
    array_state_finish(&self->saved_start);
    range_set_free(&self->written);
}

/* ---- Copies */

/* Devices cannot fill spans with gaps between them, but they can copy such spans. So the first span
 * is filled, and each copy doubles the number of spans that are zero. */
static spw_status zero(const pool *pool, const array_copy *copy) {
    command command = {COMMAND_ZERO,
                       .from = copy->address,
                       .to = copy->address,
                       .bytes = span_bytes(copy->bytes.first),
                       .from_pitch = copy->pitch,
                       .to_pitch = copy->pitch,
                       .name = copy->state->name};
    spw_status status = pool_submit(pool, &command);
    command.kind = COMMAND_COPY;
    for (uint64_t done = 1; !status && done < copy->bytes.count; done += command.rows) {
        command.to.offset = copy->address.offset + done * copy->pitch;
        command.rows = min_u64(done, copy->bytes.count - done);
        status = pool_submit(pool, &command);
    }
    return status;
}

/* The copy of some bytes within a copy of one span. */
static array_copy part_of(const array_copy *copy, span bytes) {
    uint64_t offset = copy->address.offset + (bytes.begin - copy->bytes.first.begin);
    return (array_copy){copy->state, strided_of(bytes), .address = {copy->address.buffer, offset}};
}

static spw_status copy_with_resident(const pool *pool, const pass_array *array,
                                     const array_copy *copy, span bytes, bool to_resident) {
    spw_status status = SPW_OK;
    if (window_traits_of(array).is_in_place)
        return SPW_OK;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        device_address resident = resident_locate(copy->state, &part);
        device_address window = part_of(copy, part).address;
        command move = {COMMAND_COPY, .from = to_resident ? window : resident,
                        .to = to_resident ? resident : window, .bytes = span_bytes(part),
                        .name = copy->state->name};
        status = pool_submit(pool, &move);
    }
    return status;
}

/* Gives the resident buffer as many of these bytes of the window as it has room for. */
static spw_status keep(const pool *pool, const pass_array *array, const array_copy *copy,
                       span bytes) {
    placement *place = &copy->state->place;
    spw_status status = SPW_OK;
    for (span part; !status && !span_is_empty(bytes); bytes.begin = part.end) {
        part = resident_first_part(&place->resident, bytes);
        status = copy_with_resident(pool, array, copy, part, true);
        if (!status)
            status = range_set_add(&place->on_device, part);
    }
    return status;
}

/* Takes each part of one span from the cheapest source: the resident buffer, zeros, or the host. */
static spw_status fetch(transfers *transfers, const pass_array *array, const array_copy *copy) {
    const placement *place = &copy->state->place;
    span bytes = copy->bytes.first;
    spw_status status = SPW_OK;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        if (range_set_starts(&place->on_device, &part)) {
            status = copy_with_resident(transfers->pool, array, copy, part, false);
            continue;
        }
        bool is_blank = range_set_starts(&place->blank, &part);
        array_copy missing = part_of(copy, part);
        status = is_blank ? zero(transfers->pool, &missing) : transfers_upload(transfers, missing);
        /* Bytes that the pass writes reach the resident buffer when they are written back. */
        if (!status && (window_traits_of(array).is_in_place || (!is_blank && !array->writes)))
            status = keep(transfers->pool, array, copy, part);
    }
    return status;
}

/* What the resident buffer keeps of one span is not downloaded, unless the caller waits for it. */
static spw_status write_back(transfers *transfers, const pass_array *array,
                             const array_copy *copy) {
    placement *place = array->place;
    span bytes = copy->bytes.first;
    spw_status status = array_state_mark_written(copy->state, bytes);
    if (!status)
        status = keep(transfers->pool, array, copy, bytes);
    if (!status && array->is_awaited)
        status = range_set_remove(&place->dirty, bytes);
    if (status || array->is_awaited)
        return status ? status : transfers_download(transfers, *copy);
    for (span kept; !status && !span_is_empty(bytes); bytes.begin = kept.end) {
        kept = resident_first_part(&place->resident, bytes);
        status = range_set_add(&place->dirty, kept);
        if (!status)
            status = transfers_download(transfers, part_of(copy, (span){bytes.begin, kept.begin}));
    }
    return status;
}

static bool moves_layer(const pass_array *array, action_kind kind, uint64_t layer) {
    const mapped_layers *mapped = &array->shape.mapped;
    return !mapped->stride ||
           (kind == ACTION_WRITE_BACK ? mapped->written : mapped->touched) >> layer & 1;
}

/* Layers go in rising order, since a mapped layer may be shifted to where the one before it lay. */
static spw_status copy_each_layer(transfers *transfers, const pass_array *array, array_copy copy,
                                  const action *action) {
    strided_span all = copy.bytes;
    spw_status status = SPW_OK;
    for (uint64_t i = 0; !status && i < all.count; i++, copy.address.offset += copy.pitch) {
        copy.bytes = strided_of(strided_at(all, i));
        if (array->kind == WINDOW_MAPPED)
            copy.bytes.first = span_overlap(copy.bytes.first, placement_all(array->place));
        if (!moves_layer(array, action->kind, i) || span_is_empty(copy.bytes.first))
            continue;
        status = action->kind == ACTION_SHIFT   ? transfers_shift(transfers, copy, action->distance)
                 : action->kind == ACTION_FETCH ? fetch(transfers, array, &copy)
                                                : write_back(transfers, array, &copy);
    }
    return status;
}

static spw_status copy_packed(window_buffer *self, transfers *transfers, array_copy copy,
                              const action *action) {
    const placement *place = &copy.state->place;
    if (action->kind == ACTION_SHIFT)
        return transfers_shift(transfers, copy, action->distance);
    if (action->kind == ACTION_FETCH) {
        bool is_blank = place->blank.count == 1 &&
                        range_set_bytes(&place->blank, placement_all(place)) == place->bytes;
        return is_blank ? zero(transfers->pool, &copy) : transfers_upload(transfers, copy);
    }
    spw_status status = range_set_add(&self->written, copy.bytes.first);
    return status ? status : transfers_download(transfers, copy);
}

spw_status window_copy(window_buffer *self, const pass_array *array, transfers *transfers,
                       const action *action) {
    array_copy copy = {
        array_state_of(array->place), action->bytes, {self->buffer, action->offset}, action->pitch};
    if (action->from_saved_start) {
        copy.state = &self->saved_start;
        copy.bytes.stride = window_saved_bytes(array);
    }
    switch (array->kind) {
    case WINDOW_IN_PLACE:
    case WINDOW_SLIDING:
    case WINDOW_LAYERED:
    case WINDOW_MAPPED:
        break;
    case WINDOW_PACKED:
        return copy_packed(self, transfers, copy, action);
    }
    return copy_each_layer(transfers, array, copy, action);
}

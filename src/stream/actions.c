#include "stream/actions.h"

#include "stream/resident_buffers.h"

static spw_status submit(const sweep *self, const command *command) {
    device *device = self->stream->pool.device;
    return device->hooks->submit(device, command);
}

/* Some bytes of an array, and where they lie in its array's buffer. */
typedef struct cargo {
    const pass_array *array;
    storage *storage;
    span bytes;
    device_address start;
} cargo;

static device_address address_of(const cargo *self, span part) {
    return (device_address){self->start.buffer,
                            self->start.offset + (part.begin - self->bytes.begin)};
}

/* A copy must not overlap itself, so a short move of many bytes goes in several. */
static spw_status shift(const sweep *self, const cargo *cargo, const action *action) {
    uint64_t bytes = span_bytes(cargo->bytes), distance = action->distance;
    command copy = {COMMAND_COPY,
                    .from = cargo->start,
                    .to = cargo->start,
                    .rows = pass_array_is_packed(cargo->array) ? action->bytes.count : 1,
                    .from_pitch = action->pitch,
                    .to_pitch = action->pitch,
                    .name = cargo->storage->name};
    spw_status status = SPW_OK;
    for (uint64_t at = 0; !status && at < bytes; at += distance) {
        copy.to.offset = cargo->start.offset + at;
        copy.from.offset = copy.to.offset + distance;
        copy.bytes = min_u64(distance, bytes - at);
        status = submit(self, &copy);
    }
    return status;
}

static spw_status copy_with_resident(const sweep *self, const cargo *cargo, span bytes,
                                     bool to_resident) {
    spw_status status = SPW_OK;
    if (cargo->array->in_place)
        return SPW_OK;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        device_address resident = resident_locate(cargo->storage, &part),
                       window = address_of(cargo, part);
        command copy = {COMMAND_COPY, .from = to_resident ? window : resident,
                        .to = to_resident ? resident : window, .bytes = span_bytes(part),
                        .name = cargo->storage->name};
        status = submit(self, &copy);
    }
    return status;
}

/* Gives the resident buffer as much of `bytes` as it has room for. */
static spw_status keep(const sweep *self, const cargo *cargo, span bytes) {
    placement *place = &cargo->storage->place;
    bytes = span_overlap(bytes, resident_span(&place->resident));
    spw_status status = copy_with_resident(self, cargo, bytes, true);
    return status ? status : range_set_add(&place->on_device, bytes);
}

static spw_status fetch_part(const sweep *self, const cargo *cargo, span *part) {
    const pass_array *array = cargo->array;
    if (range_set_starts(&cargo->storage->place.on_device, part))
        return copy_with_resident(self, cargo, *part, false);
    bool is_blank = range_set_starts(&cargo->storage->place.blank, part);
    command zero = {COMMAND_ZERO, .to = address_of(cargo, *part), .bytes = span_bytes(*part),
                    .name = cargo->storage->name};
    spw_status status =
        is_blank ? submit(self, &zero)
                 : transfers_upload(&self->stream->transfers, cargo->storage, *part, zero.to);
    /* What is written reaches the resident buffer when it is stored. */
    bool stays = array->in_place || (!is_blank && !array->writes);
    return status || !stays ? status : keep(self, cargo, *part);
}

static spw_status fetch(const sweep *self, const cargo *cargo) {
    spw_status status = SPW_OK;
    span bytes = cargo->bytes;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end})
        status = fetch_part(self, cargo, &part);
    return status;
}

static spw_status write_back(const sweep *self, const cargo *cargo) {
    placement *place = cargo->array->place;
    span bytes = cargo->bytes, kept = span_overlap(bytes, resident_span(&place->resident)), sent[2];
    span_without(bytes, cargo->array->is_awaited ? (span){0, 0} : kept, sent);
    spw_status status = storage_mark_written(cargo->storage, bytes);
    if (!status)
        status = keep(self, cargo, bytes);
    if (!status)
        status = (cargo->array->is_awaited ? range_set_remove : range_set_add)(&place->dirty, kept);
    for (size_t i = 0; !status && i < 2; i++)
        status = transfers_download(&self->stream->transfers, cargo->storage, sent[i],
                                    address_of(cargo, sent[i]));
    return status;
}

/* Devices cannot fill rows with gaps between them, but they can copy them. */
static spw_status zero_packed(const sweep *self, const cargo *cargo, const action *action) {
    command command = {COMMAND_ZERO,
                       .from = cargo->start,
                       .to = cargo->start,
                       .bytes = span_bytes(cargo->bytes),
                       .from_pitch = action->pitch,
                       .to_pitch = action->pitch,
                       .name = cargo->storage->name};
    spw_status status = submit(self, &command);
    command.kind = COMMAND_COPY;
    for (uint64_t done = 1; !status && done < action->bytes.count; done += command.rows) {
        command.to.offset = cargo->start.offset + done * action->pitch;
        command.rows = min_u64(done, action->bytes.count - done);
        status = submit(self, &command);
    }
    return status;
}

static spw_status copy_packed(const sweep *self, const cargo *cargo, const action *action,
                              strided_span bytes) {
    transfers *transfers = &self->stream->transfers;
    const placement *place = &cargo->storage->place;
    if (action->kind == ACTION_SHIFT)
        return shift(self, cargo, action);
    if (action->kind == ACTION_FETCH)
        return place->blank.count == 1 &&
                       range_set_bytes(&place->blank, placement_all(place)) == place->bytes
                   ? zero_packed(self, cargo, action)
                   : transfers_upload_packed(transfers, cargo->storage, bytes, cargo->start,
                                             action->pitch);
    spw_status status = range_set_add(&self->windows[action->subject].stored, bytes.first);
    return status ? status
                  : transfers_download_packed(transfers, cargo->storage, bytes, cargo->start,
                                              action->pitch);
}

spw_status sweep_copy(sweep *self, const action *action) {
    const pass_array *array = &self->walk.plan->pass.arrays[action->subject];
    window_buffer *window = &self->windows[action->subject];
    strided_span bytes = action->bytes;
    if (action->from_saved_start)
        bytes.stride = pass_array_saved_bytes(array);
    cargo cargo = {array,
                   action->from_saved_start ? &window->seam : storage_of(array->place),
                   bytes.first,
                   {window->buffer, action->offset}};
    if (pass_array_is_packed(array))
        return copy_packed(self, &cargo, action, bytes);
    spw_status status = SPW_OK;
    for (uint64_t i = 0; !status && i < bytes.count; i++, cargo.start.offset += action->pitch) {
        cargo.bytes = strided_at(bytes, i);
        status = action->kind == ACTION_SHIFT   ? shift(self, &cargo, action)
                 : action->kind == ACTION_FETCH ? fetch(self, &cargo)
                                                : write_back(self, &cargo);
    }
    return status;
}

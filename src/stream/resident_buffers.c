#include "stream/resident_buffers.h"

enum {
    /* With more idle buffers than this, their sizes evidently do not recur. */
    MOST_IDLE = 256
};

device_address resident_locate(const storage *storage, span *stretch) {
    const resident_buffer *resident = &storage->place.resident;
    if (resident->form != RESIDENT_PIECES)
        return (device_address){storage->buffers[0], resident->margin + stretch->begin};
    uint64_t at = stretch->begin - resident->first, index = at / resident->piece;
    stretch->end = min_u64(stretch->end, resident->first + (index + 1) * resident->piece);
    return (device_address){storage->buffers[index], at % resident->piece};
}

spw_status resident_write_back(transfers *transfers, storage *storage, span bytes) {
    range_set *dirty = &storage->place.dirty;
    if (range_set_bytes(dirty, bytes) == 0)
        return SPW_OK;
    spw_status status = SPW_OK;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        if (!range_set_starts(dirty, &part))
            continue;
        device_address from = resident_locate(storage, &part);
        status =
            transfers_download(transfers, (array_copy){storage, strided_of(part), .address = from});
    }
    status = transfers_drain(transfers, status);
    return status ? status : range_set_remove(dirty, bytes);
}

spw_status resident_forget(storage *storage, span bytes) {
    spw_status status = range_set_remove(&storage->place.dirty, bytes);
    return status ? status : range_set_remove(&storage->place.on_device, bytes);
}

static void release_down_to(pool *pool, storage *storage, uint64_t kept) {
    resident_buffer *resident = &storage->place.resident;
    if (resident->form != RESIDENT_PIECES) {
        storage->buffer_count = 0;
        pooled whole = {storage->buffers[0], resident_whole_bytes(resident)};
        if (storage->recurs && resident->form == RESIDENT_WHOLE && pool->idle_count < MOST_IDLE)
            pool_put_aside(pool, whole);
        else
            pool_release(pool, whole, resident->form == RESIDENT_WHOLE_IN_HOST);
    }
    while (storage->buffer_count && resident->kept > kept) {
        uint64_t begin = --storage->buffer_count * resident->piece;
        pool_release(
            pool, (pooled){storage->buffers[storage->buffer_count], resident->kept - begin}, false);
        resident->kept = begin;
    }
    if (storage->buffer_count == 0)
        *resident = (struct resident_buffer){0};
}

void resident_release(pool *pool, storage *storage) {
    if (storage->place.fixed)
        return;
    release_down_to(pool, storage, 0);
    range_set_free(&storage->place.dirty);
    range_set_free(&storage->place.on_device);
}

spw_status resident_shrink(transfers *transfers, const resident_change *change) {
    storage *storage = storage_of(change->array);
    const resident_buffer *present = &change->array->resident;
    if (resident_extends(&change->resident, present))
        return SPW_OK;
    uint64_t kept = resident_extends(present, &change->resident) ? change->resident.kept : 0;
    span lost = {present->first + kept, present->first + present->kept};
    spw_status status = resident_forget(storage, change->dead);
    if (!status)
        status = resident_write_back(transfers, storage, lost);
    if (!status)
        status = resident_forget(storage, lost);
    if (!status)
        release_down_to(transfers->pool, storage, kept);
    return status;
}

static spw_status add_buffer(pool *pool, storage *storage, uint64_t bytes, bool in_host) {
    device_buffer **buffers = room_for_one(storage->buffers, storage->buffer_count,
                                           &storage->buffer_capacity, sizeof(device_buffer *));
    if (!buffers)
        return fail_no_memory();
    storage->buffers = buffers;
    spw_status status = pool_take(pool, bytes, in_host, &buffers[storage->buffer_count]);
    storage->buffer_count += !status;
    return status;
}

spw_status resident_grow(pool *pool, const resident_change *change) {
    storage *storage = storage_of(change->array);
    resident_buffer *present = &change->array->resident, wanted = change->resident;
    while (!resident_extends(present, &wanted)) {
        resident_buffer next = wanted;
        uint64_t bytes = resident_whole_bytes(&wanted);
        if (wanted.form == RESIDENT_PIECES) {
            bytes = min_u64(wanted.piece, wanted.kept - present->kept);
            next.kept = present->kept + bytes;
        }
        spw_status status = add_buffer(pool, storage, bytes, wanted.form == RESIDENT_WHOLE_IN_HOST);
        if (status)
            return status;
        *present = next;
    }
    return SPW_OK;
}

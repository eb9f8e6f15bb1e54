#include "stream/homes.h"

enum {
    /* With more buffers put aside, their sizes evidently do not recur. */
    MOST_IDLE = 256
};

device_address home_locate(const storage *storage, span *stretch) {
    const home *home = &storage->place.home;
    if (home->form != HOME_PIECES)
        return (device_address){storage->buffers[0], home->margin + stretch->begin};
    uint64_t at = stretch->begin - home->first, index = at / home->piece;
    stretch->end = min_u64(stretch->end, home->first + (index + 1) * home->piece);
    return (device_address){storage->buffers[index], at % home->piece};
}

spw_status home_write_back(transfers *transfers, storage *storage, span bytes) {
    range_set *dirty = &storage->place.dirty;
    if (range_set_bytes(dirty, bytes) == 0)
        return SPW_OK;
    spw_status status = SPW_OK;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        if (!range_set_starts(dirty, &part))
            continue;
        device_address from = home_locate(storage, &part);
        status = transfers_download(transfers, storage, part, from);
    }
    status = transfers_drain(transfers, status);
    return status ? status : range_set_remove(dirty, bytes);
}

spw_status home_forget(storage *storage, span bytes) {
    spw_status status = range_set_remove(&storage->place.dirty, bytes);
    return status ? status : range_set_remove(&storage->place.on_device, bytes);
}

static void release_down_to(pool *pool, storage *storage, uint64_t kept) {
    home *home = &storage->place.home;
    if (home->form != HOME_PIECES) {
        storage->buffer_count = 0;
        pooled whole = {storage->buffers[0], home_whole_bytes(home)};
        if (storage->recurs && home->form == HOME_WHOLE && pool->idle_count < MOST_IDLE)
            pool_put_aside(pool, whole);
        else
            pool_release(pool, whole, home->form == HOME_WHOLE_IN_HOST);
    }
    while (storage->buffer_count && home->kept > kept) {
        uint64_t begin = --storage->buffer_count * home->piece;
        pool_release(pool, (pooled){storage->buffers[storage->buffer_count], home->kept - begin},
                     false);
        home->kept = begin;
    }
    if (storage->buffer_count == 0)
        *home = (struct home){0};
}

void home_release(pool *pool, storage *storage) {
    if (storage->place.fixed)
        return;
    release_down_to(pool, storage, 0);
    range_set_free(&storage->place.dirty);
    range_set_free(&storage->place.on_device);
}

spw_status home_shrink(transfers *transfers, const home_change *change) {
    storage *storage = storage_of(change->array);
    const home *present = &change->array->home;
    if (home_extends(&change->home, present))
        return SPW_OK;
    uint64_t kept = home_extends(present, &change->home) ? change->home.kept : 0;
    span lost = {present->first + kept, present->first + present->kept};
    spw_status status = home_forget(storage, change->dead);
    if (!status)
        status = home_write_back(transfers, storage, lost);
    if (!status)
        status = home_forget(storage, lost);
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

spw_status home_grow(pool *pool, const home_change *change) {
    storage *storage = storage_of(change->array);
    home *present = &change->array->home, wanted = change->home;
    while (!home_extends(present, &wanted)) {
        home next = wanted;
        uint64_t bytes = home_whole_bytes(&wanted);
        if (wanted.form == HOME_PIECES) {
            bytes = min_u64(wanted.piece, wanted.kept - present->kept);
            next.kept = present->kept + bytes;
        }
        spw_status status = add_buffer(pool, storage, bytes, wanted.form == HOME_WHOLE_IN_HOST);
        if (status)
            return status;
        *present = next;
    }
    return SPW_OK;
}

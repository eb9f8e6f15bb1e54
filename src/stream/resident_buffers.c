#include "stream/resident_buffers.h"

enum {
    /* With more idle buffers than this, their sizes evidently do not recur. */
    MOST_IDLE = 256
};

device_address resident_locate(const array_state *state, span *stretch) {
    const resident_buffer *resident = &state->place.resident;
    if (resident->form != RESIDENT_PIECES)
        return (device_address){state->buffers[0], resident->margin + stretch->begin};
    uint64_t at = resident_kept_before(resident, stretch->begin), index = at / resident->piece;
    stretch->end = min_u64(stretch->end, stretch->begin + resident->piece - at % resident->piece);
    return (device_address){state->buffers[index], at % resident->piece};
}

spw_status resident_write_back(transfers *transfers, array_state *state, span bytes) {
    range_set *dirty = &state->place.dirty;
    if (range_set_bytes(dirty, bytes) == 0)
        return SPW_OK;
    spw_status status = SPW_OK;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        if (!range_set_starts(dirty, &part))
            continue;
        device_address from = resident_locate(state, &part);
        status =
            transfers_download(transfers, (array_copy){state, strided_of(part), .address = from});
    }
    status = transfers_drain(transfers, status);
    return status ? status : range_set_remove(dirty, bytes);
}

spw_status resident_forget(array_state *state, span bytes) {
    spw_status status = range_set_remove(&state->place.dirty, bytes);
    return status ? status : range_set_remove(&state->place.on_device, bytes);
}

static void release_down_to(pool *pool, array_state *state, uint64_t kept) {
    resident_buffer *resident = &state->place.resident;
    if (resident->form != RESIDENT_PIECES) {
        state->buffer_count = 0;
        pooled whole = {state->buffers[0], .bytes = resident_whole_bytes(resident)};
        if (state->recurs && resident->form == RESIDENT_WHOLE && pool->idle_count < MOST_IDLE)
            pool_put_aside(pool, whole);
        else
            pool_release(pool, whole, resident->form == RESIDENT_WHOLE_IN_HOST);
    }
    while (state->buffer_count && resident->kept > kept) {
        uint64_t begin = --state->buffer_count * resident->piece;
        pool_release(pool,
                     (pooled){state->buffers[state->buffer_count], .bytes = resident->kept - begin},
                     false);
        resident->kept = begin;
    }
    if (state->buffer_count == 0)
        *resident = (struct resident_buffer){0};
}

void resident_release(pool *pool, array_state *state) {
    if (state->place.fixed)
        return;
    release_down_to(pool, state, 0);
    range_set_free(&state->place.dirty);
    range_set_free(&state->place.on_device);
}

spw_status resident_shrink(transfers *transfers, const resident_change *change) {
    array_state *state = array_state_of(change->array);
    const resident_buffer *present = &change->array->resident;
    if (resident_extends(&change->resident, present))
        return SPW_OK;
    uint64_t kept = resident_extends(present, &change->resident) ? change->resident.kept : 0;
    span lost = {resident_position(present, kept), change->array->bytes};
    spw_status status = resident_forget(state, change->dead);
    if (!status)
        status = resident_write_back(transfers, state, lost);
    if (!status)
        status = resident_forget(state, lost);
    if (!status)
        release_down_to(transfers->pool, state, kept);
    return status;
}

spw_status resident_grow(pool *pool, const resident_change *change) {
    array_state *state = array_state_of(change->array);
    resident_buffer *present = &change->array->resident, wanted = change->resident;
    while (!resident_extends(present, &wanted)) {
        resident_buffer next = wanted;
        uint64_t bytes = resident_whole_bytes(&wanted);
        if (wanted.form == RESIDENT_PIECES) {
            bytes = min_u64(wanted.piece, wanted.kept - present->kept);
            next.kept = present->kept + bytes;
        }
        if (!grow_in_place(&state->buffers, state->buffer_count, &state->buffer_capacity,
                           sizeof(device_buffer *)))
            return fail_no_memory();
        spw_status status = pool_take(pool, bytes, wanted.form == RESIDENT_WHOLE_IN_HOST,
                                      &state->buffers[state->buffer_count]);
        if (status)
            return status;
        state->buffer_count++;
        *present = next;
    }
    return SPW_OK;
}

/* The host's access to some bytes of an array. Other programs read and write their buffers in this
 * way, often a few bytes at a time. */
#include "runtime/runtime.h"
#include "stream/resident_buffers.h"

bool engine_part_is_pending(const spw_array *array, span bytes, spw_access mode) {
    const spw_context *context = array->context;
    reach_kind conflict = mode == SPW_ACCESS_READ ? WRITTEN : TOUCHED;
    for (size_t k = array->pending ? context->chain_count : 0; k--;) {
        const use *use = launch_use_of(context->chain[k], &array->state.place);
        if (use && !span_is_empty(span_overlap(use_span(context->chain[k], use, conflict), bytes)))
            return true;
    }
    return false;
}

/* Launches that were left behind would cost a further pass, so none is. */
static spw_status run_for_part(spw_array *array, span bytes, spw_access mode) {
    placement *place = &array->state.place;
    if (!engine_part_is_pending(array, bytes, mode))
        return SPW_OK;
    place->wanted = mode != SPW_ACCESS_OVERWRITE && span_bytes(bytes) > place->bytes / 2;
    spw_status status = engine_run_until(array->context, engine_last_launch(array->context));
    place->wanted = false;
    return status;
}

spw_status engine_open_part(spw_array *array, span bytes, spw_access mode) {
    array_state *state = &array->state;
    spw_status status = array_check_contents(array);
    if (!status)
        status = run_for_part(array, bytes, mode);
    if (!status && mode != SPW_ACCESS_OVERWRITE)
        status = chain_fetch(array->context, array, bytes);
    if (status || mode == SPW_ACCESS_READ)
        return status;
    status = array_state_reserve(state);
    if (!status)
        status = resident_forget(state, bytes);
    return status ? status : array_state_mark_written(state, bytes);
}

spw_status engine_read(spw_array *array, span bytes, void *to) {
    return array_state_read(&array->state, bytes, to);
}

/* Programs fill an array from front to back, so it is full once its last byte is written. */
spw_status engine_write(spw_array *array, span bytes, const void *from) {
    spw_status status = array_state_write_region(&array->state, strided_of(bytes), from);
    if (!status && bytes.end == array->layout.bytes && !array->state.place.blank.count)
        array_pin_if_streamed(array);
    return status;
}

void engine_discard_part(spw_array *array, span bytes) {
    array_state_discard(&array->state, bytes);
}

spw_status engine_wrap_pinned(spw_context *engine, void *memory, uint64_t bytes,
                              spw_array **array) {
    spw_status status = spw_array_wrap(engine, memory, SPW_TYPE_UINT8, 1, &bytes, array);
    if (!status)
        (*array)->state.has_one_pin = (*array)->state.pins_ended = true;
    return status;
}

#include "plan/window.h"

enum {
    MOST_SEPARATE_LAYERS = 64
};

uint64_t pass_array_bytes_in(const pass_array *self, const range_set *set, span bytes, span dead) {
    if (layering_is_flat(self->shape))
        return range_set_bytes(set, bytes) - range_set_bytes(set, span_overlap(bytes, dead));
    double share =
        (double)range_set_bytes(set, placement_all(self->place)) / (double)self->place->bytes;
    return (uint64_t)(share * (double)pass_array_bytes(self, bytes, dead));
}

window_kind window_choose(const pass_array *array, bool in_core) {
    if (in_core || array->whole)
        return WINDOW_IN_PLACE;
    if (layering_is_mapped(array->shape))
        return WINDOW_MAPPED;
    if (array->shape.layers == 1)
        return WINDOW_SLIDING;
    return array->shape.layers > MOST_SEPARATE_LAYERS ? WINDOW_PACKED : WINDOW_LAYERED;
}

resident_buffer window_resident_buffer(const pass_array *array, const limits *limits) {
    const resident_buffer *present = &array->place->resident;
    resident_form form = array->in_host && array->whole ? RESIDENT_WHOLE_IN_HOST : RESIDENT_WHOLE;
    if (array->place->fixed || (present->form == form && !(array->constant && present->margin)))
        return *present;
    resident_buffer wanted = {form, array->place->bytes,
                              .margin = round_up(array->margin, ALIGNMENT)};
    /* A plain launch has no margin either, so lack of room for one is no reason to refuse. */
    if (array->constant || resident_whole_bytes(&wanted) > limits->block)
        wanted.margin = 0;
    return wanted;
}

/* The last term lets the origin be rounded down. */
static uint64_t with_margins(const pass_array *array, uint64_t bytes) {
    return round_up(bytes + 2 * array->margin, ALIGNMENT) + ALIGNMENT;
}

size_t window_backing(const pass_array *array, span backed[MOST_MAPPED_LAYERS]) {
    const mapped_layers *layers = &array->shape.mapped;
    const uint64_t bytes = with_margins(array, array->widest);
    size_t count = 0;
    for (layer_set left = layers->touched; left; left &= left - 1) {
        uint64_t start = layer_set_first(left) * layers->stride;
        span own = {round_down(start, layers->granule), round_up(start + bytes, layers->granule)};
        if (count && own.begin <= backed[count - 1].end)
            backed[count - 1].end = own.end;
        else
            backed[count++] = own;
    }
    return count;
}

static uint64_t backed_bytes(const pass_array *array) {
    span backed[MOST_MAPPED_LAYERS];
    uint64_t bytes = 0;
    for (size_t i = window_backing(array, backed); i--;)
        bytes += span_bytes(backed[i]);
    return bytes;
}

uint64_t window_pitch(const pass_array *array) {
    return array->kind == WINDOW_MAPPED ? array->shape.layer_bytes : array->widest;
}

uint64_t window_buffer_bytes(const pass_array *array) {
    switch (array->kind) {
    case WINDOW_IN_PLACE:
        break;
    case WINDOW_SLIDING:
    case WINDOW_LAYERED:
    case WINDOW_PACKED:
        return with_margins(array, array->shape.layers * array->widest);
    case WINDOW_MAPPED:
        return backed_bytes(array);
    }
    return 0;
}

int64_t window_origin(const pass_array *array, span needed, uint64_t first_row) {
    switch (array->kind) {
    case WINDOW_IN_PLACE:
        break;
    case WINDOW_SLIDING:
    case WINDOW_MAPPED: {
        int64_t lowest = (int64_t)min_u64(needed.begin, INT64_MAX / 2) - (int64_t)array->margin;
        return lowest - modulo_i64(lowest + (int64_t)array->shape.mapped.start, ALIGNMENT);
    }
    case WINDOW_LAYERED:
    case WINDOW_PACKED:
        return (int64_t)(first_row * array->shape.row_bytes) -
               (int64_t)round_up(array->margin, ALIGNMENT);
    }
    return -(int64_t)array->place->resident.margin;
}

uint64_t window_saved_bytes(const pass_array *array) {
    if (!array->shape.periodic || !array->writes)
        return 0;
    uint64_t period = array->shape.layer_bytes;
    span beyond = {array->start_offset + period, array->touched.end};
    bool is_fetched = pass_array_bytes(array, beyond, array->dead_before) > 0;
    return is_fetched ? min_u64(span_bytes(beyond), period) : 0;
}

/* Buffers in the engine, and the program's commands that move their bytes. Recorded launches must
 * keep waiting wherever they can, since running them early costs a pass over all of their data. */
#include <stdlib.h>

#include "interpose/stream/streamer.h"

enum {
    /* A write of up to this share of its buffer is recorded, if launches must see the old bytes. */
    RECORDED_WRITE_SHARE = 16,
    /* Such a buffer holds parameters or a few sums, and kernels use all of it. A recorded command
     * that wrote it would end the pass, so the host writes a new array for it instead. */
    SMALL_BUFFER_BYTES = 1 << 14,
    /* The rows of a box are recorded as separate commands, up to this many. */
    MOST_RECORDED_ROWS = 16,
    /* More rows are copied by a work-item each, if they are no longer than this. */
    MOST_NARROW_ROW_BYTES = 1024
};

static spw_status create_array(const streamer *self, uint64_t bytes, spw_array **array) {
    return spw_array_create(self->engine, SPW_TYPE_UINT8, 1, &bytes, array);
}

static spw_status write_now(spw_array *array, span bytes, const void *from) {
    spw_status status = engine_open_part(array, bytes, SPW_ACCESS_OVERWRITE);
    return status ? status : engine_write(array, bytes, from);
}

/* A loop that fills a new buffer at each step would otherwise keep a thousand of them alive. */
static spw_status drop_array(streamer *self, spw_array *array) {
    const spw_array_info *info = spw_array_description(array);
    if (info->backing != SPW_BACKING_NONE)
        self->dropped_bytes += info->bytes;
    spw_status status = spw_array_destroy(array);
    bool keeps_too_much = self->dropped_bytes > max_u64(self->attached_bytes, self->most_bytes);
    return status || !keeps_too_much ? status : spw_finish(self->engine);
}

/* ---- Attaching */

spw_status streamer_attach(streamer *self, const object *root, allocation_record *record,
                           void *pinned) {
    const tracked_memory *memory = &root->memory;
    spw_array *array = NULL;
    spw_status status = pinned ? engine_wrap_pinned(self->engine, pinned, memory->bytes, &array)
                               : create_array(self, memory->bytes, &array);
    if (!status && memory->host_pointer)
        status = write_now(array, span_at(0, memory->bytes), memory->host_pointer);
    if (status) {
        (void)spw_array_destroy(array);
        return status;
    }
    streamed_buffer *buffer = self->owner.buffer_of(root);
    *buffer = (streamed_buffer){array, record, pinned != NULL, .next = self->buffers};
    if (self->buffers)
        self->buffers->previous = buffer;
    self->buffers = buffer;
    self->buffer_count++;
    self->attached_bytes += memory->bytes;
    return SPW_OK;
}

spw_status streamer_detach(streamer *self, const object *root, bool keeps_contents) {
    streamed_buffer *buffer = self->owner.buffer_of(root);
    const span all = span_at(0, root->memory.bytes);
    if (keeps_contents && buffer->is_wrapped) {
        streamer_begin_work(self);
        spw_status status =
            streamer_end_work(self, engine_open_part(buffer->array, all, SPW_ACCESS_WRITE));
        if (status)
            return status;
    }
    *(buffer->previous ? &buffer->previous->next : &self->buffers) = buffer->next;
    if (buffer->next)
        buffer->next->previous = buffer->previous;
    self->buffer_count--;
    self->attached_bytes -= root->memory.bytes;
    streamer_count_traffic(buffer);
    streamer_begin_work(self);
    spw_status status = spw_array_discard(buffer->array);
    if (!status)
        status = drop_array(self, buffer->array);
    *buffer = (streamed_buffer){0};
    streamer_owe(self, streamer_end_work(self, status));
    return SPW_OK;
}

/* ---- Spans */

/* The program's memory behind a buffer may be read-only, so it is written only if it must be. */
static spw_status read_span(const streamer *self, const object *root, span bytes, char *to) {
    const streamed_buffer *buffer = self->owner.buffer_of(root);
    const char *behind = root->memory.host_pointer;
    if (behind && to == behind + bytes.begin && !buffer->is_changed)
        return SPW_OK;
    spw_status status = engine_open_part(buffer->array, bytes, SPW_ACCESS_READ);
    return status ? status : engine_read(buffer->array, bytes, to);
}

static bool can_replace_array(const streamer *self, const object *root, span written) {
    const streamed_buffer *buffer = self->owner.buffer_of(root);
    const span all = span_at(0, root->memory.bytes);
    return !buffer->is_wrapped && (span_holds(written, all) ||
                                   (all.end <= SMALL_BUFFER_BYTES &&
                                    !engine_part_is_pending(buffer->array, all, SPW_ACCESS_READ)));
}

/* The recorded launches keep the old array, and so need not run. */
static spw_status replace_array(streamer *self, const object *root, span written,
                                const char *from) {
    streamed_buffer *buffer = self->owner.buffer_of(root);
    const span all = span_at(0, root->memory.bytes);
    spw_array *fresh = NULL;
    spw_status status = create_array(self, all.end, &fresh);
    if (!status && !span_holds(written, all)) {
        char kept[SMALL_BUFFER_BYTES];
        if (!(status = read_span(self, root, all, kept)))
            status = write_now(fresh, all, kept);
    }
    if (!status)
        status = write_now(fresh, written, from);
    if (status) {
        (void)spw_array_destroy(fresh);
        return status;
    }
    streamer_count_traffic(buffer);
    spw_array *old = buffer->array;
    buffer->array = fresh;
    buffer->up_bytes = buffer->down_bytes = 0;
    return drop_array(self, old);
}

static spw_status record_write(streamer *self, spw_array *array, span bytes, const char *from) {
    uint64_t count = span_bytes(bytes);
    if (count <= ENGINE_PATTERN_BYTES) {
        char pattern[ENGINE_PATTERN_BYTES] = {0};
        return engine_fill(array, bytes.begin, count, memcpy(pattern, from, count), sizeof pattern);
    }
    spw_array *source = NULL;
    spw_status status = create_array(self, count, &source);
    if (!status)
        status = write_now(source, span_at(0, count), from);
    if (!status)
        status = engine_copy(array, bytes.begin, source, 0, count);
    if (!status)
        return drop_array(self, source);
    (void)spw_array_destroy(source);
    return status;
}

/* Whether the engine has turned a command away for its budget, and has lost nothing by that. */
static bool is_refusal(const streamer *self, spw_status status, uint64_t last_launch) {
    return status == SPW_ERROR_DEVICE_MEMORY && engine_last_launch(self->engine) == last_launch;
}

static spw_status write_span(streamer *self, const object *root, span bytes, const char *from) {
    streamed_buffer *buffer = self->owner.buffer_of(root);
    uint64_t count = span_bytes(bytes), last_launch = engine_last_launch(self->engine);
    buffer->is_changed = true;
    if (!engine_part_is_pending(buffer->array, bytes, SPW_ACCESS_WRITE))
        return write_now(buffer->array, bytes, from);
    if (can_replace_array(self, root, bytes))
        return replace_array(self, root, bytes, from);
    if (count <= max_u64(root->memory.bytes / RECORDED_WRITE_SHARE, ENGINE_PATTERN_BYTES)) {
        spw_status status = record_write(self, buffer->array, bytes, from);
        if (!is_refusal(self, status, last_launch))
            return status;
    }
    return write_now(buffer->array, bytes, from);
}

spw_status streamer_read(streamer *self, const object *root, span bytes, void *to) {
    streamer_begin_work(self);
    return streamer_end_work(self, read_span(self, root, bytes, to));
}

spw_status streamer_write(streamer *self, const object *root, span bytes, const void *from) {
    streamer_begin_work(self);
    return streamer_end_work(self, write_span(self, root, bytes, from));
}

/* ---- Commands. A span is a box of one row. */

/* One side of a command. Host memory has no `root`, and its bytes are addresses. */
typedef struct box_side {
    bool is_host;
    const object *root;
    span hull;
    box_pitches pitches;
} box_side;

typedef struct box_move {
    streamer *streamer;
    box_side from, to;
    uint64_t row_bytes, rows, slices;
} box_move;

static box_side side_of(const memory_use *use) {
    return (box_side){false, use->memory->memory.root, memory_in_root(use->memory, use->bytes),
                      use->pitches};
}

static box_move box_of(streamer *self, const submission *call) {
    const memory_use *first = call->uses;
    const box_side host = {true, NULL, call->host.addresses, call->host.pitches};
    box_move box = {
        self, side_of(first), call->count > 1 ? side_of(first + 1) : host, first->volume, 1, 1};
    if (first->access == USE_WRITES) {
        box.to = box.from;
        box.from = host;
    }
    if (first->region &&
        max_u64(span_bytes(box.from.hull), span_bytes(box.to.hull)) > first->volume) {
        box.row_bytes = first->region[0];
        box.rows = first->region[1];
        box.slices = first->region[2];
    }
    return box;
}

static span row_of(const box_move *box, const box_side *side, uint64_t index) {
    return span_at(side->hull.begin + index % box->rows * side->pitches.row +
                       index / box->rows * side->pitches.slice,
                   box->row_bytes);
}

static spw_array *array_on(const box_move *box, const box_side *side) {
    return box->streamer->owner.buffer_of(side->root)->array;
}

/* Whether a copy or a fill is better done as a write from the host. */
static bool suits_host(const streamer *self, const object *root, span written) {
    return root->memory.bytes <= SMALL_BUFFER_BYTES && can_replace_array(self, root, written);
}

static spw_status fill(streamer *self, box_side target, struct fill_pattern pattern) {
    uint64_t count = span_bytes(target.hull);
    if (!suits_host(self, target.root, target.hull))
        return engine_fill(self->owner.buffer_of(target.root)->array, target.hull.begin, count,
                           pattern.value, pattern.bytes);
    char bytes[SMALL_BUFFER_BYTES];
    for (uint64_t at = 0; at < count; at += pattern.bytes)
        memcpy(bytes + at, pattern.value, pattern.bytes);
    return write_span(self, target.root, target.hull, bytes);
}

/* Moves one row as a command of its own, which is recorded if it can be. */
static spw_status move_row(const box_move *box, uint64_t index) {
    span from = row_of(box, &box->from, index), to = row_of(box, &box->to, index);
    if (box->from.is_host)
        return write_span(box->streamer, box->to.root, to, as_pointer(from.begin));
    if (box->to.is_host)
        return read_span(box->streamer, box->from.root, from, as_pointer(to.begin));
    spw_array *source = array_on(box, &box->from);
    if (!suits_host(box->streamer, box->to.root, to) ||
        engine_part_is_pending(source, from, SPW_ACCESS_READ))
        return engine_copy(array_on(box, &box->to), to.begin, source, from.begin, box->row_bytes);
    char bytes[SMALL_BUFFER_BYTES];
    spw_status status = read_span(box->streamer, box->from.root, from, bytes);
    return status ? status : write_span(box->streamer, box->to.root, to, bytes);
}

/* Many rows are moved by the host, once it has everything from the first to the last. */
static spw_status move_on_host(const box_move *box) {
    spw_array *source = box->from.is_host ? NULL : array_on(box, &box->from);
    spw_array *target = box->to.is_host ? NULL : array_on(box, &box->to);
    char *between = source && target ? malloc(box->row_bytes) : NULL;
    spw_status status = source && target && !between ? fail_no_memory() : SPW_OK;
    /* The source is opened first, because opening it may run launches that use the target. */
    if (!status && source)
        status = engine_open_part(source, box->from.hull, SPW_ACCESS_READ);
    if (!status && target)
        status = engine_open_part(target, box->to.hull, SPW_ACCESS_WRITE);
    for (uint64_t i = 0; !status && i < box->rows * box->slices; i++) {
        span from = row_of(box, &box->from, i), to = row_of(box, &box->to, i);
        char *row = between ? between : as_pointer(source ? to.begin : from.begin);
        if (source)
            status = engine_read(source, from, row);
        if (!status && target)
            status = engine_write(target, to, row);
    }
    free(between);
    return status;
}

/* Programs copy columns in this way at every step, for periodic borders. */
static spw_status record_narrow_copy(const box_move *box) {
    spw_status status = SPW_OK;
    for (uint64_t first = 0; !status && first < box->rows * box->slices; first += box->rows) {
        const strided_span to = {row_of(box, &box->to, first), box->rows, box->to.pitches.row};
        const strided_span from = {row_of(box, &box->from, first), box->rows,
                                   box->from.pitches.row};
        status = engine_copy_rows(array_on(box, &box->to), to, array_on(box, &box->from), from);
    }
    return status;
}

static spw_status move(streamer *self, const submission *call) {
    const memory_use *last = &call->uses[call->count - 1];
    const box_side target = side_of(last);
    self->owner.buffer_of(target.root)->is_changed |= last->access == USE_WRITES;
    if (call->operation == OPERATION_COPY && call->count == 1)
        return fill(self, target, call->pattern);
    const box_move box = box_of(self, call);
    if (box.rows * box.slices > MOST_RECORDED_ROWS) {
        uint64_t last_launch = engine_last_launch(self->engine);
        if (call->count == 1 || box.slices > MOST_RECORDED_ROWS ||
            box.row_bytes > MOST_NARROW_ROW_BYTES)
            return move_on_host(&box);
        spw_status status = record_narrow_copy(&box);
        return is_refusal(self, status, last_launch) ? move_on_host(&box) : status;
    }
    spw_status status = SPW_OK;
    for (uint64_t i = 0; !status && i < box.rows * box.slices; i++)
        status = move_row(&box, i);
    return status;
}

spw_status streamer_move(streamer *self, const submission *call) {
    streamer_begin_work(self);
    return streamer_end_work(self, move(self, call));
}

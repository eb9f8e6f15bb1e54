/* Copies and fills. The driver does them wherever the memory is, unless an allocation is absent.
 * Then the streamer serves them if it can. */
#include <stdlib.h>

#include "interpose/cuda/allocations.h"

enum {
    POINTER_MEMORY_TYPE = 2,
    POINTER_ON_HOST = 4,
    POINTER_IS_MANAGED = 8
};

/* The address alone tells on which side it lies, whatever the program has said. */
typedef struct copy_side {
    cuda_pointer start; /* zero for a CUDA array, and for the source of a fill */
    box_pitches pitches;
    cuda_allocation *allocation;
} copy_side;

typedef struct copy_request {
    copy_side from, to;
    size_t region[3];   /* bytes, rows and slices */
    bool is_irregular;  /* only the driver can tell what it does, or whether it is valid */
    size_t value_bytes; /* zero unless it is a fill */
    unsigned value;
} copy_request;

static uint64_t volume_of(const copy_request *self) {
    return multiply_or_max(multiply_or_max(self->region[0], self->region[1]), self->region[2]);
}

/* The addresses from the first byte to the last. */
static span hull_of(const copy_request *self, const copy_side *side) {
    uint64_t last_row = add_or_max(multiply_or_max(self->region[1] - 1, side->pitches.row),
                                   multiply_or_max(self->region[2] - 1, side->pitches.slice));
    return span_at(side->start, add_or_max(last_row, self->region[0]));
}

/* False if the side runs past its allocation, which the driver would not notice in the rounding. */
static bool find_allocation(const copy_request *self, copy_side *side) {
    side->allocation = allocation_at(side->start);
    return !side->allocation ||
           hull_of(self, side).end <= side->allocation->address + size_of(side->allocation);
}

/* Modules' variables, managed memory and the program's own mappings are the driver's to copy. */
static bool is_host_memory(cuda_pointer address) {
    int attributes[] = {POINTER_MEMORY_TYPE, POINTER_ON_HOST, POINTER_IS_MANAGED};
    unsigned type = 0, is_managed = 0;
    void *on_host = NULL, *values[] = {&type, &on_host, &is_managed};
    return address &&
           driver.cuPointerGetAttributes(COUNT_OF(attributes), attributes, values, address) == 0 &&
           (!type || (type == MEMORY_OF_HOST && !is_managed && (uintptr_t)on_host == address));
}

static size_t list_allocations(const copy_request *self, cuda_allocation *used[2]) {
    size_t count = 0;
    if (self->from.allocation)
        used[count++] = self->from.allocation;
    if (self->to.allocation && self->to.allocation != self->from.allocation)
        used[count++] = self->to.allocation;
    return count;
}

/* ---- Serving */

/* An allocation that only lacks backing goes to the streamer if the device has no room for it,
 * unless the program's kernels would take it straight back. */
static bool should_serve(const copy_request *self, tracked_context *context) {
    cuda_allocation *used[2];
    size_t count = list_allocations(self, used);
    bool wants_streamer = false;
    for (size_t i = 0; i < count; i++)
        wants_streamer |= is_streamed(used[i]) ||
                          (used[i]->is_absent && !runs_whole_lately() &&
                           (spill_settings.streams_all ||
                            !pool_has_room(pool_holding(used[i]), missing_bytes(used[i]))));
    return wants_streamer && context && !self->is_irregular &&
           (self->from.allocation || self->value_bytes || is_host_memory(self->from.start)) &&
           (self->to.allocation || is_host_memory(self->to.start)) &&
           !check_streamable(context, used, count) && !open_streamer(context);
}

static memory_use use_of(const copy_request *self, const copy_side *side, unsigned access) {
    span hull = hull_of(self, side);
    return (memory_use){.memory = side->allocation->self,
                        .access = access,
                        .bytes = span_at(hull.begin - side->allocation->address, span_bytes(hull)),
                        .volume = volume_of(self),
                        .region = self->region,
                        .pitches = side->pitches};
}

/* The engine fills only plain spans. Rows with gaps between them are written from one row of the
 * host's. */
static spw_status fill_rows(const copy_request *self, streamer *owner, submission *call) {
    char *row = malloc(self->region[0]);
    if (!row)
        return fail_no_memory();
    for (size_t at = 0; at < self->region[0]; at += self->value_bytes)
        memcpy(row + at, &self->value, self->value_bytes);
    call->operation = OPERATION_TRANSFER;
    call->host = (struct host_side){.addresses = addresses_at(row, self->region[0])};
    spw_status status = streamer_move(owner, call);
    free(row);
    return status;
}

static int serve(const copy_request *self, tracked_context *context) {
    memory_use uses[2];
    submission call = {.uses = uses, .operation = OPERATION_COPY};
    if (self->from.allocation)
        uses[call.count++] = use_of(self, &self->from, USE_READS);
    if (self->to.allocation)
        uses[call.count++] = use_of(self, &self->to, USE_WRITES);
    if (self->value_bytes) {
        call.pattern = (struct fill_pattern){&self->value, self->value_bytes};
    } else if (call.count == 1) {
        const copy_side *host = self->from.allocation ? &self->to : &self->from;
        call.operation = OPERATION_TRANSFER;
        call.host = (struct host_side){hull_of(self, host), self->region[0], host->pitches};
    }
    cuda_allocation *used[2];
    if (gather(context, used, list_allocations(self, used), call.operation != OPERATION_TRANSFER))
        return TO_DRIVER;
    bool has_gaps = self->value_bytes && span_bytes(uses->bytes) > uses->volume;
    return code_of_status(has_gaps ? fill_rows(self, context->streamer, &call)
                                   : streamer_move(context->streamer, &call));
}

/* ---- Admitting */

static bool has_absent_side(const copy_request *self) {
    return (self->from.allocation && self->from.allocation->is_absent) ||
           (self->to.allocation && self->to.allocation->is_absent);
}

static int place_sides(const copy_request *self) {
    cuda_allocation *used[2];
    int code = 0;
    for (size_t i = 0, count = list_allocations(self, used); !code && i < count; i++)
        code = place(used[i], used[i]->is_absent && !is_streamed(used[i]));
    return code ? code : TO_DRIVER;
}

static void note_use(const copy_request *self) {
    cuda_allocation *from = self->from.allocation, *to = self->to.allocation, *used[2];
    for (size_t i = 0, count = list_allocations(self, used); i < count; i++)
        history_note_use(&used[i]->history, work.tick);
    if (from && !to)
        from->record->read_bytes += volume_of(self);
    if (to && !from && !self->value_bytes)
        to->record->written_bytes += volume_of(self);
}

static bool find_allocations(copy_request *self) {
    cuda_allocation *used[2];
    bool is_valid = find_allocation(self, &self->from) && find_allocation(self, &self->to);
    work.tick++;
    for (size_t i = 0, count = is_valid ? list_allocations(self, used) : 0; i < count; i++)
        used[i]->needed_at = work.tick;
    return is_valid;
}

/* A served transfer touches the host's memory at once, so it first waits for its stream. Other
 * threads may change anything during that wait. */
static int admit(copy_request *self, cuda_stream stream) {
    enter();
    if (volume_of(self) == 0)
        return command_admitted(TO_DRIVER);
    if (!find_allocations(self))
        return command_admitted(CUDA_INVALID_VALUE);
    int code = take_owed_code();
    tracked_context *context = has_absent_side(self) ? context_current() : NULL;
    bool serves = !code && context && should_serve(self, context);
    if (serves)
        code = keep_place_in_stream(context, stream);
    if (serves && !code && !self->value_bytes && !(self->from.allocation && self->to.allocation)) {
        unlock();
        code = cu.cuStreamSynchronize(stream);
        enter();
        code = code || find_allocations(self) ? code : CUDA_INVALID_VALUE;
        serves = !code && should_serve(self, context = context_current());
    }
    if (!code)
        code = serves ? serve(self, context) : TO_DRIVER;
    if (code == TO_DRIVER)
        code = place_sides(self);
    if (code == TO_DRIVER || !code)
        note_use(self);
    return command_admitted(code);
}

int admit_copy(cuda_pointer to, cuda_pointer from, size_t bytes, cuda_stream stream) {
    copy_request request = {{.start = from}, {.start = to}, .region = {bytes, 1, 1}};
    return admit(&request, stream);
}

static copy_side side_of_box(const cuda_box_side *given, copy_request *request) {
    if (given->memory_type == MEMORY_OF_ARRAY)
        return (copy_side){0};
    box_pitches pitches = {given->pitch, multiply_or_max(given->pitch, given->height)};
    const size_t *region = request->region;
    bool has_rows = region[1] > 1 || given->y, has_slices = region[2] > 1 || given->z;
    request->is_irregular |=
        ((has_rows || has_slices) && given->pitch < add_or_max(given->x, region[0])) ||
        (has_slices && given->height < add_or_max(given->y, region[1]));
    uint64_t base = given->memory_type == MEMORY_OF_HOST ? (uintptr_t)given->host : given->device;
    return (copy_side){.start = base + given->x + given->y * pitches.row + given->z * pitches.slice,
                       .pitches = pitches};
}

int admit_box(const cuda_box_copy *copy, cuda_stream stream) {
    if (!copy)
        return admit_harmless();
    copy_request request = {.region = {copy->width, copy->height, copy->depth}};
    request.from = side_of_box(&copy->from, &request);
    request.to = side_of_box(&copy->to, &request);
    return admit(&request, stream);
}

static cuda_box_side box_side_of_rows(const cuda_copy_side *side) {
    return (cuda_box_side){side->x,
                           side->y,
                           .memory_type = side->memory_type,
                           .host = side->host,
                           .device = side->device,
                           .pitch = side->pitch};
}

int admit_rows(const cuda_rows_copy *copy, cuda_stream stream) {
    if (!copy)
        return admit_harmless();
    const cuda_box_copy box = {box_side_of_rows(&copy->from), box_side_of_rows(&copy->to),
                               copy->width, copy->height, 1};
    return admit_box(&box, stream);
}

int admit_fill(cuda_pointer to, size_t pitch, unsigned value, size_t value_bytes, size_t width,
               size_t height, cuda_stream stream) {
    uint64_t row_bytes = multiply_or_max(width, value_bytes);
    copy_request request = {.to = {.start = to, .pitches = {.row = pitch}},
                            .region = {row_bytes, height, 1},
                            .is_irregular =
                                to % value_bytes ||
                                (height > 1 && (pitch < row_bytes || pitch % value_bytes)),
                            .value_bytes = value_bytes,
                            .value = value};
    return admit(&request, stream);
}

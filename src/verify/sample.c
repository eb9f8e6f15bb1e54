/* Sizing a sample's guarded buffers from the declaration, and finding room for them. */
#include "verify/sample.h"

#include <stdlib.h>

#include "base/system.h"

/* Beyond an array's ends, a guard need only catch a kernel that forgot to test its index. */
#define GUARD_PAST_THE_END (16 * KIB)

static uint64_t group_size(const launch *launch) {
    return launch->grid.local[launch->grid.cut];
}

uint64_t sample_groups_of(const launch *launch) {
    return divide_up(launch->real_items, group_size(launch));
}

sample_frame sample_frame_with(const sample *self, uint64_t further) {
    extent wider = self->launch->extent;
    if (!wider.rows_a_group)
        return (sample_frame){0};
    wider.halo += further;
    uint64_t lead = wider.wraps ? divide_up(extent_pad(&wider), wider.rows_a_group) : 0;
    span groups = {self->groups.begin + lead, self->groups.end + lead};
    frame frame = extent_frame(&wider, &self->launch->grid, groups);
    return (sample_frame){(int64_t)frame.first_group - (int64_t)lead, .length = frame.length};
}

spw_span frame_rows(const sample_frame *self, const extent *extent) {
    int64_t first = self->first_group * (int64_t)extent->rows_a_group;
    return (spw_span){first, first + (int64_t)self->length};
}

spw_span buffer_held(const guarded_buffer *self, const sample *sample, const sample_frame *frame) {
    const layering *shape = &self->use->shape;
    spw_span rows = frame_rows(frame, &sample->launch->extent);
    return shape->layers == 1 ? self->held : signed_scale(rows, (int64_t)shape->row_bytes);
}

static spw_span declared_bytes(const sample *self, const use *use, reach_kind reach) {
    const launch *launch = self->launch;
    if (reach == WRITTEN && !use->writes)
        return (spw_span){0, 0};
    uint64_t first = self->groups.begin;
    span reached = use_reach(launch, use, reach, self->groups);
    spw_span result = {(int64_t)reached.begin, (int64_t)reached.end};
    for (size_t i = 0; use->shape.periodic && i < use->rule_count; i++) {
        const rule *rule = &use->rules[i];
        int64_t begin =
            bound_at(&rule->low, first * group_size(launch), first) * (int64_t)rule->row_bytes;
        if ((reach == TOUCHED || rule->writes) && begin < result.begin)
            result.begin = begin;
    }
    result.end = result.begin + (int64_t)signed_bytes(result);
    return result;
}

/* The bytes that the sample's groups must overwrite. Bytes that other groups may write are left
 * out. */
static spw_span filled_bytes(const sample *self, const use *use) {
    launch part = *self->launch;
    part.first_group = self->groups.begin;
    part.real_items = min_u64(part.real_items, self->groups.end * group_size(&part));
    span filled = span_overlap(use_filled(&part, use), use_exclusive(&part, use, self->groups));
    return span_is_empty(filled) ? (spw_span){0, 0}
                                 : (spw_span){(int64_t)filled.begin, (int64_t)filled.end};
}

/* Rows at the ends of a wrapped extent get writes from the other end in some frames only, so they
 * are not compared. */
static spw_span compared_bytes(const sample *self, const guarded_buffer *buffer) {
    spw_span array = buffer_array(buffer);
    const layering *shape = &buffer->use->shape;
    if (shape->periodic) {
        int64_t shared = (int64_t)(self->launch->extent.write_halo * shape->row_bytes);
        array.begin = buffer->written.end > array.end ? shared : 0;
        array.end -= shared;
    }
    return signed_overlap(buffer->written, array);
}

static spw_status describe_buffers(sample *self, const call *call) {
    if (!(self->buffers = calloc(self->launch->use_count + 1, sizeof *self->buffers)))
        return fail_no_memory();
    for (self->buffer_count = 0; self->buffer_count < self->launch->use_count;
         self->buffer_count++) {
        const use *use = &self->launch->uses[self->buffer_count];
        guarded_buffer *buffer = &self->buffers[self->buffer_count];
        *buffer = (guarded_buffer){.use = use,
                                   .touched = declared_bytes(self, use, TOUCHED),
                                   .written = declared_bytes(self, use, WRITTEN),
                                   .filled = filled_bytes(self, use)};
        buffer->compared = compared_bytes(self, buffer);
        for (size_t i = call->kernel->parameter_count; i--;) {
            if (launch_use_at(self->launch, i) != use)
                continue;
            buffer->type = call->kernel->parameters[i].info.type;
            buffer->element_bytes = call->kernel->parameters[i].info.element_bytes;
            buffer->gives_bounds |= call->tables[i].entries != NULL;
            if (is_real(buffer) && use->accumulates == ACCESS_SUM)
                buffer->repeatability = REPEATS_ROUGHLY;
        }
        bool has_words =
            buffer->type == SPW_TYPE_STRUCT && buffer->element_bytes % sizeof(int32_t) == 0;
        buffer->word = has_words ? sizeof(int32_t) : type_bytes(buffer->type);
        buffer->row_bytes =
            max_u64(use->rule_count ? use->rules[0].row_bytes : 0, buffer->element_bytes);
    }
    return SPW_OK;
}

/* The most bytes of one layer that the array's pointers move for each group. */
static uint64_t bytes_a_group(const sample *self, size_t index) {
    const launch *launch = self->launch;
    uint64_t stride = 0;
    for (size_t i = 0; launch->extent.length && i < launch->argument_count; i++)
        if (launch->links[i].use == index)
            stride = max_u64(stride, launch->extent.bytes_a_group[i]);
    return stride;
}

/* The frame is at least one group wider than a tile's, so that narrower frames can start at other
 * groups. */
static sample_frame widest_frame(const sample *self) {
    uint64_t step = self->launch->extent.rows_a_group, row_bytes = 1;
    for (size_t i = 0; step && i < self->buffer_count; i++)
        row_bytes =
            max_u64(row_bytes, bytes_a_group(self, i) * self->launch->uses[i].shape.layers / step);
    uint64_t rows = max_u64(self->guard.bytes / row_bytes, self->guard.rows);
    rows = min_u64(rows, self->launch->extent.length);
    return sample_frame_with(self, divide_up(max_u64(rows, step), 2));
}

static void size_buffer(const sample *self, size_t index) {
    guarded_buffer *buffer = &self->buffers[index];
    const use *use = buffer->use;
    uint64_t in_rows = max_u64(self->guard.rows * buffer->row_bytes, use->margin);
    int64_t inside = (int64_t)max_u64(
        min_u64(self->guard.bytes, use->shape.layer_bytes + GUARD_PAST_THE_END), in_rows);
    int64_t outside = (int64_t)max_u64(min_u64(self->guard.bytes, GUARD_PAST_THE_END), in_rows);
    spw_span held = {buffer->touched.begin - inside, buffer->touched.end + inside};
    if (!use->shape.periodic)
        held = signed_overlap(held, (spw_span){-outside, buffer_array(buffer).end + outside});
    /* A kernel that wraps within its frame touches the frame's other end, so the buffer holds the
     * whole frame. */
    int64_t stride = (int64_t)bytes_a_group(self, index), first = self->frame.first_group;
    if (stride) {
        uint64_t groups = divide_up(self->frame.length, self->launch->extent.rows_a_group);
        held = signed_hull(held, signed_scale((spw_span){first, first + (int64_t)groups}, stride));
    }
    held.begin &= -(int64_t)ALIGNMENT;
    /* A constant pointer cannot be moved, and its buffer must stay small. */
    buffer->held = use->constant ? buffer_array(buffer) : held;
    buffer->front = use->shape.layers > 1 ? round_up((uint64_t)outside, ALIGNMENT) : 0;
    uint64_t layer_bytes = signed_bytes(buffer_held(buffer, self, &self->frame));
    buffer->memory.bytes =
        max_u64(add_or_max(multiply_or_max(layer_bytes, use->shape.layers), 2 * buffer->front), 4);
}

/* Decides which buffers go to the device and which to host memory, and returns whether all fit.
 * Whole arrays go where a launch would put them, and do not count against the host's room. */
static bool place_buffers(sample *self, const limits *limits, uint64_t host_room,
                          uint64_t *needed) {
    uint64_t room = limits->budget;
    bool fits = true;
    self->frame = widest_frame(self);
    *needed = 0;
    for (size_t i = 0; i < self->buffer_count; i++) {
        guarded_buffer *buffer = &self->buffers[i];
        size_buffer(self, i);
        uint64_t bytes = buffer->memory.bytes, charge = limits_charge(limits, bytes);
        if (bytes <= limits->block)
            *needed = add_or_max(*needed, charge);
        buffer->in_host = charge > room || bytes > limits->block;
        uint64_t *left = buffer->in_host ? &host_room : &room;
        uint64_t taken = !buffer->in_host ? charge : buffer->use->whole ? 0 : bytes;
        bool is_placed = taken <= *left && (!buffer->in_host || bytes <= limits->host_block);
        if (!is_placed && bytes > limits->block)
            *needed = UINT64_MAX;
        fits &= is_placed;
        *left = subtract_or_zero(*left, taken);
    }
    return fits;
}

static void release_buffers(sample *self) {
    for (size_t i = 0; i < self->buffer_count; i++) {
        guarded_buffer *each = &self->buffers[i];
        if (each->memory.buffer)
            pool_release(self->site->pool, each->memory, each->in_host);
        each->memory.buffer = NULL;
    }
}

static spw_status take_buffers(sample *self) {
    uint64_t needed;
    if (!place_buffers(self, &self->site->pool->limits, self->site->host_room, &needed))
        return fail(SPW_ERROR_DEVICE_MEMORY,
                    "a sample of %s with its guards does not fit the %s that the device gives",
                    self->launch->name, sized(self->site->pool->limits.budget).text);
    spw_status status = SPW_OK;
    for (guarded_buffer *each = self->buffers; !status && each < self->buffers + self->buffer_count;
         each++)
        status =
            pool_take(self->site->pool, each->memory.bytes, each->in_host, &each->memory.buffer);
    if (status)
        release_buffers(self);
    return status;
}

spw_status sample_init(sample *self, const verify_site *site, const call *call,
                       const launch *launch, span groups, guard_width wanted) {
    *self = (sample){site,
                     launch,
                     groups,
                     wanted,
                     .expected = malloc(SAMPLE_CHUNK),
                     .found = malloc(SAMPLE_CHUNK)};
    spw_status status =
        self->expected && self->found ? describe_buffers(self, call) : fail_no_memory();
    if (!status)
        status = take_buffers(self);
    while (status == SPW_ERROR_DEVICE_MEMORY && (self->guard.bytes || self->guard.rows > 1)) {
        self->guard = (guard_width){self->guard.bytes > ALIGNMENT ? self->guard.bytes / 2 : 0,
                                    self->guard.rows -
                                        (self->guard.bytes < PAGE_BYTES && self->guard.rows > 1)};
        status = take_buffers(self);
    }
    return status;
}

spw_status sample_least_budget(const call *call, const launch *launch, span groups,
                               const limits *limits, uint64_t host_room, uint64_t *least) {
    sample self = {.launch = launch, .groups = groups, .guard = {0, 1}};
    spw_status status = describe_buffers(&self, call);
    if (!status && place_buffers(&self, limits, host_room, least))
        *least = 0;
    free(self.buffers);
    return status;
}

void sample_finish(sample *self) {
    release_buffers(self);
    free(self->buffers);
    free(self->expected);
    free(self->found);
    *self = (sample){0};
}

/* Sizing a sample's guarded buffers from the declaration, and finding room for them. */
#include "verify/sample.h"

#include <stdlib.h>

#include "base/system.h"
#include "base/text.h"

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

sample_frame sample_odd_frame(const sample *self) {
    const extent *extent = &self->launch->extent;
    sample_frame result = sample_frame_with(self, 0);
    if (result.first_group > self->frame.first_group) {
        result.first_group--;
        result.length += extent->rows_a_group;
    }
    result.length += frame_rows(&result, extent).end < frame_rows(&self->frame, extent).end;
    return result;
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

/* A vector of three has room for four. In a struct, only the first byte is surely no padding. */
static size_t unpadded_bytes(const spw_parameter *parameter) {
    if (parameter->type == SPW_TYPE_STRUCT)
        return 1;
    bool has_three = parameter->width == 4 && !ends_with(parameter->type_name, "4");
    return has_three ? parameter->element_bytes / 4 * 3 : parameter->element_bytes;
}

static spw_status describe_buffers(sample *self, const call *call) {
    if (!(self->buffers = calloc(self->launch->use_count + 1, sizeof *self->buffers)))
        return fail_no_memory();
    for (self->buffer_count = 0; self->buffer_count < self->launch->use_count;
         self->buffer_count++) {
        const use *use = &self->launch->uses[self->buffer_count];
        guarded_buffer *buffer = &self->buffers[self->buffer_count];
        *buffer = (guarded_buffer){.use = use,
                                   .is_const = true,
                                   .touched = declared_bytes(self, use, TOUCHED),
                                   .written = declared_bytes(self, use, WRITTEN),
                                   .filled = filled_bytes(self, use)};
        buffer->compared = compared_bytes(self, buffer);
        for (size_t i = call->kernel->parameter_count; i--;) {
            if (launch_use_at(self->launch, i) != use)
                continue;
            const parameter *parameter = &call->kernel->parameters[i];
            buffer->type = parameter->info.type;
            buffer->element_bytes = parameter->info.element_bytes;
            buffer->unpadded_bytes = unpadded_bytes(&parameter->info);
            buffer->is_const &= parameter->is_const;
            buffer->gives_index |= parameter->gives_index;
            buffer->has_opaque_values =
                description_accumulator_type(call->kernel, i) == SPW_TYPE_STRUCT;
            buffer->gives_bounds |= call->tables[i].entries != NULL;
            if (is_real(buffer) && use->accumulates == ACCESS_SUM)
                buffer->repeatability = REPEATS_ROUGHLY;
            /* Repeating a trial would miss an order that follows from its variation's timing. */
            if (parameter->shows_order)
                buffer->repeatability = is_real(buffer) ? REPEATS_ROUGHLY : REPEATS_NEVER;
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
    if (use->array->fixed)
        return;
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
        each->loaded = false;
    }
}

/* Takes over those of the earlier sample's buffers that are loaded once and are of the same size.
 */
static void inherit_buffers(sample *self, sample *earlier) {
    for (size_t i = 0; i < earlier->buffer_count; i++) {
        guarded_buffer *from = &earlier->buffers[i], *to = &self->buffers[i];
        if (!from->memory.buffer || !buffer_is_loaded_once(from) || from->in_host != to->in_host ||
            from->memory.bytes != to->memory.bytes)
            continue;
        to->memory = from->memory;
        to->loaded = from->loaded;
        to->loaded_made_up = from->loaded_made_up;
        from->memory.buffer = NULL;
    }
    release_buffers(earlier);
}

/* The device memory that others hold, such as arrays' resident buffers, which must stay. */
static uint64_t held_by_others(const pool *pool, const sample *earlier) {
    uint64_t held = pool->used;
    for (size_t i = 0; i < pool->idle_count; i++)
        held -= limits_charge(&pool->limits, pool->idle[i].bytes);
    for (size_t i = 0; i < earlier->buffer_count; i++)
        if (earlier->buffers[i].memory.buffer && !earlier->buffers[i].in_host)
            held -= limits_charge(&pool->limits, earlier->buffers[i].memory.bytes);
    return held;
}

static spw_status take_buffers(sample *self, sample *earlier) {
    pool *pool = self->site->pool;
    limits spare = pool->limits;
    spare.budget = subtract_or_zero(spare.budget, held_by_others(pool, earlier));
    uint64_t needed;
    if (!place_buffers(self, &spare, self->site->host_room, &needed))
        return fail(SPW_ERROR_DEVICE_MEMORY,
                    "a sample of %s with its guards does not fit the %s that the device gives",
                    self->launch->name, sized(spare.budget).text);
    inherit_buffers(self, earlier);
    spw_status status = SPW_OK;
    for (guarded_buffer *each = self->buffers; !status && each < self->buffers + self->buffer_count;
         each++)
        if (each->memory.bytes && !each->memory.buffer)
            status = pool_take(pool, each->memory.bytes, each->in_host, &each->memory.buffer);
    if (status)
        release_buffers(self);
    return status;
}

static guard_width narrower(guard_width guard) {
    uint64_t rows = guard.bytes < PAGE_BYTES ? guard.rows - divide_up(guard.rows, 4) : guard.rows;
    return (guard_width){guard.bytes > ALIGNMENT ? guard.bytes / 2 : 0, max_u64(rows, 1)};
}

spw_status sample_take(sample *self, const verify_site *site, const call *call,
                       const launch *launch, span groups, guard_width wanted) {
    sample earlier = *self;
    *self = (sample){site,
                     launch,
                     groups,
                     wanted,
                     .expected = earlier.expected ? earlier.expected : malloc(SAMPLE_CHUNK),
                     .found = earlier.found ? earlier.found : malloc(SAMPLE_CHUNK)};
    earlier.expected = earlier.found = NULL;
    spw_status status =
        self->expected && self->found ? describe_buffers(self, call) : fail_no_memory();
    if (!status)
        status = take_buffers(self, &earlier);
    while (status == SPW_ERROR_DEVICE_MEMORY && (self->guard.bytes || self->guard.rows > 1)) {
        self->guard = narrower(self->guard);
        status = take_buffers(self, &earlier);
    }
    sample_finish(&earlier);
    return status;
}

uint64_t sample_trial_bytes(const sample *self) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->buffer_count; i++)
        if (!buffer_is_loaded_once(&self->buffers[i]))
            bytes += self->buffers[i].memory.bytes;
    return bytes;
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

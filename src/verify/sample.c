#include "verify/sample.h"

#include <stdlib.h>

#include "base/system.h"
#include "base/types.h"

/* Beyond an array, only what a missing test of the index would reach is of interest. */
#define GUARD_PAST_THE_END (16 * KIB)

zone zone_hull(zone a, zone b) {
    if (!zone_bytes(a) || !zone_bytes(b))
        return zone_bytes(a) ? a : b;
    return (zone){a.begin < b.begin ? a.begin : b.begin, a.end > b.end ? a.end : b.end};
}

static uint64_t group_size(const launch *launch) {
    return launch->grid.local[launch->grid.cut];
}

uint64_t sample_groups_of(const launch *launch) {
    return divide_up(launch->real_items, group_size(launch));
}

view sample_view(const sample *self, uint64_t further) {
    extent wider = self->launch->extent;
    if (!wider.rows_a_group)
        return (view){0};
    wider.reach += further;
    uint64_t lead = wider.wraps ? divide_up(extent_pad(&wider), wider.rows_a_group) : 0;
    span groups = {self->groups.begin + lead, self->groups.end + lead};
    frame frame = extent_frame(&wider, &self->launch->grid, groups);
    return (view){(int64_t)frame.first_group - (int64_t)lead, .length = frame.length};
}

zone view_rows(const view *self, const extent *extent) {
    int64_t first = self->first_group * (int64_t)extent->rows_a_group;
    return (zone){first, first + (int64_t)self->length};
}

zone window_held(const window *self, const sample *sample, const view *view) {
    if (self->use->shape.layers == 1)
        return self->held;
    zone rows = view_rows(view, &sample->launch->extent);
    int64_t row_bytes = (int64_t)self->use->shape.row_bytes;
    return (zone){rows.begin * row_bytes, rows.end * row_bytes};
}

static zone declared_zone(const sample *self, const use *use, reach reach) {
    const launch *launch = self->launch;
    if (reach == WRITTEN && !use->writes)
        return (zone){0, 0};
    uint64_t first = self->groups.begin;
    zone result = {(int64_t)use_begin(launch, use, reach, first),
                   (int64_t)use_end(launch, use, reach, self->groups.end)};
    for (size_t i = 0; use->shape.periodic && i < use->rule_count; i++) {
        const rule *rule = &use->rules[i];
        int64_t begin =
            bound_at(&rule->low, first * group_size(launch), first) * (int64_t)rule->row_bytes;
        if ((reach == TOUCHED || rule->writes) && begin < result.begin)
            result.begin = begin;
    }
    result.end = result.begin + (int64_t)zone_bytes(result);
    return result;
}

/* What other groups may write is left to them. */
static zone filled_zone(const sample *self, const use *use) {
    launch part = *self->launch;
    part.first_group = self->groups.begin;
    part.real_items = min_u64(part.real_items, self->groups.end * group_size(&part));
    span own = {use_end(&part, use, WRITTEN, self->groups.begin),
                min_u64(use_begin(&part, use, WRITTEN, self->groups.end), use->shape.layer_bytes)};
    span filled = span_overlap(use_filled(&part, use), own);
    return span_is_empty(filled) ? (zone){0, 0}
                                 : (zone){(int64_t)filled.begin, (int64_t)filled.end};
}

/* Rows at the ends of a ring get writes from across the join in some views only. */
static zone compared_zone(const sample *self, const window *window) {
    zone array = window_array(window);
    const layering *shape = &window->use->shape;
    if (shape->periodic) {
        int64_t shared = (int64_t)(self->launch->extent.write_reach * shape->row_bytes);
        array.begin = window->written.end > array.end ? shared : 0;
        array.end -= shared;
    }
    return zone_overlap(window->written, array);
}

static void describe_elements(window *self, const spw_parameter *parameter) {
    self->type = parameter->type;
    self->element_bytes = parameter->element_bytes;
    self->word = type_bytes(self->type);
    if (self->type == SPW_TYPE_STRUCT && self->element_bytes % sizeof(int32_t) == 0)
        self->word = sizeof(int32_t);
    self->row_bytes = self->use->rule_count ? self->use->rules[0].row_bytes : 0;
    self->row_bytes = max_u64(self->row_bytes, self->element_bytes);
    if (type_letter(self->type) == 'f' && self->use->accumulates == ACCESS_SUM)
        self->steadiness = ROUGH;
}

static void describe_window(const sample *self, const call *call, size_t index) {
    const use *use = &self->launch->uses[index];
    window *window = &self->windows[index];
    *window = (struct window){.use = use,
                              .touched = declared_zone(self, use, TOUCHED),
                              .written = declared_zone(self, use, WRITTEN),
                              .filled = filled_zone(self, use)};
    window->compared = compared_zone(self, window);
    for (size_t i = call->kernel->parameter_count; i--;) {
        if (call->arrays[i] != use->array)
            continue;
        describe_elements(window, &call->kernel->parameters[i].info);
        window->gives_bounds |= call->tables[i].entries != NULL;
    }
}

/* The most bytes of one layer that the array's pointers move for each group. */
static uint64_t pace_of(const sample *self, size_t index) {
    const launch *launch = self->launch;
    uint64_t pace = 0;
    for (size_t i = 0; launch->extent.length && i < launch->argument_count; i++)
        if (launch->use_of_argument[i] == index)
            pace = max_u64(pace, launch->extent.bytes_a_group[i]);
    return pace;
}

/* Wider by more than a group at least, so that narrower views can start at other groups. */
static view widest_view(const sample *self) {
    uint64_t step = self->launch->extent.rows_a_group, row_bytes = 1;
    for (size_t i = 0; step && i < self->window_count; i++)
        row_bytes =
            max_u64(row_bytes, pace_of(self, i) * self->launch->uses[i].shape.layers / step);
    uint64_t rows = max_u64(self->guard.bytes / row_bytes, self->guard.rows);
    rows = min_u64(rows, self->launch->extent.length);
    return sample_view(self, divide_up(max_u64(rows, step), 2));
}

/* A kernel that takes its view for a ring reaches the view's other end, so that is held too. */
static zone viewed_zone(const sample *self, size_t index) {
    int64_t pace = (int64_t)pace_of(self, index), first = self->view.first_group;
    if (!pace)
        return (zone){0, 0};
    uint64_t groups = divide_up(self->view.length, self->launch->extent.rows_a_group);
    return (zone){first * pace, (first + (int64_t)groups) * pace};
}

static void size_window(const sample *self, size_t index) {
    window *window = &self->windows[index];
    const use *use = window->use;
    uint64_t in_rows = max_u64(self->guard.rows * window->row_bytes, use->margin);
    int64_t inside = (int64_t)max_u64(
        min_u64(self->guard.bytes, use->shape.layer_bytes + GUARD_PAST_THE_END), in_rows);
    int64_t outside = (int64_t)max_u64(min_u64(self->guard.bytes, GUARD_PAST_THE_END), in_rows);
    zone held = {window->touched.begin - inside, window->touched.end + inside};
    if (!use->shape.periodic)
        held = zone_overlap(held, (zone){-outside, window_array(window).end + outside});
    held = zone_hull(held, viewed_zone(self, index));
    held.begin &= -(int64_t)ALIGNMENT;
    /* A constant pointer cannot be moved, and its buffer must stay small. */
    window->held = use->constant ? window_array(window) : held;
    window->front = use->shape.layers > 1 ? round_up((uint64_t)outside, ALIGNMENT) : 0;
    uint64_t layer_bytes = zone_bytes(window_held(window, self, &self->view));
    window->memory.bytes =
        max_u64(add_or_max(multiply_or_max(layer_bytes, use->shape.layers), 2 * window->front), 4);
}

/* Whole arrays go where a launch would have them; only guards are held against the host's room. */
static bool place_windows(sample *self, const limits *limits, uint64_t host_room,
                          uint64_t *needed) {
    uint64_t room = limits->budget;
    bool fits = true;
    self->view = widest_view(self);
    *needed = 0;
    for (size_t i = 0; i < self->window_count; i++) {
        window *window = &self->windows[i];
        size_window(self, i);
        uint64_t bytes = window->memory.bytes, charge = limits_charge(limits, bytes);
        if (bytes <= limits->block)
            *needed = add_or_max(*needed, charge);
        window->in_host = charge > room || bytes > limits->block;
        uint64_t *left = window->in_host ? &host_room : &room;
        uint64_t taken = !window->in_host ? charge : window->use->whole ? 0 : bytes;
        bool is_placed = taken <= *left && (!window->in_host || bytes <= limits->host_block);
        if (!is_placed && bytes > limits->block)
            *needed = UINT64_MAX;
        fits &= is_placed;
        *left = subtract_or_zero(*left, taken);
    }
    return fits;
}

static void release_windows(sample *self) {
    for (window *each = self->windows; each < self->windows + self->window_count; each++) {
        if (each->memory.buffer)
            pool_release(self->site->pool, each->memory, each->in_host);
        each->memory.buffer = NULL;
    }
}

static spw_status take_windows(sample *self) {
    uint64_t needed;
    if (!place_windows(self, &self->site->pool->limits, self->site->host_room, &needed))
        return fail(SPW_ERROR_DEVICE_MEMORY,
                    "a sample of %s with its guards does not fit the %s that the device gives",
                    self->launch->name, sized(self->site->pool->limits.budget).text);
    spw_status status = SPW_OK;
    for (window *each = self->windows; !status && each < self->windows + self->window_count; each++)
        status =
            pool_take(self->site->pool, each->memory.bytes, each->in_host, &each->memory.buffer);
    if (status)
        release_windows(self);
    return status;
}

spw_status sample_init(sample *self, const site *site, const call *call, const launch *launch,
                       span groups, guard wanted) {
    *self = (sample){site,
                     launch,
                     groups,
                     wanted,
                     .windows = calloc(launch->use_count + 1, sizeof(window)),
                     .expected = malloc(SAMPLE_CHUNK),
                     .found = malloc(SAMPLE_CHUNK)};
    if (!self->windows || !self->expected || !self->found)
        return fail_no_memory();
    for (; self->window_count < launch->use_count; self->window_count++)
        describe_window(self, call, self->window_count);
    spw_status status = take_windows(self);
    while (status == SPW_ERROR_DEVICE_MEMORY && (self->guard.bytes || self->guard.rows > 1)) {
        self->guard =
            (guard){self->guard.bytes > ALIGNMENT ? self->guard.bytes / 2 : 0,
                    self->guard.rows - (self->guard.bytes < PAGE_BYTES && self->guard.rows > 1)};
        status = take_windows(self);
    }
    return status;
}

spw_status sample_least_budget(const call *call, const launch *launch, span groups,
                               const limits *limits, uint64_t host_room, uint64_t *least) {
    sample self = {.launch = launch,
                   .groups = groups,
                   .guard = {0, 1},
                   .windows = calloc(launch->use_count + 1, sizeof(window))};
    if (!self.windows)
        return fail_no_memory();
    for (; self.window_count < launch->use_count; self.window_count++)
        describe_window(&self, call, self.window_count);
    if (place_windows(&self, limits, host_room, least))
        *least = 0;
    free(self.windows);
    return SPW_OK;
}

void sample_finish(sample *self) {
    if (self->windows)
        release_windows(self);
    free(self->windows);
    free(self->expected);
    free(self->found);
    *self = (sample){0};
}

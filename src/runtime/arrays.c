/* Making arrays, giving them to the host, and giving them up. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "array/array_file.h"
#include "runtime/team/team.h"
#include "stream/resident_buffers.h"

static spw_status begin(spw_context *context, spw_array **result, spw_array **made) {
    *made = NULL;
    if (!context || !result)
        return fail(SPW_ERROR_ARGUMENT, "a new array needs a context and room for its handle");
    if (!grow_in_place(&context->arrays, context->array_count, &context->array_capacity,
                       sizeof(spw_array *)) ||
        !(*made = calloc(1, sizeof **made)))
        return fail_no_memory();
    (*made)->context = context;
    (*made)->index = context->array_count;
    context->arrays[context->array_count++] = *made;
    return SPW_OK;
}

static spw_status hand_out(spw_status status, spw_array *made, spw_array **result) {
    if (!status)
        *result = made;
    else if (made)
        array_free(made);
    return status;
}

/* Arrays whose memory overlaps compare as equal. */
static int compare_addresses(const void *a, const void *b) {
    const array_state *left = &((const spw_array *)a)->state,
                      *right = &((const spw_array *)b)->state;
    if ((uintptr_t)left->memory + left->place.bytes <= (uintptr_t)right->memory)
        return -1;
    return (uintptr_t)right->memory + right->place.bytes <= (uintptr_t)left->memory;
}

/* Records that the caller knows the array's address, and so could wrap that memory again. Plans
 * would take the two arrays for independent, and run their launches in any order. */
static spw_status expose(spw_array *self) {
    if (self->exposed || !self->state.memory || self->state.place.bytes == 0)
        return SPW_OK;
    spw_array *const *found = tsearch(self, &self->context->exposed_arrays, compare_addresses);
    if (!found)
        return fail_no_memory();
    if (*found != self)
        return fail(SPW_ERROR_ARGUMENT,
                    "that memory overlaps another array's; bind one array to both parameters");
    self->exposed = true;
    return SPW_OK;
}

static void release_resident_buffers(spw_array *self) {
    team_release_array(self);
    resident_release(&self->context->stream.pool, &self->state);
}

void array_free(spw_array *self) {
    spw_context *context = self->context;
    if (context->delegate.forget)
        context->delegate.forget(context->delegate.user, self);
    slices_part_with(self);
    snapshots_part_with(self);
    if (self->exposed)
        tdelete(self, &context->exposed_arrays, compare_addresses);
    context->arrays[self->index] = context->arrays[--context->array_count];
    context->arrays[self->index]->index = self->index;
    release_resident_buffers(self);
    array_state_finish(&self->state);
    layout_finish(&self->layout);
    failure_clear(&self->poison);
    if (self->region)
        self->region_hooks->free(self->region);
    free(self);
}

void array_tidy(spw_array *self) {
    if (self->pending || self->calls)
        return;
    if (self->destroyed)
        array_free(self);
    else if (!self->state.place.held || self->poison.status)
        release_resident_buffers(self);
}

spw_status array_create_from(spw_context *context, const layout *layout, spw_array **array) {
    spw_array *self;
    spw_status status = begin(context, array, &self);
    if (!status)
        status = layout_copy(layout, &self->layout);
    if (!status)
        status = array_state_init_blank(&self->state, &context->tier, layout->bytes);
    return hand_out(status, self, array);
}

spw_status spw_array_create(spw_context *context, spw_type type, size_t rank, const uint64_t *shape,
                            spw_array **array) {
    layout layout;
    spw_status status = layout_init(&layout, type, rank, shape);
    return status ? status : array_create_from(context, &layout, array);
}

spw_status spw_array_like(const spw_array *model, spw_array **array) {
    if (!model)
        return fail(SPW_ERROR_ARGUMENT, "spw_array_like needs a model");
    return array_create_from(model->context, &model->layout, array);
}

spw_status spw_array_wrap(spw_context *context, void *data, spw_type type, size_t rank,
                          const uint64_t *shape, spw_array **array) {
    spw_array *self;
    spw_status status = begin(context, array, &self);
    if (!status)
        status = layout_init(&self->layout, type, rank, shape);
    if (!status && !data && self->layout.bytes)
        status = fail(SPW_ERROR_ARGUMENT, "spw_array_wrap needs the memory to wrap");
    if (!status && self->layout.bytes > UINTPTR_MAX - (uintptr_t)data)
        status = fail(SPW_ERROR_ARGUMENT, "that memory passes the end of the address space");
    if (!status)
        status = array_state_init_wrapped(&self->state, &context->tier, self->layout.bytes, data);
    if (!status)
        status = expose(self);
    return hand_out(status, self, array);
}

spw_status spw_array_load(spw_context *context, const char *path, const spw_load_options *given,
                          spw_array **array) {
    if (!path)
        return fail(SPW_ERROR_ARGUMENT, "spw_array_load needs a path");
    spw_load_options options;
    spw_array *self;
    spw_status status = begin(context, array, &self);
    if (!status)
        status = options_read(given, &options, sizeof options);
    if (!status)
        status = array_file_load(path, &options, &context->notes, &context->tier, &self->layout,
                                 &self->state);
    return hand_out(status, self, array);
}

spw_status context_open_store(spw_context *context, const spw_store *given, bool is_output,
                              layout *layout, store **opened) {
    spw_store hooks;
    spw_status status = given ? options_read(given, &hooks, sizeof hooks)
                              : fail(SPW_ERROR_ARGUMENT, "the store is missing");
    if (status)
        return status;
    status = context ? layout_init(layout, hooks.type, hooks.rank, hooks.shape)
                     : fail(SPW_ERROR_ARGUMENT, "a store needs a context or an array");
    if (status && hooks.close)
        hooks.close(hooks.user);
    return status ? status : chunked_store_open(context->tier.chunks, &hooks, is_output, opened);
}

spw_status spw_array_open(spw_context *context, const spw_store *given, spw_array **array) {
    layout layout;
    store *input;
    spw_status status = context_open_store(context, given, false, &layout, &input);
    if (status)
        return status;
    spw_array *self;
    status = begin(context, array, &self);
    if (status) {
        store_close(input);
        return status;
    }
    self->layout = layout;
    return hand_out(array_state_init_input(&self->state, &context->tier, input), self, array);
}

spw_status array_check_contents(const spw_array *self) {
    if (self->poison.status)
        return failure_repeat(&self->poison);
    if (!self->state.place.held)
        return fail(
            SPW_ERROR_ARGUMENT,
            "the array was discarded; acquire it with SPW_ACCESS_OVERWRITE to use it again");
    return SPW_OK;
}

spw_status array_settle(spw_array *self, spw_access mode) {
    spw_status status = delegate_settle(self->context, self, mode);
    if (status || mode != SPW_ACCESS_OVERWRITE)
        return status ? status : chain_download(self->context, &self, 1, mode);
    bool held = self->state.place.held;
    self->state.place.held = false;
    status = chain_run_for(self, mode);
    /* Part of the contents may be gone by now. */
    failure_keep(&self->poison, status);
    self->state.place.held = held;
    return status;
}

void array_take_traffic(spw_array *self, array_state *from, bool sets_place) {
    self->state.bytes_to_device += from->bytes_to_device;
    self->state.bytes_from_device += from->bytes_from_device;
    self->state.traffic_unknown |= from->traffic_unknown;
    from->bytes_to_device = from->bytes_from_device = 0;
    if (sets_place || self->state.last_place == SPW_PLACE_UNUSED)
        self->state.last_place = from->last_place;
}

void arrays_lose_device(spw_context *context, const host_tier *tier, pool *pool) {
    for (size_t i = 0; i < context->array_count; i++) {
        array_state *replica = array_replica(context->arrays[i], tier);
        if (replica && replica->place.dirty.count)
            failure_keep(&context->arrays[i]->poison, SPW_ERROR_DEVICE);
        if (replica)
            resident_release(pool, replica);
    }
}

spw_status spw_array_destroy(spw_array *self) {
    if (!self)
        return SPW_OK;
    spw_status status = SPW_OK;
    if (self->state.wrapped)
        status =
            array_settle(self, self->state.place.held ? SPW_ACCESS_WRITE : SPW_ACCESS_OVERWRITE);
    /* The caller may go on to change the file. */
    if (!status && self->state.place.in_file.count && !self->state.was_written)
        status = chain_run_postponed(self);
    kernels_unbind(self->context, self);
    self->state.place.held &= self->calls > 0;
    self->destroyed = true;
    array_tidy(self);
    return status;
}

spw_status spw_array_discard(spw_array *self) {
    if (!self || self->acquired)
        return fail(SPW_ERROR_ARGUMENT, "spw_array_discard needs an array that is not acquired");
    /* The launches that need the contents may not be recorded yet. */
    if (self->context->delegate.launch)
        return SPW_OK;
    self->state.place.held = false;
    array_tidy(self);
    return SPW_OK;
}

spw_status spw_array_prefetch(spw_array *self) {
    if (!self)
        return fail(SPW_ERROR_ARGUMENT, "spw_array_prefetch needs an array");
    self->state.place.wanted = true;
    return SPW_OK;
}

const spw_array_info *spw_array_description(spw_array *self) {
    if (!self)
        return NULL;
    const array_state *state = &self->state;
    self->info = (spw_array_info){.type = self->layout.type,
                                  .item_bytes = self->layout.item_bytes,
                                  .rank = self->layout.rank,
                                  .items = self->layout.items,
                                  .bytes = self->layout.bytes,
                                  .place = state->last_place,
                                  .backing = array_state_backing(state),
                                  .resident_bytes = state->last_resident_bytes,
                                  .bytes_to_device = state->bytes_to_device,
                                  .bytes_from_device = state->bytes_from_device,
                                  .traffic_unknown = state->traffic_unknown,
                                  .access = self->assurance,
                                  .written = self->is_written};
    memcpy(self->info.shape, self->layout.shape, sizeof self->info.shape);
    slices_describe(self, &self->info);
    return &self->info;
}

spw_status spw_array_acquire(spw_array *self, spw_access mode, void **data) {
    if (!self || !data ||
        (mode != SPW_ACCESS_READ && mode != SPW_ACCESS_WRITE && mode != SPW_ACCESS_OVERWRITE))
        return fail(SPW_ERROR_ARGUMENT,
                    "spw_array_acquire needs an array, a mode and room for a pointer");
    if (!context_has_values(self->context))
        return fail(SPW_ERROR_ARGUMENT, "a dry run has no contents to acquire; use a real context");
    if (self->acquired)
        return fail(SPW_ERROR_ARGUMENT, "the array is acquired already; release it first");
    spw_status status = array_settle(self, mode);
    if (status)
        return status;
    status = array_state_reserve(&self->state);
    if (!status)
        status = expose(self);
    if (!status)
        status = array_state_open_view(&self->state, mode, data);
    chunk_cache_end_sweep(self->context->tier.chunks, &self->context->notes);
    if (status && mode == SPW_ACCESS_OVERWRITE)
        failure_keep(&self->poison, status);
    if (status)
        return status;
    failure_clear(&self->poison);
    self->state.place.held = true;
    self->acquired = true;
    self->is_being_filled = mode != SPW_ACCESS_READ;
    array_state_hand_out(&self->state);
    return SPW_OK;
}

/* Such an array is likely to cross the bus often. */
void array_pin_if_streamed(spw_array *self) {
    array_state *state = &self->state;
    if (!state->wrapped && !self->context->broken.status &&
        state->place.bytes > self->context->report.budget_bytes / 2 && !state->input)
        while (array_state_pin_more(state))
            continue;
}

spw_status spw_array_release(spw_array *self) {
    if (!self || !self->acquired)
        return fail(SPW_ERROR_ARGUMENT, "spw_array_release needs an array that is acquired");
    self->acquired = false;
    array_state *state = &self->state;
    array_state_close_view(state);
    if (self->is_being_filled)
        array_pin_if_streamed(self);
    /* Only now, so that no pieces are pinned which the next acquisition would have to unpin. */
    array_state_take_back(state);
    return SPW_OK;
}

/* Shared regions. To the planner, a region is an array that is used whole. An emulated region is no
 * more than that. Under SVM the array's resident buffer is fixed, and holds every byte at all
 * times. */
#include "ops/region.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"

enum {
    /* The alignment of double16, the widest type. */
    MOST_ALIGNMENT = 128
};

static void free_region(spw_region *self) {
    device *device = self->context->device;
    if (self->memory && region_is_emulated(self)) {
        pages_free(self->memory, self->bytes);
        self->context->tier.used -= self->bytes;
    } else if (self->memory) {
        device->hooks->unshare(device, self->memory);
        context_unreserve(self->context, self->bytes);
    }
    free(self);
}

static bool offers(const device *device, spw_sharing sharing) {
    spw_svm needed = sharing == SPW_SHARING_FINE ? SPW_SVM_FINE_BUFFER : SPW_SVM_COARSE;
    return sharing == SPW_SHARING_EMULATED ||
           (device->hooks->share && device->facts.info.svm >= needed);
}

static spw_status take_svm(spw_region *self) {
    device *device = self->context->device;
    spw_status status = context_reserve(self->context, self->bytes);
    if (status)
        return status;
    void *memory = NULL;
    status = device->hooks->share(device, self->bytes, self->sharing == SPW_SHARING_FINE, &memory);
    if (status) {
        context_unreserve(self->context, self->bytes);
        return status;
    }
    self->memory = memory;
    pool_note_peak(&self->context->stream.pool);
    return SPW_OK;
}

/* An emulated region may still work where SVM finds no room, since it can stay in host memory. */
static spw_status take_memory(spw_region *self, spw_sharing wanted) {
    const device *device = self->context->device;
    /* Fine-grained memory stays on the host, which a discrete card reaches slowly. */
    bool suits_fine = device->facts.info.unified_memory && offers(device, SPW_SHARING_FINE);
    self->sharing = wanted                               ? wanted
                    : suits_fine                         ? SPW_SHARING_FINE
                    : offers(device, SPW_SHARING_COARSE) ? SPW_SHARING_COARSE
                                                         : SPW_SHARING_EMULATED;
    if (!region_is_emulated(self)) {
        spw_status status = take_svm(self);
        if (wanted || (status != SPW_ERROR_DEVICE_MEMORY && status != SPW_ERROR_NO_DEVICE))
            return status;
        note(&self->context->notes, "the region is emulated: %s", current_message());
        self->sharing = SPW_SHARING_EMULATED;
    }
    /* An emulated region never goes to a scratch file, whose mapping could move. */
    host_tier *tier = &self->context->tier;
    if (self->bytes > subtract_or_zero(tier->budget, tier->used))
        return fail(SPW_ERROR_HOST_MEMORY, "the budget of host memory has only %s left",
                    sized(subtract_or_zero(tier->budget, tier->used)).text);
    spw_status status = pages_allocate(self->bytes, &self->memory);
    if (!status)
        tier->used += self->bytes;
    return status;
}

/* Plans charge nothing for a resident buffer in host memory. The region has been taken out of the
 * budget instead. */
static spw_status fix_resident_buffer(spw_array *array, void *memory) {
    array_state *state = &array->state;
    array->shared_memory = memory;
    state->place.fixed = true;
    state->place.resident =
        (resident_buffer){.form = RESIDENT_WHOLE_IN_HOST, .kept = state->place.bytes};
    range_set_free(&state->place.blank);
    state->buffers = calloc(1, sizeof(device_buffer *));
    return state->buffers ? range_set_add(&state->place.on_device, placement_all(&state->place))
                          : fail_no_memory();
}

/* Takes the region over, failed or not. */
static spw_status make_array(spw_region *self) {
    static const region_hooks hooks = {region_check_pointers, region_forget_stray, free_region};
    spw_array *array = NULL;
    spw_status status =
        region_is_emulated(self)
            ? spw_array_wrap(self->context, self->memory, SPW_TYPE_STRUCT, 1, &self->bytes, &array)
            : spw_array_create(self->context, SPW_TYPE_STRUCT, 1, &self->bytes, &array);
    if (status) {
        free_region(self);
        return status;
    }
    self->array = array;
    array->first_byte = HEADER_BYTES;
    array->region = self;
    array->region_hooks = &hooks;
    status = region_is_emulated(self) ? SPW_OK : fix_resident_buffer(array, self->memory);
    if (status)
        array_free(array);
    return status;
}

static spw_status check_device(const device *device, spw_sharing sharing) {
    const spw_device_info *info = &device->facts.info;
    if (info->address_bits != 64 || sizeof(void *) != 8)
        return fail(SPW_ERROR_NO_DEVICE,
                    "shared regions need 64-bit pointers on both sides, so that nodes have one "
                    "layout, but %s has %u bits and the host %zu; link by indices into an array",
                    info->id, info->address_bits, 8 * sizeof(void *));
    if (sharing && !offers(device, sharing))
        return fail(SPW_ERROR_NO_DEVICE,
                    "%s (%s) has no %s-grained SVM; SPW_SHARING_BEST works on every device",
                    info->id, info->name, sharing == SPW_SHARING_FINE ? "fine" : "coarse");
    return SPW_OK;
}

spw_status spw_region_create(spw_context *context, uint64_t bytes, spw_sharing sharing,
                             spw_region **region) {
    if (!context || !region || (unsigned)sharing > SPW_SHARING_EMULATED)
        return fail(SPW_ERROR_ARGUMENT,
                    "spw_region_create needs a context, an spw_sharing and room for the region");
    if (bytes == 0 || bytes > MAX_ARRAY_BYTES - HEADER_BYTES - SLACK_BYTES)
        return fail(SPW_ERROR_ARGUMENT, "a region needs at least 1 byte, and less than 2^50");
    spw_status status = context_need_any_device(context);
    if (!status)
        status = check_device(context->device, sharing);
    if (status)
        return status;
    spw_region *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    *self =
        (spw_region){context, .bytes = HEADER_BYTES + bytes + SLACK_BYTES, .used = HEADER_BYTES};
    status = take_memory(self, sharing);
    if (status) {
        free(self);
        return fail(status, "cannot make a region of %s: %s", sized(bytes).text, current_message());
    }
    status = make_array(self);
    if (!status)
        *region = self;
    return status;
}

spw_status spw_region_destroy(spw_region *self) {
    if (!self)
        return SPW_OK;
    failure first = {0};
    spw_array *array = self->array;
    if (array->acquired)
        failure_keep(&first, spw_region_release(self));
    /* Discarding an emulated region spares its download. A region under SVM is never downloaded. */
    if (region_is_emulated(self))
        failure_keep(&first, spw_array_discard(array));
    failure_keep(&first, chain_run_for(array, SPW_ACCESS_WRITE));
    failure_keep(&first, spw_array_destroy(array));
    return failure_take(&first);
}

spw_sharing spw_region_sharing(const spw_region *self) {
    return self ? self->sharing : SPW_SHARING_BEST;
}

static spw_status acquire_svm(spw_region *self, spw_access mode) {
    spw_context *context = self->context;
    spw_array *array = self->array;
    spw_status status = failure_repeat(&context->broken);
    if (!status && mode != SPW_ACCESS_OVERWRITE)
        status = array_check_contents(array);
    /* A kernel that only reads may still record a stray pointer in the header, and no kernel may
     * write memory that is mapped. */
    bool is_coarse = self->sharing == SPW_SHARING_COARSE;
    if (!status)
        status = chain_run_for(array, is_coarse ? SPW_ACCESS_WRITE : mode);
    if (!status && is_coarse)
        status = context->device->hooks->map(context->device, self->memory,
                                             mode == SPW_ACCESS_READ ? self->used : self->bytes,
                                             mode != SPW_ACCESS_READ);
    if (status)
        return status;
    failure_clear(&array->poison);
    array->acquired = true;
    return SPW_OK;
}

spw_status spw_region_acquire(spw_region *self, spw_access mode, void **root) {
    if (!self ||
        (mode != SPW_ACCESS_READ && mode != SPW_ACCESS_WRITE && mode != SPW_ACCESS_OVERWRITE))
        return fail(SPW_ERROR_ARGUMENT, "spw_region_acquire needs a region and a mode");
    if (self->array->acquired)
        return fail(SPW_ERROR_ARGUMENT, "the region is acquired already; release it first");
    void *view;
    spw_status status = region_is_emulated(self) ? spw_array_acquire(self->array, mode, &view)
                                                 : acquire_svm(self, mode);
    if (status)
        return status;
    char *first = self->memory + HEADER_BYTES;
    self->access = mode;
    if (mode == SPW_ACCESS_OVERWRITE)
        self->used = HEADER_BYTES;
    if (mode != SPW_ACCESS_READ) {
        *(region_header *)self->memory = (region_header){.host_root = (uintptr_t)first,
                                                         .offsets = region_capacity(self) + 1,
                                                         .magic = REGION_MAGIC};
        memset(first + region_capacity(self), 0, SLACK_BYTES);
    }
    if (root)
        *root = self->used > HEADER_BYTES ? first : NULL;
    return SPW_OK;
}

spw_status spw_region_release(spw_region *self) {
    if (!self || !self->array->acquired)
        return fail(SPW_ERROR_ARGUMENT, "spw_region_release needs a region that is acquired");
    if (region_is_emulated(self)) {
        spw_status status = spw_array_release(self->array);
        if (status || self->access == SPW_ACCESS_READ)
            return status;
        /* What was never allocated need not cross the bus. */
        return range_set_add(&self->array->state.place.blank, (span){self->used, self->bytes});
    }
    device *device = self->context->device;
    self->array->acquired = false;
    spw_status status = failure_repeat(&self->context->broken);
    if (!status && self->sharing == SPW_SHARING_COARSE)
        status = device->hooks->unmap(device, self->memory);
    failure_keep(&self->array->poison, status);
    return status;
}

spw_status spw_region_allocate(spw_region *self, size_t bytes, void **memory) {
    if (!self || !memory || bytes == 0)
        return fail(SPW_ERROR_ARGUMENT,
                    "spw_region_allocate needs a region, a size above 0 and room for a pointer");
    if (!self->array->acquired || self->access == SPW_ACCESS_READ)
        return fail(SPW_ERROR_ARGUMENT,
                    "acquire the region with SPW_ACCESS_WRITE before allocating");
    /* A type's size is a multiple of its alignment. */
    uint64_t start = round_up(self->used, min_u64(bytes & -bytes, MOST_ALIGNMENT));
    if (add_or_max(start, bytes) > self->bytes - SLACK_BYTES)
        return fail(SPW_ERROR_HOST_MEMORY,
                    "the region of %s is full: %s do not fit what is left; create a larger one",
                    sized(region_capacity(self)).text, sized(bytes).text);
    self->used = start + bytes;
    *memory = memset(self->memory + start, 0, bytes);
    return SPW_OK;
}

spw_status spw_bind_region(spw_kernel *kernel, const char *name, spw_region *region) {
    size_t index;
    spw_status status = kernel_find_parameter(kernel, name, SPW_PARAMETER_ARRAY, &index);
    if (status)
        return status;
    const parameter *parameter = &kernel->description.parameters[index];
    if (!region || region->context != kernel->context)
        return fail(SPW_ERROR_ARGUMENT, "%s needs a region of its kernel's context", name);
    if (parameter->info.cut || parameter->is_constant)
        return fail(SPW_ERROR_ARGUMENT,
                    "pointers may lead anywhere in a region, so %s must be a global pointer that "
                    "is declared as %s[*] or not at all",
                    name, name);
    if (parameter->info.element_bytes > region->used - HEADER_BYTES)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s points to %s, of %zu bytes, but only %s of the region are allocated; "
                    "allocate its root first",
                    name, parameter->info.type_name, parameter->info.element_bytes,
                    sized(region->used - HEADER_BYTES).text);
    kernel->bindings[index] = (engine_argument){.array = region->array};
    return SPW_OK;
}

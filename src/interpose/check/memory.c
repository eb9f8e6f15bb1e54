/* Buffers, images and SVM allocations: their sizes, and which of their bytes were written. */
#include <stdlib.h>

#include "interpose/check/host_access.h"

/* The first of the objects that were made with CL_MEM_USE_HOST_PTR. */
static object *in_place;
static uint64_t largest_bytes, memory_count;

uint64_t memory_largest_bytes(void) {
    return largest_bytes;
}

bool memory_is_used_in_place(span addresses) {
    for (const object *at = in_place; at; at = checked(at)->memory.next_in_place)
        if (spans_overlap(addresses_at(at->memory.host_pointer, at->memory.bytes), addresses))
            return true;
    return svm_holding(as_pointer(addresses.begin)) != NULL;
}

static checked_device *device_charged(const object *self) {
    return self->context ? checked(self->context)->device : NULL;
}

/* Counts the object against its device, and reports the allocation that passes the device's size.
 */
static void charge(object *self) {
    checked_device *holder = device_charged(self);
    uint64_t bytes = self->memory.bytes;
    largest_bytes = max_u64(largest_bytes, bytes);
    if (!holder)
        return;
    uint64_t most = checked(self->context)->context.global_bytes, before = holder->allocated_bytes;
    checked(self)->memory.charged_bytes = bytes;
    holder->allocated_bytes += bytes;
    if (before <= most && holder->allocated_bytes > most && !current_call->explained)
        report(&(diagnosis){OVER_ALLOCATION,
                            .fix = "Release buffers sooner or work in pieces. A driver may accept "
                                   "this and fail at a later use; `spillway exec` can spill."},
               "%s of %s brings the live allocations to %s, but %s has %s of global memory",
               current_call->name, sized(bytes).text, sized(holder->allocated_bytes).text,
               holder->global.device, sized(most).text);
}

static void describe_image(cl_mem image, struct checked_image *result) {
    (void)driver.clGetImageInfo(image, CL_IMAGE_FORMAT, sizeof result->format, &result->format,
                                NULL);
    (void)query_memory(image, CL_MEM_TYPE, sizeof result->type, &result->type);
    const size_t layers = image_size(image, CL_IMAGE_ARRAY_SIZE);
    const bool has_rows = result->type != CL_MEM_OBJECT_IMAGE1D_ARRAY;
    cl_uint levels = 0;
    (void)driver.clGetImageInfo(image, CL_IMAGE_NUM_MIP_LEVELS, sizeof levels, &levels, NULL);
    result->pixels[0] = levels > 1 ? 0 : image_size(image, CL_IMAGE_WIDTH);
    result->pixels[1] = max_u64(has_rows ? image_size(image, CL_IMAGE_HEIGHT) : layers, 1);
    result->pixels[2] =
        max_u64(max_u64(image_size(image, CL_IMAGE_DEPTH), has_rows ? layers : 0), 1);
    result->pixel_bytes = image_size(image, CL_IMAGE_ELEMENT_SIZE);
}

void memory_added(object *self) {
    cl_mem_flags flags = self->memory.flags;
    checked(self)->memory.id = ++memory_count;
    if (self->memory.type == KIND_IMAGE)
        describe_image(self->handle, &checked(self)->memory.image);
    if (self->memory.is_view)
        return;
    if (flags & CL_MEM_USE_HOST_PTR) {
        root_state(self)->next_in_place = in_place;
        in_place = self;
    } else if (!(flags & CL_MEM_COPY_HOST_PTR) &&
               starts_with(current_call->name, "clCreateBuffer")) {
        root_state(self)->written = calloc(1, sizeof(written_spans));
    }
    if (!(flags & (CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR)))
        charge(self);
    if (self->kind != SVM || flags & CL_MEM_SVM_FINE_GRAIN_BUFFER)
        return;
    finding_record *alarm = report(
        &(diagnosis){MAPPING, DORMANT,
                     .fix = "Put host accesses between clEnqueueSVMMap and clEnqueueSVMUnmap."},
        "the host used coarse-grained memory from clSVMAlloc without mapping it");
    if (watchpoint_is_due(alarm))
        (void)watchpoints_set(&(watched_range){self, addresses_at(self->handle, self->memory.bytes),
                                               .touched = alarm});
}

/* Sub-buffers may outlive their parent, and then count as written throughout. */
void memory_forget(object *self) {
    checked_memory *state = &checked(self)->memory;
    if (state->charged_bytes)
        device_charged(self)->allocated_bytes -= state->charged_bytes;
    state->charged_bytes = 0;
    free(state->written);
    state->written = NULL;
    object **link = &in_place;
    while (self->memory.flags & CL_MEM_USE_HOST_PTR && *link && *link != self)
        link = &checked(*link)->memory.next_in_place;
    if (*link == self)
        *link = state->next_in_place;
    mappings_forget(self);
    watchpoints_clear(self);
}

/* False if the set has no room for another span. */
static bool add_span(written_spans *set, span added) {
    size_t kept = 0, place = 0;
    for (size_t i = 0; i < set->count; i++) {
        span old = set->spans[i];
        if (old.end < added.begin || old.begin > added.end) {
            place += old.end < added.begin;
            set->spans[kept++] = old;
        } else {
            added = span_hull(old, added);
        }
    }
    if (kept == MOST_SPANS)
        return false;
    memmove(&set->spans[place + 1], &set->spans[place], (kept - place) * sizeof(span));
    set->spans[place] = added;
    set->count = kept + 1;
    return true;
}

/* A pattern too scattered to keep counts as all written, which can only hide a mistake. */
void memory_mark_written(const object *self, span part) {
    checked_memory *root = root_state(self);
    if (!root->written || span_is_empty(part))
        return;
    if (!add_span(root->written, memory_in_root(self, part)) ||
        span_bytes(root->written->spans[0]) >= self->memory.root->memory.bytes) {
        free(root->written);
        root->written = NULL;
    }
}

written_spans memory_written(const object *self, span part) {
    const written_spans *all = root_state(self)->written;
    /* Commands of extensions may have written anything. */
    if (!all || objects_escaped(EVENT))
        return (written_spans){1, {part}};
    written_spans inside = {0};
    span wanted = memory_in_root(self, part);
    for (size_t i = 0; i < all->count; i++)
        if (spans_overlap(all->spans[i], wanted))
            inside.spans[inside.count++] =
                (span){max_u64(all->spans[i].begin, wanted.begin) - self->memory.origin,
                       min_u64(all->spans[i].end, wanted.end) - self->memory.origin};
    return inside;
}

bool svm_admit(const void *pointer, size_t bytes) {
    const object *self = svm_holding(pointer);
    if (self)
        return memory_admit_span(self, svm_part(self, pointer, bytes));
    self = object_find(pointer);
    if (!self || self->kind != SVM)
        return true;
    report(&(diagnosis){LIFETIME, .other_site = checked(self)->released_at, .other_role = "freed",
                        .fix = "Free shared memory once, after its last use has finished."},
           "%s was given the shared allocation %p, which was freed already", current_call->name,
           pointer);
    return false;
}

/* Reports a size that no single allocation may have. Only a recorded device's limit refuses the
 * call, since some drivers grant more than they promise. Takes the lock itself. */
static bool admit_size(cl_context context, uint64_t bytes) {
    lock();
    const object *owner = object_as(context, CONTEXT);
    const checked_device *first = owner ? checked(owner)->device : NULL;
    uint64_t most = first ? checked(owner)->context.allocation_bytes : 0;
    unlock();
    if (!first || bytes <= most)
        return true;
    report(&(diagnosis){OVER_ALLOCATION, current_call->ignores_code ? PROVEN : SUSPECT,
                        .fix = "Cut the data into several buffers, each within "
                               "CL_DEVICE_MAX_MEM_ALLOC_SIZE."},
           "%s asks for %" PRIu64 " bytes (%s), but one allocation on %s may have %" PRIu64
           " (CL_INVALID_BUFFER_SIZE)",
           current_call->name, bytes, sized(bytes).text, first->allocation.device, most);
    return !first->allocation.recorded;
}

static cl_mem CL_API_CALL create_buffer(cl_context context, cl_mem_flags flags, size_t bytes,
                                        void *host, cl_int *code) {
    if (!admit_size(context, bytes))
        return created(NULL, CL_INVALID_BUFFER_SIZE, code);
    return tracked.clCreateBuffer(context, flags, bytes, host, code);
}

static cl_mem CL_API_CALL create_buffer_with(cl_context context,
                                             const cl_mem_properties *properties,
                                             cl_mem_flags flags, size_t bytes, void *host,
                                             cl_int *code) {
    if (!admit_size(context, bytes))
        return created(NULL, CL_INVALID_BUFFER_SIZE, code);
    return tracked.clCreateBufferWithProperties(context, properties, flags, bytes, host, code);
}

/* Some drivers accept a misaligned origin and fail at the sub-buffer's first use. With several
 * devices in the context, the origin may suit another device than the first. */
static cl_mem CL_API_CALL create_sub_buffer(cl_mem buffer, cl_mem_flags flags,
                                            cl_buffer_create_type type, const void *info,
                                            cl_int *code) {
    cl_mem part = tracked.clCreateSubBuffer(buffer, flags, type, info, code);
    const cl_buffer_region *region = type == CL_BUFFER_CREATE_TYPE_REGION ? info : NULL;
    lock();
    const object *whole = region ? object_as(buffer, MEMORY) : NULL;
    const checked_device *holder = whole ? device_charged(whole) : NULL;
    bool is_alone = holder && holder->global.value == checked(whole->context)->context.global_bytes;
    if (part ? is_alone && region->origin % holder->alignment != 0
             : holder && *code == CL_MISALIGNED_SUB_BUFFER_OFFSET)
        report(&(diagnosis){API_ERROR, .fix = "Start sub-buffers at multiples of "
                                              "CL_DEVICE_MEM_BASE_ADDR_ALIGN, which counts bits."},
               "clCreateSubBuffer: origin %zu is no "
               "multiple of the %" PRIu64 " bytes that %s needs (CL_MISALIGNED_SUB_BUFFER_OFFSET)",
               region->origin, holder->alignment, holder->name);
    else if (whole && !part)
        (void)memory_admit_span(whole, span_at(region->origin, region->size));
    unlock();
    return part;
}

static cl_mem CL_API_CALL create_image(cl_context context, cl_mem_flags flags,
                                       const cl_image_format *format, const cl_image_desc *shape,
                                       void *host, cl_int *code) {
    cl_mem image = tracked.clCreateImage(context, flags, format, shape, host, code);
    if (shape && host)
        region_check_new_image(image, shape->image_width, shape->image_row_pitch);
    return image;
}

static cl_mem CL_API_CALL create_flat_image(cl_context context, cl_mem_flags flags,
                                            const cl_image_format *format, size_t width,
                                            size_t height, size_t row_pitch, void *host,
                                            cl_int *code) {
    cl_mem image =
        tracked.clCreateImage2D(context, flags, format, width, height, row_pitch, host, code);
    if (host)
        region_check_new_image(image, width, row_pitch);
    return image;
}

static void *CL_API_CALL allocate_svm(cl_context context, cl_svm_mem_flags flags, size_t bytes,
                                      cl_uint alignment) {
    void *pointer =
        admit_size(context, bytes) ? tracked.clSVMAlloc(context, flags, bytes, alignment) : NULL;
    if (pointer)
        return pointer;
    lock();
    if (!current_call->explained)
        report(&(diagnosis){API_ERROR, SUSPECT,
                            .fix = "Check CL_DEVICE_SVM_CAPABILITIES for these flags."},
               "clSVMAlloc(flags = 0x%" PRIx64 ", size = %zu, alignment = %u) returned NULL",
               (uint64_t)flags, bytes, alignment);
    objects_note_failure(SVM);
    unlock();
    return NULL;
}

/* The allocation is released at once, so that a list which names it twice is refused. */
static bool admit_free(void *pointer) {
    lock();
    object *self = object_as(pointer, SVM);
    bool allowed = !pointer || object_admit(pointer, SVM, "the pointer");
    if (self && allowed)
        object_release(self);
    unlock();
    return allowed;
}

static void CL_API_CALL free_svm(cl_context context, void *pointer) {
    if (admit_free(pointer))
        tracked.clSVMFree(context, pointer);
}

/* A program that gives a function frees the memory there. */
static cl_int CL_API_CALL enqueue_svm_free(cl_command_queue queue, cl_uint count, void *pointers[],
                                           svm_free_function function, void *user,
                                           WAIT_PARAMETERS) {
    for (cl_uint i = 0; pointers && !function && i < count; i++)
        if (!admit_free(pointers[i]))
            return CL_INVALID_VALUE;
    return tracked.clEnqueueSVMFree(queue, count, pointers, function, user, WAIT_ARGUMENTS);
}

void check_memory(cl_icd_dispatch *table) {
    table->clCreateBuffer = create_buffer;
    table->clCreateBufferWithProperties = create_buffer_with;
    table->clCreateSubBuffer = create_sub_buffer;
    table->clCreateImage = create_image;
    table->clCreateImage2D = create_flat_image;
    table->clSVMAlloc = allocate_svm;
    table->clSVMFree = free_svm;
    table->clEnqueueSVMFree = enqueue_svm_free;
}

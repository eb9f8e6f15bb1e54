/* Creating memory. A plain buffer gets a proxy and may start on the host. Images, pipes, SVM and
 * objects that are shared with graphics or an extension cannot move, but buffers make room. */
#include "interpose/spill/streaming.h"

#define CORE_FLAGS (ACCESS_FLAGS | HOST_POINTER_FLAGS)

/* Below this size, a round trip to the device would be a noticeable part of creating a buffer. */
#define COMMIT_AT_ONCE_BYTES (4 * MIB)

/* A buffer from the core API gets here only if it has an extension's flags or properties. */
bool enter_immovable(object *self) {
    static const immovable_reason by_type[] = {[KIND_BUFFER] = IMMOVABLE_EXTENSION,
                                               [KIND_IMAGE] = IMMOVABLE_IMAGE,
                                               [KIND_SVM] = IMMOVABLE_SVM,
                                               [KIND_PIPE] = IMMOVABLE_PIPE};
    const tracked_memory *memory = &self->memory;
    if (self->parent)
        return ledger_enter(self);
    allocation_of(self)->immovable = memory->maker == MADE_BY_CORE_API   ? by_type[memory->type]
                                     : memory->maker == MADE_BY_GRAPHICS ? IMMOVABLE_GRAPHICS
                                                                         : IMMOVABLE_EXTENSION;
    if (!ledger_enter(self))
        return false;
    if (!pool_has_room(pool_for(self), memory->bytes)) {
        prepare_to_wait();
        (void)evict_for(pool_for(self), memory->bytes, 0);
        moves_release_spare();
    }
    ledger_set_location(self, LOCATION_DEVICE);
    return true;
}

static bool exceeds_largest_allocation(const object *self) {
    return self->memory.bytes > pool_for(self)->record->max_alloc_bytes;
}

/* A lazy driver may accept contents that it later cannot place, and they could then never be read
 * back. So the driver is made to provide the memory while the program's copy still exists. */
static cl_int create_on_device(object *self, cl_mem_flags flags, void *host) {
    cl_int code;
    uint64_t bytes = self->memory.bytes;
    cl_mem buffer = driver.clCreateBuffer(self->context->handle, flags, bytes, host, &code);
    if (!buffer)
        return code;
    if ((flags & CL_MEM_COPY_HOST_PTR) && !(flags & HOST_LIMITS) && bytes >= COMMIT_AT_ONCE_BYTES &&
        !inside_callback()) {
        prepare_to_wait();
        code = force_commitment(self, buffer);
        allocation_of(self)->is_committed = code == CL_SUCCESS;
    }
    if (is_shortage(code)) {
        (void)driver.clReleaseMemObject(buffer);
        return code;
    }
    allocation_of(self)->device = buffer;
    copy_reported_flags(self, buffer);
    return CL_SUCCESS;
}

/* NVIDIA does not enforce its largest allocation, and programs rely on that. */
static bool is_surely_too_large(const object *self) {
    const device_pool *pool = pool_for(self);
    return device_state_of(pool)->nvidia_create ? self->memory.bytes > pool->record->global_bytes
                                                : exceeds_largest_allocation(self);
}

/* If the device has no room, the driver judges the flags on a one-byte buffer instead. */
static cl_int validate_without_device(object *self, cl_mem_flags flags, void *host) {
    cl_int code;
    cl_mem tiny = driver.clCreateBuffer(self->context->handle, flags,
                                        min_u64(self->memory.bytes, 1), host, &code);
    if (!tiny)
        return is_shortage(code) ? CL_SUCCESS : code;
    copy_reported_flags(self, tiny);
    return driver.clReleaseMemObject(tiny);
}

/* Only the largest such buffer is remembered, since --max-alloc must cover that. */
static cl_int grant_oversized(object *self) {
    device_record *record = pool_for(self)->record;
    allocation_of(self)->is_oversized = self->memory.bytes <= spill_settings.max_alloc_bytes;
    if (allocation_of(self)->is_oversized)
        return CL_SUCCESS;
    if (self->memory.bytes > record->oversized_bytes) {
        record->oversized_bytes = self->memory.bytes;
        record->oversized_site = self->site;
    }
    return CL_INVALID_BUFFER_SIZE;
}

/* Succeeds without a driver object if the buffer is valid, but is not to be on the device. */
static cl_int try_device(object *self, cl_mem_flags flags, void *host) {
    reservation wanted = {pool_for(self), self->memory.bytes,
                          .code = CL_MEM_OBJECT_ALLOCATION_FAILURE};
    bool is_worth_trying = !prefers_streamer(self);
    while (is_worth_trying && reservation_attempt(&wanted))
        wanted.code = create_on_device(self, flags, host);
    bool is_too_large = is_shortage(wanted.code) ? is_surely_too_large(self)
                                                 : wanted.code == CL_INVALID_BUFFER_SIZE &&
                                                       exceeds_largest_allocation(self);
    if (!is_too_large && !is_shortage(wanted.code))
        return wanted.code;
    cl_int code = is_too_large ? grant_oversized(self) : CL_SUCCESS;
    return code ? code : validate_without_device(self, flags, host);
}

static cl_int copy_piece(void *contents, span bytes, char *piece) {
    memcpy(piece, (const char *)contents + bytes.begin, span_bytes(bytes));
    return CL_SUCCESS;
}

static cl_int keep_contents(object *self, void *contents) {
    prepare_to_wait();
    if (!prefers_streamer(self) || open_streamer(self->context) || hand_over(self))
        return allocation_of(self)->is_oversized ? CL_MEM_OBJECT_ALLOCATION_FAILURE
                                                 : fill_on_host(self, copy_piece, contents);
    count_as_spilled(self);
    return code_of_failure(
        streamer_write(streamer_of(self), self, span_at(0, self->memory.bytes), contents));
}

static cl_int provide_buffer(object *self, cl_mem_flags flags, void *host) {
    cl_int code = try_device(self, flags, host);
    if (code != CL_SUCCESS)
        return code;
    if (!allocation_publish(self, NULL) || !ledger_enter(self))
        return CL_OUT_OF_HOST_MEMORY;
    allocation *state = allocation_of(self);
    bool uses_host = uses_host_pointer(self);
    self->memory.host_pointer = uses_host ? host : NULL;
    state->has_contents = host != NULL;
    state->host_is_current = uses_host;
    state->record->written_bytes += host && !uses_host ? self->memory.bytes : 0;
    if (state->device || uses_host) {
        ledger_set_location(self, state->device ? LOCATION_DEVICE : LOCATION_HOST);
    } else if (host) {
        code = keep_contents(self, host);
    }
    /* Moving such a buffer out would need a map for reading, which its flags forbid. */
    if (uses_host && !state->is_oversized &&
        (flags & (CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS)))
        state->record->immovable = state->immovable = IMMOVABLE_HOST_POINTER;
    return code;
}

static cl_mem CL_API_CALL create_buffer(cl_context context, cl_mem_flags flags, size_t bytes,
                                        void *host, cl_int *code_out) {
    /* A buffer over SVM is only another name for memory that is counted already. */
    lock();
    bool is_over_svm = flags & CL_MEM_USE_HOST_PTR && svm_holding(host);
    unlock();
    if (is_over_svm)
        return driver.clCreateBuffer(context, flags, bytes, host, code_out);
    if (flags & ~(cl_mem_flags)CORE_FLAGS)
        return tracked.clCreateBuffer(context, flags, bytes, host, code_out);
    record_id site = site_here();
    object *self;
    void *handle = NULL;
    lock();
    cl_int code = allocation_create(MEMORY, context, bytes, &self);
    if (code == CL_SUCCESS) {
        self->site = site;
        self->is_proxy = true;
        self->memory.flags = flags;
        bool is_admitted = ledger_admits(self);
        code = is_admitted ? provide_buffer(self, flags, host) : CL_MEM_OBJECT_ALLOCATION_FAILURE;
        handle = self->handle;
        if (is_admitted && is_shortage(code))
            ledger_note_shortage(pool_for(self), bytes, site);
        if (code != CL_SUCCESS)
            object_release(self);
    }
    unlock();
    return created(handle, code, code_out);
}

static cl_mem CL_API_CALL create_buffer_with(cl_context context,
                                             const cl_mem_properties *properties,
                                             cl_mem_flags flags, size_t bytes, void *host,
                                             cl_int *code) {
    if (!properties || !properties[0])
        return create_buffer(context, flags, bytes, host, code);
    return tracked.clCreateBufferWithProperties(context, properties, flags, bytes, host, code);
}

typedef struct image_request {
    cl_context context;
    const cl_mem_properties *properties;
    cl_mem_flags flags;
    const cl_image_format *format;
    const cl_image_desc *shape;
    void *host;
} image_request;

static cl_int ask_for_image(const image_request *request, const cl_image_desc *shape,
                            cl_mem *made) {
    cl_int code;
    *made = request->properties
                ? driver.clCreateImageWithProperties(request->context, request->properties,
                                                     request->flags, request->format, shape,
                                                     request->host, &code)
                : driver.clCreateImage(request->context, request->flags, request->format, shape,
                                       request->host, &code);
    return code;
}

static cl_mem create_image_of_buffer(const image_request *request, cl_int *code) {
    cl_image_desc shape = *request->shape;
    view_request view = {0};
    memory_use use = {shape.buffer, .place = &shape.buffer};
    submission call = {
        .uses = &use, .count = 1, .wants_device = true, .succeeded = publish_view, .user = &view};
    while (submission_attempt(&call))
        call.code = ask_for_image(request, &shape, &view.made);
    return created(view.made, call.code, code);
}

/* Counts one byte a pixel, since the true size is known only once the image exists. If that is too
 * little, the driver's further refusals evict more. */
static uint64_t least_bytes(const cl_image_desc *shape) {
    cl_mem_object_type type = shape->image_type;
    bool is_array = type == CL_MEM_OBJECT_IMAGE1D_ARRAY || type == CL_MEM_OBJECT_IMAGE2D_ARRAY;
    bool is_flat = type == CL_MEM_OBJECT_IMAGE1D || type == CL_MEM_OBJECT_IMAGE1D_ARRAY;
    uint64_t planes = type == CL_MEM_OBJECT_IMAGE3D ? shape->image_depth
                      : is_array                    ? shape->image_array_size
                                                    : 1;
    return multiply_or_max(multiply_or_max(shape->image_width, planes),
                           is_flat ? 1 : shape->image_height);
}

static cl_mem CL_API_CALL create_image_with(cl_context context, const cl_mem_properties *properties,
                                            cl_mem_flags flags, const cl_image_format *format,
                                            const cl_image_desc *shape, void *host,
                                            cl_int *code_out) {
    image_request request = {context, properties, flags, format, shape, host};
    if (shape && shape->buffer)
        return create_image_of_buffer(&request, code_out);
    cl_mem made;
    cl_int code = ask_for_image(&request, shape, &made);
    if (is_shortage(code) && shape) {
        record_id site = site_here();
        object *placeholder; /* keeps the context's state while buffers are evicted */
        lock();
        if (allocation_create(MEMORY, context, 0, &placeholder) == CL_SUCCESS) {
            reservation wanted = {pool_for(placeholder), .bytes = max_u64(least_bytes(shape), 1)};
            while (reservation_attempt(&wanted))
                wanted.code = ask_for_image(&request, shape, &made);
            if (is_shortage(code = wanted.code))
                ledger_note_shortage(wanted.pool, wanted.bytes, site);
            object_release(placeholder);
        }
        unlock();
    }
    (void)track(MEMORY, made, context, MADE_BY_CORE_API);
    return created(made, code, code_out);
}

static cl_mem CL_API_CALL create_image(cl_context context, cl_mem_flags flags,
                                       const cl_image_format *format, const cl_image_desc *shape,
                                       void *host, cl_int *code) {
    return create_image_with(context, NULL, flags, format, shape, host, code);
}

/* clSVMAlloc gives no reason for failing, so only a request that looks valid evicts buffers. */
static bool looks_valid(const object *self, cl_uint alignment) {
    if (self->memory.bytes == 0 || exceeds_largest_allocation(self))
        return false;
    void *tiny = driver.clSVMAlloc(self->context->handle, self->memory.flags, 1, alignment);
    if (tiny)
        driver.clSVMFree(self->context->handle, tiny);
    return tiny != NULL;
}

static void *CL_API_CALL allocate_svm(cl_context context, cl_svm_mem_flags flags, size_t bytes,
                                      cl_uint alignment) {
    record_id site = site_here();
    object *self;
    void *address = NULL;
    lock();
    if (allocation_create(SVM, context, bytes, &self) == CL_SUCCESS) {
        self->site = site;
        self->memory.flags = flags;
        reservation wanted = {pool_for(self), .bytes = bytes};
        while (reservation_attempt(&wanted)) {
            address = self->memory.host_pointer =
                driver.clSVMAlloc(context, flags, bytes, alignment);
            bool is_full = !address && looks_valid(self, alignment);
            wanted.code = is_full ? CL_MEM_OBJECT_ALLOCATION_FAILURE : CL_SUCCESS;
        }
        if (is_shortage(wanted.code) && looks_valid(self, alignment))
            ledger_note_shortage(wanted.pool, bytes, site);
        if (!address || !object_publish(self, address) || !enter_immovable(self))
            object_release(self);
    }
    unlock();
    return address;
}

void spill_creation(cl_icd_dispatch *table) {
    table->clCreateBuffer = create_buffer;
    table->clCreateBufferWithProperties = create_buffer_with;
    table->clCreateImage = create_image;
    table->clCreateImageWithProperties = create_image_with;
    table->clSVMAlloc = allocate_svm;
}

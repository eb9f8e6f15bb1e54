/* The program's requests to allocate and to free. */
#include "interpose/cuda/allocations.h"

enum {
    ATTRIBUTE_TEXTURE_ALIGNMENT = 14,
    USUAL_PITCH = 512,
    /* The driver packs its own allocations together. With these bytes behind one, a pointer to its
     * end, or to just before the next one's start, lies in no other allocation, and so can stream.
     */
    GAP_BYTES = 256,
    /* Behind an allocation of more than this share of a granule, a gap could waste much of the
     * granule. */
    MOST_SHARE_WITH_GAP = 32
};

/* ---- Allocating */

typedef struct allocation_request {
    uint64_t bytes;
    cuda_stream stream; /* NULL unless the allocation is stream-ordered */
    void *memory_pool;
    bool is_shared; /* its pool is open to other processes or devices, so it is the driver's own */
} allocation_request;

static int ask_driver(const allocation_request *request, uint64_t bytes, cuda_pointer *address) {
    if (!request->stream)
        return cu.cuMemAlloc(address, bytes);
    return request->memory_pool ? driver.cuMemAllocFromPoolAsync(
                                      address, bytes, request->memory_pool, request->stream)
                                : driver.cuMemAllocAsync(address, bytes, request->stream);
}

/* Whether the host could hold all that the cards have no room for, with `bytes` more on this one.
 */
static bool fits_with_host(const device_pool *pool, uint64_t bytes) {
    uint64_t excess = 0;
    for (const device_pool *each = pools; each; each = card_of(each)->next)
        excess += subtract_or_zero(card_of(each)->charged_bytes + (each == pool ? bytes : 0),
                                   pool_limit(each));
    return excess <= host_memory.limit;
}

static int provide_from_driver(cuda_allocation *self, const allocation_request *request) {
    device_pool *pool = pool_holding(self);
    self->gap_bytes = request->bytes < card_of(pool)->granule / MOST_SHARE_WITH_GAP ? GAP_BYTES : 0;
    uint64_t bytes = request->bytes + self->gap_bytes;
    if (!pool_has_room(pool, bytes) || !fits_with_host(pool, bytes)) {
        measure_limit(context_of(self->self), bytes);
        /* The driver's spare memory is better used than left to make the program fail. */
        if (!fits_with_host(pool, bytes) ||
            (!evict(pool, bytes, 0) && add_or_max(pool->reserved_bytes, bytes) > pool->budget))
            return CUDA_NO_MEMORY;
    }
    int code;
    do
        code = ask_driver(request, bytes, &self->address);
    while (code == CUDA_NO_MEMORY && yield_memory());
    return code;
}

static int create_backing(tracked_context *context, uint64_t bytes, backing **created) {
    int code = context_need_plain_address(context);
    if (code)
        return code;
    measure_limit(context, bytes);
    return fits_with_host(context->pool, bytes) ? backing_create(context, bytes, created)
                                                : CUDA_NO_MEMORY;
}

static int provide_mapped(cuda_allocation *self, const allocation_request *request) {
    tracked_context *context = context_of(self->self);
    uint64_t bytes = round_up(request->bytes, card_of(context->pool)->granule);
    if (fits_with_host(context->pool, bytes + bytes / 4))
        self->backing = reuse_retired(context, bytes, request->stream);
    int code = self->backing ? 0 : create_backing(context, bytes, &self->backing);
    if (!code)
        self->address = self->backing->address;
    return code;
}

/* Up to half a granule, the driver's own allocations waste less than mapped ones would. */
static int provide(cuda_allocation *self, const allocation_request *request) {
    device_pool *pool = pool_holding(self);
    bool is_small = request->bytes <= card_of(pool)->granule / 2;
    if (request->bytes > MAX_ARRAY_BYTES)
        return CUDA_NO_MEMORY;
    if (!is_small && !request->is_shared && host_can_back(pool))
        return provide_mapped(self, request);
    int code = provide_from_driver(self, request);
    if (code == CUDA_NO_MEMORY && !request->is_shared && host_can_back(pool))
        return provide_mapped(self, request);
    self->immovable = request->is_shared ? IMMOVABLE_EXPORTED
                      : is_small         ? IMMOVABLE_SMALL
                                         : IMMOVABLE_DRIVER;
    /* A refused request counts too, since its kind explains the refusal. */
    if (self->immovable != IMMOVABLE_SMALL && (!code || code == CUDA_NO_MEMORY))
        (void)note_uncovered(0, request->is_shared ? UNCOVERED_IPC : UNCOVERED_NO_HOST_BACKING,
                             request->bytes);
    return code;
}

/* An allocation that finds no room gets no backing yet. If only recorded commands use it, it never
 * needs any, and host backing is made at a tenth of the bus's speed. */
static int place_if_room(cuda_allocation *self) {
    device_pool *pool = pool_holding(self);
    uint64_t missing = missing_bytes(self);
    if (missing && !pool_has_room(pool, missing))
        release_retired();
    return missing && pool_has_room(pool, missing) && !spill_settings.streams_all
               ? place(self, false)
               : 0;
}

static int allocate_tracked(tracked_context *context, const allocation_request *request,
                            record_id site, cuda_pointer *address) {
    object *made = object_create(MEMORY, context->self);
    if (!made)
        return CUDA_NO_MEMORY;
    cuda_allocation *self = allocation_in(made);
    self->self = made;
    self->memory_pool = request->memory_pool;
    self->is_ordered = request->stream != NULL;
    made->memory.bytes = request->bytes;
    made->site = site;
    work.tick++;
    int code = provide(self, request);
    if (!code && !allocation_enter(self)) {
        if (!self->backing)
            (void)cu.cuMemFree(self->address);
        code = CUDA_NO_MEMORY;
    }
    if (!code)
        code = place_if_room(self);
    if (!code) {
        *address = self->address;
        return 0;
    }
    object_release(made);
    return code == CUDA_NO_MEMORY
               ? note_shortage(context->pool, request->bytes, !request->is_shared, site)
               : code;
}

/* False if the request is for another context's stream, or for other memory than the card's. */
static bool resolve_ordered(const tracked_context *context, allocation_request *request) {
    cuda_context owner = NULL;
    if (driver.cuStreamGetCtx(request->stream, &owner) || owner != context->self->handle)
        return false;
    memory_pool_kind kind = memory_pool_find(&request->memory_pool, card_of(context->pool)->id);
    request->is_shared = kind == POOL_OF_SHARED_MEMORY;
    return kind != POOL_OF_OTHER_MEMORY;
}

/* An invalid request goes to the driver, for the driver's own error. */
static int allocate(allocation_request request, cuda_pointer *address) {
    if (request.stream && is_capturing(request.stream))
        return note_uncovered(ask_driver(&request, request.bytes, address),
                              UNCOVERED_GRAPH_ALLOCATIONS, request.bytes);
    ensure_started();
    record_id site = site_from_depth();
    enter();
    tracked_context *context = address && request.bytes ? context_current() : NULL;
    int code = context && (!request.stream || resolve_ordered(context, &request))
                   ? allocate_tracked(context, &request, site, address)
                   : ask_driver(&request, request.bytes, address);
    unlock();
    return code;
}

int allocate_plain(cuda_pointer *address, size_t bytes) {
    return allocate((allocation_request){.bytes = bytes}, address);
}

int allocate_ordered(cuda_pointer *address, size_t bytes, void *pool, cuda_stream stream) {
    return allocate((allocation_request){bytes, stream, .memory_pool = pool}, address);
}

/* The driver pads rows to the alignment of textures. */
int allocate_pitched(cuda_pointer *address, size_t *pitch, size_t width, size_t height,
                     unsigned element_bytes) {
    int card;
    bool is_valid = address && pitch && width && width <= MAX_ARRAY_BYTES && height &&
                    (element_bytes == 4 || element_bytes == 8 || element_bytes == 16);
    if (!is_valid || cu.cuCtxGetDevice(&card))
        return driver.cuMemAllocPitch(address, pitch, width, height, element_bytes);
    *pitch =
        round_up(width, max_u64(cuda_attribute(card, ATTRIBUTE_TEXTURE_ALIGNMENT), USUAL_PITCH));
    return allocate_plain(address, multiply_or_max(*pitch, height));
}

/* ---- Freeing */

/* cuMemFree waits for the commands that may use the memory, while other threads go on. This gives
 * TO_DRIVER if it has not waited. */
static int wait_before_freeing(cuda_pointer address) {
    enter();
    const cuda_allocation *self = allocation_at(address);
    cuda_context context =
        self && self->backing && !work.captures ? self->self->context->handle : NULL;
    work.freeing += context != NULL;
    unlock();
    if (!context)
        return TO_DRIVER;
    int code = cu.cuCtxPushCurrent(context);
    if (!code) {
        code = driver.cuCtxSynchronize();
        cuda_leave();
    }
    work.freeing--;
    return code;
}

/* Returns TO_DRIVER if the memory is the driver's to free. */
static int release(cuda_pointer address, cuda_stream stream, bool has_waited) {
    backing *survivor = take_survivor(address);
    if (survivor) {
        retire(survivor, stream, false);
        return 0;
    }
    cuda_allocation *self = allocation_at(address);
    if (!self)
        return TO_DRIVER;
    bool is_mapped = self->backing != NULL;
    if (self->address != address || (stream && is_capturing(stream)))
        return is_mapped ? CUDA_INVALID_VALUE : TO_DRIVER;
    allocation_remove(self);
    /* Another process may still have an exported backing, so that is never reused. */
    if (is_mapped && !has_waited)
        retire(self->backing, self->immovable ? NULL : stream,
               memory_pool_keeps_memory(self->memory_pool));
    else if (is_mapped && self->immovable)
        backing_destroy(self->backing);
    else if (is_mapped)
        retire_idle(self->backing);
    self->backing = NULL;
    object_release(self->self);
    return is_mapped ? 0 : TO_DRIVER;
}

int free_allocation(cuda_pointer address, cuda_stream stream) {
    int waited = stream ? TO_DRIVER : wait_before_freeing(address);
    enter();
    int code = release(address, stream, waited == 0);
    int owed = take_owed_code();
    unlock();
    if (code == TO_DRIVER)
        code = stream ? driver.cuMemFreeAsync(address, stream) : cu.cuMemFree(address);
    else if (!code && waited != TO_DRIVER)
        code = waited;
    return code ? code : owed;
}

/* Making, finding and freeing the program's allocations. */
#include <search.h>

#include "interpose/cuda/stand_in.h"

enum {
    /* The driver packs its own allocations together. With these bytes behind each, a pointer to an
     * allocation's end, or to just before its start, never lies in another allocation. */
    GAP_BYTES = 256,
    MOST_RETIRED = 32,
    ATTRIBUTE_TEXTURE_ALIGNMENT = 14,
    USUAL_PITCH = 512,
    EVENT_FOR_ORDER_ONLY = 2
};

struct allocation_list mapped_allocations, absent_allocations;

/* ---- The index by address */

static void *by_address;
/* Most words of a kernel's arguments are no addresses at all, and fall outside this span. */
static span all_addresses;

static span addresses_of(const cuda_allocation *self) {
    return span_at(self->address, self->self ? size_of(self) + 1 : 1);
}

/* Ranges that overlap compare equal. */
static int compare_addresses(const void *first, const void *second) {
    span a = addresses_of(first), b = addresses_of(second);
    return a.end <= b.begin ? -1 : a.begin >= b.end;
}

cuda_allocation *allocation_at(cuda_pointer address) {
    static cuda_allocation key;
    if (address < all_addresses.begin || address >= all_addresses.end)
        return NULL;
    key.address = address;
    cuda_allocation **found = tfind(&key, &by_address, compare_addresses);
    return found ? *found : NULL;
}

/* ---- Retired backings. Programs that allocate in a stream count on that being cheap. */

static TAILQ_HEAD(, backing) retired = TAILQ_HEAD_INITIALIZER(retired);
static size_t retired_count;

static backing *take_off_retired(backing *self) {
    TAILQ_REMOVE(&retired, self, retired);
    retired_count--;
    return self;
}

static bool release_if_unused(backing *self) {
    bool is_unused = self->last_use && driver.cuEventQuery(self->last_use) == 0;
    if (!is_unused && !check_settling())
        is_unused = (self->last_use ? cu.cuEventSynchronize(self->last_use) : settle()) == 0;
    if (is_unused)
        backing_destroy(take_off_retired(self));
    return is_unused;
}

/* A context that ends has been waited for. */
bool release_retired(const tracked_context *context) {
    size_t before = retired_count;
    for (backing *each = TAILQ_FIRST(&retired), *next; each; each = next) {
        next = TAILQ_NEXT(each, retired);
        if (each->context == context)
            backing_destroy(take_off_retired(each));
        else if (!context && !work.captures)
            (void)release_if_unused(each);
    }
    return retired_count < before;
}

/* Without a stream, the backing waits for the driver to settle. */
static void retire(backing *self, cuda_stream stream) {
    if (stream && !self->last_use)
        (void)cu.cuEventCreate(&self->last_use, EVENT_FOR_ORDER_ONLY);
    if (self->last_use && (!stream || cu.cuEventRecord(self->last_use, stream))) {
        (void)cu.cuEventDestroy(self->last_use);
        self->last_use = NULL;
    }
    TAILQ_INSERT_TAIL(&retired, self, retired);
    retired_count++;
    if (work.captures)
        return;
    if (self->view)
        (void)release_if_unused(self);
    else if (retired_count > MOST_RETIRED)
        (void)release_if_unused(TAILQ_FIRST(&retired));
}

/* Takes the smallest that wastes no more than a quarter of `bytes`, or returns NULL. */
static backing *reuse_retired(const tracked_context *context, uint64_t bytes, cuda_stream stream) {
    backing *best = NULL, *each;
    TAILQ_FOREACH (each, &retired, retired)
        if (each->context == context && each->last_use && !each->view &&
            each->bytes_at[LOCATION_DEVICE] == each->bytes && each->bytes >= bytes &&
            each->bytes <= bytes + bytes / 4 && (!best || each->bytes < best->bytes))
            best = each;
    return best && !cu.cuStreamWaitEvent(stream, best->last_use, 0) ? take_off_retired(best) : NULL;
}

/* ---- The ledger */

static uint64_t charge_of(const cuda_allocation *self) {
    return self->backing ? self->backing->bytes : size_of(self) + GAP_BYTES;
}

int note_shortage(device_pool *pool, uint64_t bytes, bool host_would_do, record_id site) {
    shortage found = {bytes, pool->levels.requested, site,
                      .is_on_host = host_would_do && host_can_back(pool)};
    const tracked_context *context;
    const cuda_allocation *each;
    LIST_FOREACH (context, &contexts, link)
        LIST_FOREACH (each, &context->allocations, in_context)
            if (context->pool == pool)
                shortage_add_holder(&found,
                                    (holder){each->record, size_of(each),
                                             each->immovable ? each->immovable : IMMOVABLE_IN_USE});
    record_shortage(pool, &found);
    return CUDA_NO_MEMORY;
}

/* An allocation that is in the way has been freed unseen, as when its context ended. */
static bool enter_allocation(cuda_allocation *self) {
    static uint64_t serials;
    device_pool *pool = pool_holding(self);
    for (cuda_allocation **stale; (stale = tfind(self, &by_address, compare_addresses));)
        object_release((*stale)->self);
    if (!object_publish(self->self, as_pointer(self->address)) ||
        !tsearch(self, &by_address, compare_addresses))
        return false;
    if (!(self->record = record_allocation(pool, self->self))) {
        (void)tdelete(self, &by_address, compare_addresses);
        return false;
    }
    all_addresses = span_hull(all_addresses, addresses_of(self));
    self->serial = ++serials;
    card_of(pool)->charged_bytes += charge_of(self);
    LIST_INSERT_HEAD(&context_of(self->self)->allocations, self, in_context);
    if (self->backing)
        LIST_INSERT_HEAD(&mapped_allocations, self, in_mapped);
    else
        pool->reserved_bytes += charge_of(self);
    account_for(self);
    return true;
}

/* Leaves the backing or the driver's memory to the caller. */
static void remove_allocation(cuda_allocation *self) {
    device_pool *pool = pool_holding(self);
    uint8_t last_location = self->record->location;
    if (is_streamed(self))
        (void)take_back(self, false);
    self->record->location = last_location;
    (void)tdelete(self, &by_address, compare_addresses);
    LIST_REMOVE(self, in_context);
    if (self->is_absent)
        LIST_REMOVE(self, in_absent);
    if (self->backing)
        LIST_REMOVE(self, in_mapped);
    else
        pool->reserved_bytes -= charge_of(self);
    card_of(pool)->charged_bytes -= charge_of(self);
    pool->levels.device -= self->counted.device;
    pool->levels.host -= self->counted.host;
    record_release(pool, self->record, size_of(self));
    self->record = NULL;
}

void allocation_ended(cuda_allocation *self) {
    if (self->record)
        remove_allocation(self);
    if (self->backing)
        backing_destroy(self->backing);
}

/* ---- Allocating */

typedef struct allocation_request {
    uint64_t bytes;
    cuda_stream stream; /* NULL unless the allocation is stream-ordered */
    void *memory_pool;
    bool is_left_to_driver;
} allocation_request;

static int ask_driver(const allocation_request *request, uint64_t bytes, cuda_pointer *address) {
    if (!request->stream)
        return cu.cuMemAlloc(address, bytes);
    return request->memory_pool ? driver.cuMemAllocFromPoolAsync(
                                      address, bytes, request->memory_pool, request->stream)
                                : driver.cuMemAllocAsync(address, bytes, request->stream);
}

static int provide_from_driver(cuda_allocation *self, const allocation_request *request) {
    device_pool *pool = pool_holding(self);
    uint64_t bytes = request->bytes + GAP_BYTES;
    if (!pool_has_room(pool, bytes)) {
        measure_limit(context_of(self->self));
        /* The driver's spare memory is better used than left to make the program fail. */
        if (!evict(pool, bytes, 0) && add_or_max(pool->reserved_bytes, bytes) > pool->budget)
            return CUDA_NO_MEMORY;
    }
    int code;
    do
        code = ask_driver(request, bytes, &self->address);
    while (code == CUDA_NO_MEMORY && yield_memory());
    return code;
}

static int provide_mapped(cuda_allocation *self, const allocation_request *request) {
    tracked_context *context = context_of(self->self);
    const card_state *card = card_of(context->pool);
    uint64_t bytes = round_up(request->bytes, card->granule);
    if (request->stream)
        self->backing = reuse_retired(context, bytes, request->stream);
    if (!self->backing) {
        measure_limit(context);
        if (card->charged_bytes + bytes > add_or_max(pool_limit(context->pool), host_memory.limit))
            return CUDA_NO_MEMORY;
        if (!context->specimen)
            (void)cu.cuMemAlloc(&context->specimen, 1);
        int code = backing_create(context, bytes, &self->backing);
        if (code)
            return code;
    }
    self->address = self->backing->address;
    return 0;
}

/* Up to half a granule, the driver's own allocations waste less than mapped ones would. */
static int provide(cuda_allocation *self, const allocation_request *request) {
    device_pool *pool = pool_holding(self);
    bool is_small = request->bytes <= card_of(pool)->granule / 2;
    if (request->bytes > MAX_ARRAY_BYTES)
        return CUDA_NO_MEMORY;
    if (!is_small && !request->is_left_to_driver && host_can_back(pool))
        return provide_mapped(self, request);
    int code = provide_from_driver(self, request);
    if (code == CUDA_NO_MEMORY && !request->is_left_to_driver && host_can_back(pool))
        return provide_mapped(self, request);
    self->immovable = request->is_left_to_driver ? IMMOVABLE_EXPORTED
                      : is_small                 ? IMMOVABLE_SMALL
                                                 : IMMOVABLE_DRIVER;
    if (self->immovable != IMMOVABLE_SMALL)
        (void)note_uncovered(code == CUDA_NO_MEMORY ? 0 : code,
                             request->is_left_to_driver ? UNCOVERED_IPC : UNCOVERED_NO_HOST_BACKING,
                             request->bytes);
    return code;
}

/* An allocation that finds no room gets no backing yet. If only recorded commands use it, it never
 * needs any, and host backing is made at a tenth of the bus's speed. */
static int back_if_room(cuda_allocation *self) {
    device_pool *pool = pool_holding(self);
    uint64_t missing = missing_bytes(self);
    if (missing && !pool_has_room(pool, missing))
        (void)release_retired(NULL);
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
    made->memory.bytes = request->bytes;
    made->site = site;
    work.tick++;
    int code = provide(self, request);
    if (!code && !enter_allocation(self)) {
        if (!self->backing)
            (void)cu.cuMemFree(self->address);
        code = CUDA_NO_MEMORY;
    }
    if (!code)
        code = back_if_room(self);
    if (!code) {
        *address = self->address;
        return 0;
    }
    object_release(made);
    return code == CUDA_NO_MEMORY
               ? note_shortage(context->pool, request->bytes, !request->is_left_to_driver, site)
               : code;
}

/* The pools that the program has made or changed. The value is the card's number plus one if the
 * pool has plain memory of that card, and otherwise LEFT_TO_DRIVER. */
static handles memory_pools;
#define LEFT_TO_DRIVER UINTPTR_MAX

static bool is_plain_pool(void *pool, int card) {
    void *usual = NULL;
    if (!pool && driver.cuDeviceGetMemPool && driver.cuDeviceGetMemPool(&pool, card))
        return false;
    uintptr_t known = (uintptr_t)handles_find(&memory_pools, pool);
    if (known || !pool)
        return !known || known == (uintptr_t)card + 1;
    return driver.cuDeviceGetDefaultMemPool(&usual, card) == 0 && pool == usual;
}

/* A request that is invalid, or is for another context's stream, is the driver's business alone. */
static int allocate(allocation_request request, cuda_pointer *address) {
    ensure_started();
    record_id site = site_from_depth();
    enter();
    tracked_context *context = address && request.bytes ? context_current() : NULL;
    cuda_context owner = NULL;
    int is_captured = 0;
    if (context && request.stream) {
        request.is_left_to_driver = !is_plain_pool(request.memory_pool, card_of(context->pool)->id);
        if (driver.cuStreamIsCapturing(request.stream, &is_captured) || is_captured ||
            driver.cuStreamGetCtx(request.stream, &owner) || owner != context->self->handle)
            context = NULL;
    }
    int code = context ? allocate_tracked(context, &request, site, address)
                       : ask_driver(&request, request.bytes, address);
    unlock();
    return is_captured ? note_uncovered(code, UNCOVERED_GRAPH_ALLOCATIONS, request.bytes) : code;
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

/* The program's own mappings cannot move, but its allocations make way for them. */
int create_own_memory(cuda_memory *memory, size_t bytes, const cuda_memory_kind *kind,
                      unsigned long long flags) {
    int code = cu.cuMemCreate(memory, bytes, kind, flags);
    if (code != CUDA_NO_MEMORY || kind->location.type != PLACE_ON_DEVICE)
        return note_uncovered(code, UNCOVERED_MAPPINGS, bytes);
    enter();
    work.tick++;
    while (code == CUDA_NO_MEMORY && yield_memory())
        code = cu.cuMemCreate(memory, bytes, kind, flags);
    const tracked_context *context = context_current();
    if (code == CUDA_NO_MEMORY && context)
        (void)note_shortage(context->pool, bytes, false, site_from_depth());
    unlock();
    return note_uncovered(code, UNCOVERED_MAPPINGS, bytes);
}

/* ---- Freeing */

static int wait_for_context(cuda_context context) {
    int code = cu.cuCtxPushCurrent(context);
    if (code)
        return code;
    code = driver.cuCtxSynchronize();
    cuda_leave();
    return code;
}

/* cuMemFree waits for the commands that may use the memory. Other threads go on meanwhile. */
static int wait_before_freeing(cuda_pointer address) {
    enter();
    const cuda_allocation *self = allocation_at(address);
    cuda_context context =
        self && self->backing && !work.captures ? self->self->context->handle : NULL;
    work.freeing += context != NULL;
    unlock();
    if (!context)
        return TO_DRIVER;
    int code = wait_for_context(context);
    work.freeing--;
    return code;
}

int free_allocation(cuda_pointer address, cuda_stream stream) {
    int waited = stream ? TO_DRIVER : wait_before_freeing(address), is_captured = 0;
    if (stream && driver.cuStreamIsCapturing(stream, &is_captured))
        is_captured = true;
    enter();
    cuda_allocation *self = allocation_at(address);
    bool is_valid = self && self->address == address && !is_captured;
    int code = !self || !self->backing ? TO_DRIVER : is_valid ? 0 : CUDA_INVALID_VALUE;
    if (is_valid) {
        remove_allocation(self);
        /* Another process may still have an exported backing, so that is never reused. */
        if (self->backing && waited == TO_DRIVER) {
            retire(self->backing, self->immovable ? NULL : stream);
            self->backing = NULL;
        }
        object_release(self->self);
    }
    unlock();
    if (code == TO_DRIVER)
        return stream ? driver.cuMemFreeAsync(address, stream) : cu.cuMemFree(address);
    return code || waited == TO_DRIVER ? code : waited;
}

/* ---- The program's pools */

static int note_pool(int code, void *pool, uintptr_t value) {
    enter();
    if (!code && !handles_put(&memory_pools, pool, as_pointer(value)))
        code = CUDA_NO_MEMORY;
    unlock();
    return code;
}

int pool_created(int code, void *const *pool, const cuda_pool_kind *kind) {
    if (code)
        return code;
    bool is_plain = kind->type == MEMORY_PINNED && !kind->handle_types && !kind->most_bytes &&
                    kind->location.type == PLACE_ON_DEVICE;
    return note_pool(0, *pool, is_plain ? (uintptr_t)kind->location.id + 1 : LEFT_TO_DRIVER);
}

int pool_left_to_driver(int code, void *pool) {
    return note_pool(code, pool, LEFT_TO_DRIVER);
}

int pool_trimmed(int code) {
    enter();
    (void)release_retired(NULL);
    unlock();
    return code;
}

/* Cards and contexts: learning of them, using them, and letting them go. */
#include "interpose/cuda/kernels.h"

enum {
    ATTRIBUTE_PCI_BUS = 33,
    ATTRIBUTE_PCI_DEVICE = 34,
    ATTRIBUTE_PCI_DOMAIN = 50,
    ATTRIBUTE_DESCRIPTOR_HANDLES = 103,
    ATTRIBUTE_MAPPED_RDMA = 110,
    ATTRIBUTE_HOST_NODE = 134,
    OWN_STREAM_FLAGS = 1 /* it does not wait for the legacy stream */
};

struct context_list contexts;
device_pool *pools;

static device_pool *pool_of_card(int id) {
    bool is_new;
    device_pool *pool = pool_of_device(as_pointer((uintptr_t)id + 1), &placement_hooks,
                                       sizeof(card_state), &is_new);
    if (!pool || !is_new)
        return pool;
    device_record *entry = pool->record;
    char name[256];
    size_t total = 0;
    if (cu.cuDeviceGetName(name, sizeof name, id) == 0)
        entry->name = journal_text(name);
    (void)cu.cuDeviceTotalMem(&total, id);
    entry->vendor = VENDOR_NVIDIA;
    entry->global_bytes = entry->max_alloc_bytes = total;
    entry->address = (pci_address){(int64_t)cuda_attribute(id, ATTRIBUTE_PCI_DOMAIN),
                                   (int32_t)cuda_attribute(id, ATTRIBUTE_PCI_BUS),
                                   8 * (int32_t)cuda_attribute(id, ATTRIBUTE_PCI_DEVICE)};
    *card_of(pool) = (card_state){
        .id = id,
        .granule = cuda_sparse_granule(id),
        .next = pools,
        .allows_rdma = cuda_attribute(id, ATTRIBUTE_MAPPED_RDMA) != 0,
        .host_node = (int)cuda_attribute(id, ATTRIBUTE_HOST_NODE),
        .handle_types = cuda_attribute(id, ATTRIBUTE_DESCRIPTOR_HANDLES) ? HANDLE_AS_DESCRIPTOR : 0,
        .users = {{{PLACE_ON_DEVICE, id}, ACCESS_READ_AND_WRITE}},
        .user_count = 1};
    return pools = pool;
}

tracked_context *context_current(void) {
    cuda_context handle = NULL;
    if (driver.cuCtxGetCurrent(&handle) || !handle)
        return NULL;
    object *self = object_as(handle, CONTEXT);
    if (self)
        return context_of(self);
    int id;
    device_pool *pool = cu.cuCtxGetDevice(&id) ? NULL : pool_of_card(id);
    if (!pool || !(self = object_publish_new(CONTEXT, handle)))
        return NULL;
    tracked_context *state = context_of(self);
    state->self = self;
    state->pool = pool;
    LIST_INSERT_HEAD(&contexts, state, link);
    return state;
}

int context_enter(const tracked_context *self) {
    return cu.cuCtxPushCurrent(self->self->handle);
}

int context_need_plain_address(tracked_context *self) {
    int code = 0;
    while (!self->plain_address && (code = cu.cuMemAlloc(&self->plain_address, 1)) != 0)
        if (code != CUDA_NO_MEMORY || !yield_memory())
            break;
    return code;
}

/* With unified addresses, the driver finds out by itself on which side each address lies. */
int context_copy(tracked_context *self, cuda_pointer to, cuda_pointer from, uint64_t bytes) {
    int code = context_enter(self);
    if (code)
        return code;
    if (!self->stream)
        code = cu.cuStreamCreate(&self->stream, OWN_STREAM_FLAGS);
    if (!code)
        code = driver.cuMemcpyAsync(to, from, bytes, self->stream);
    if (!code)
        code = cu.cuStreamSynchronize(self->stream);
    cuda_leave();
    return code;
}

/* ---- The end of a context */

typedef enum context_end {
    END_IS_NEAR,
    END_KEEPS_MEMORY, /* the context may live on, or its memory is really another's */
    END_IS_PAST
} context_end;

/* The streamer has objects in the context. Mapped memory would outlive it, which only that of
 * stream-ordered allocations should. */
static void drop_context(tracked_context *self, context_end end) {
    bool has_entered = end != END_IS_PAST && context_enter(self) == 0;
    if (has_entered)
        (void)driver.cuCtxSynchronize();
    for (cuda_allocation *each = LIST_FIRST(&self->allocations), *next; each; each = next) {
        next = LIST_NEXT(each, in_context);
        if (!each->is_ordered && end != END_KEEPS_MEMORY)
            object_release(each->self);
    }
    while (!LIST_EMPTY(&self->allocations))
        allocation_survive(LIST_FIRST(&self->allocations));
    while (!LIST_EMPTY(&self->variants))
        variant_destroy(LIST_FIRST(&self->variants));
    release_retired_of(self);
    if (self->streamer)
        streamer_destroy(self->streamer);
    if (has_entered) {
        if (self->stream)
            (void)cu.cuStreamDestroy(self->stream);
        if (self->piece)
            (void)driver.cuMemFreeHost(self->piece);
        if (self->plain_address)
            (void)cu.cuMemFree(self->plain_address);
        cuda_leave();
    }
    forget_unknown_kernels();
    LIST_REMOVE(self, link);
    if (LIST_EMPTY(&contexts))
        forget_streams();
    object_release(self->self);
}

static void drop_if_known(cuda_context context, context_end end) {
    enter();
    const object *known = object_as(context, CONTEXT);
    if (known)
        drop_context(context_of(known), end);
    unlock();
}

void forget_context(cuda_context context) {
    drop_if_known(context, END_IS_NEAR);
}

void forget_detached_context(cuda_context context) {
    drop_if_known(context, END_KEEPS_MEMORY);
}

void forget_green_context(void *green) {
    cuda_context context;
    if (green && driver.cuCtxFromGreenCtx(&context, green) == 0)
        drop_if_known(context, END_KEEPS_MEMORY);
}

/* Only retaining the primary context tells which it is, and retaining an inactive one would create
 * it. NULL if it is inactive or unknown. */
static tracked_context *find_primary(int card) {
    unsigned flags;
    int is_active = 0;
    cuda_context handle;
    if (cu.cuDevicePrimaryCtxGetState(card, &flags, &is_active) || !is_active ||
        cu.cuDevicePrimaryCtxRetain(&handle, card))
        return NULL;
    (void)cu.cuDevicePrimaryCtxRelease(card);
    const object *known = object_as(handle, CONTEXT);
    return known ? context_of(known) : NULL;
}

int reset_primary_context(int (*real)(int), int card) {
    enter();
    tracked_context *primary = find_primary(card);
    if (primary)
        drop_context(primary, END_IS_NEAR);
    unlock();
    return real(card);
}

/* A streamer retains the primary context, so one that ends here has no streamer. */
int release_primary_context(int (*real)(int), int card) {
    enter();
    tracked_context *primary = find_primary(card);
    int code = real(card);
    if (primary && !code && !find_primary(card))
        drop_context(primary, END_IS_PAST);
    unlock();
    return code;
}

/* ---- Peers */

int admit_peer(device_pool *pool, int peer) {
    card_state *card = card_of(pool);
    for (size_t i = 0; i < card->user_count; i++)
        if (card->users[i].location.id == peer)
            return 0;
    if (card->user_count == MOST_PEERS)
        return CUDA_NO_MEMORY;
    card->users[card->user_count++] = (cuda_access){{PLACE_ON_DEVICE, peer}, ACCESS_READ_AND_WRITE};
    release_retired();
    int code = 0;
    const cuda_allocation *each;
    LIST_FOREACH (each, &mapped_allocations, in_mapped)
        if (!code && pool_holding(each) == pool)
            code = backing_allow(each->backing);
    return code;
}

/* The driver opens only its own allocations to a peer. */
int enable_peer(int code, cuda_context peer) {
    int user, owner;
    if (code || cu.cuCtxGetDevice(&user) || cu.cuCtxPushCurrent(peer))
        return code;
    code = cu.cuCtxGetDevice(&owner);
    cuda_leave();
    if (code)
        return code;
    enter();
    device_pool *pool = pool_of_card(owner);
    code = pool ? admit_peer(pool, user) : CUDA_NO_MEMORY;
    unlock();
    return code;
}

/* Cards and contexts: learning of them, using them, and letting them go. */
#include "interpose/cuda/kernels.h"

enum {
    ATTRIBUTE_PCI_BUS = 33,
    ATTRIBUTE_PCI_DEVICE = 34,
    ATTRIBUTE_PCI_DOMAIN = 50,
    ATTRIBUTE_DESCRIPTOR_HANDLES = 103,
    ATTRIBUTE_HOST_NODE = 134,
    OWN_STREAM_FLAGS = 1 /* it does not wait for the legacy stream */
};

/* The driver needs memory of its own as a program goes on: for modules, stacks and graphs. */
#define MOST_SPARE_BYTES (512 * MIB)

struct context_list contexts;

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
        .spare_bytes = min_u64(MOST_SPARE_BYTES, total / 16),
        .host_node = (int)cuda_attribute(id, ATTRIBUTE_HOST_NODE),
        .handle_types = cuda_attribute(id, ATTRIBUTE_DESCRIPTOR_HANDLES) ? HANDLE_AS_DESCRIPTOR : 0,
        .users = {{{PLACE_ON_DEVICE, id}, ACCESS_READ_AND_WRITE}},
        .user_count = 1};
    return pool;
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
    if (!pool || !(self = object_create(CONTEXT, NULL)))
        return NULL;
    if (!object_publish(self, handle)) {
        object_release(self);
        return NULL;
    }
    tracked_context *state = context_of(self);
    state->self = self;
    state->pool = pool;
    LIST_INSERT_HEAD(&contexts, state, link);
    return state;
}

int context_enter(const tracked_context *self) {
    return cu.cuCtxPushCurrent(self->self->handle);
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

/* Mapped memory would outlive its context, and the streamer has objects in the context. */
static void drop_context(tracked_context *self, bool is_alive) {
    bool has_entered = is_alive && context_enter(self) == 0;
    if (has_entered)
        (void)driver.cuCtxSynchronize();
    while (!LIST_EMPTY(&self->allocations))
        object_release(LIST_FIRST(&self->allocations)->self);
    while (!LIST_EMPTY(&self->variants))
        variant_destroy(LIST_FIRST(&self->variants));
    (void)release_retired(self);
    if (self->streamer)
        streamer_destroy(self->streamer);
    if (has_entered) {
        if (self->stream)
            (void)cu.cuStreamDestroy(self->stream);
        if (self->piece)
            (void)driver.cuMemFreeHost(self->piece);
        if (self->specimen)
            (void)cu.cuMemFree(self->specimen);
        cuda_leave();
    }
    forget_unknown_kernels();
    LIST_REMOVE(self, link);
    object_release(self->self);
}

int destroy_context(int (*real)(cuda_context), cuda_context context) {
    enter();
    const object *known = object_as(context, CONTEXT);
    if (known)
        drop_context(context_of(known), true);
    unlock();
    return real(context);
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
        drop_context(primary, true);
    unlock();
    return real(card);
}

/* A streamer retains the primary context, so one that ends here has no streamer. */
int release_primary_context(int (*real)(int), int card) {
    enter();
    tracked_context *primary = find_primary(card);
    int code = real(card);
    if (primary && !code && !find_primary(card))
        drop_context(primary, false);
    unlock();
    return code;
}

/* ---- Peers */

/* The driver opens only its own allocations to a peer. */
int enable_peer(int code, cuda_context peer) {
    int user, owner;
    if (code || cu.cuCtxGetDevice(&user) || cu.cuCtxPushCurrent(peer))
        return code;
    code = cu.cuCtxGetDevice(&owner);
    cuda_leave();
    enter();
    device_pool *pool = code ? NULL : pool_of_card(owner);
    card_state *card = pool ? card_of(pool) : NULL;
    size_t at = 0;
    while (card && at < card->user_count && card->users[at].location.id != user)
        at++;
    if (!card || at == MOST_PEERS) {
        code = code ? code : CUDA_NO_MEMORY;
    } else if (at == card->user_count) {
        card->users[card->user_count++] =
            (cuda_access){{PLACE_ON_DEVICE, user}, ACCESS_READ_AND_WRITE};
        (void)release_retired(NULL);
        const cuda_allocation *each;
        LIST_FOREACH (each, &mapped_allocations, in_mapped)
            if (!code && pool_holding(each) == pool)
                code = backing_allow(each->backing);
    }
    unlock();
    return code;
}

/* ---- What is not covered */

int note_uncovered(int code, uncovered_kind kind, uint64_t bytes) {
    static uncovered_record *records[UNCOVERED_KINDS];
    if (code)
        return code;
    enter();
    if (!records[kind])
        records[kind] = journal_add(RECORD_UNCOVERED, sizeof **records);
    if (records[kind]) {
        records[kind]->kind = kind;
        records[kind]->count++;
        records[kind]->bytes = add_or_max(records[kind]->bytes, bytes);
    }
    unlock();
    return code;
}

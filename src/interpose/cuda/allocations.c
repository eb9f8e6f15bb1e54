/* The program's allocations: finding them by address, and keeping them on the ledger. */
#include <search.h>

#include "interpose/cuda/allocations.h"

struct allocation_list mapped_allocations, absent_allocations;

/* ---- The index by address */

static void *by_address;
/* Most words of a kernel's arguments are no addresses at all, and fall outside this span. */
static span all_addresses;

static span addresses_of(const cuda_allocation *self) {
    return span_at(self->address,
                   self->self ? size_of(self) + (self->backing || self->gap_bytes) : 1);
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

/* ---- The ledger */

static uint64_t charge_of(const cuda_allocation *self) {
    return self->backing ? self->backing->bytes : size_of(self) + self->gap_bytes;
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
bool allocation_enter(cuda_allocation *self) {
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

void allocation_remove(cuda_allocation *self) {
    device_pool *pool = pool_holding(self);
    uint8_t last_location = self->record->location;
    if (is_streamed(self))
        drop_streamed(self);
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
    card_of(pool)->return_tick = pool->levels.host ? work.tick + WHOLE_USE_TICKS : 0;
    record_release(pool, self->record, size_of(self));
    self->record = NULL;
}

void allocation_ended(cuda_allocation *self) {
    if (self->record)
        allocation_remove(self);
    if (self->backing)
        backing_destroy(self->backing);
}

/* ---- Allocations that outlive their context */

/* By address. The stand-in leaves these backings as they are, until the program frees them. */
static handles survivors;

void allocation_survive(cuda_allocation *self) {
    if (place(self, false) == 0 && self->backing &&
        handles_put(&survivors, as_pointer(self->address), self->backing)) {
        allocation_remove(self);
        self->backing->context = NULL;
        if (self->backing->last_use)
            (void)cu.cuEventDestroy(self->backing->last_use);
        self->backing->last_use = NULL;
        self->backing = NULL;
    }
    object_release(self->self);
}

backing *take_survivor(cuda_pointer address) {
    backing *found = handles_find(&survivors, as_pointer(address));
    if (found)
        handles_remove(&survivors, as_pointer(address));
    return found;
}

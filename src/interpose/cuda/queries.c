/* Questions about memory get the answers that a larger card would give. */
#include "interpose/cuda/allocations.h"

enum {
    POINTER_ON_DEVICE = 3,
    POINTER_SYNCS_COPIES = 6,
    POINTER_BUFFER_ID = 7,
    POINTER_RANGE_START = 11,
    POINTER_RANGE_BYTES = 12,
    POINTER_POOL = 17,
    POINTER_MAPPING_BYTES = 18,
    POINTER_MAPPING_START = 19,
    POINTER_BLOCK_ID = 20,
    CONTEXT_SYNCS_COPIES = 0x80
};

/* The driver counts its own buffers from 1. */
#define FIRST_OWN_ID (UINT64_C(1) << 48)

int total_memory(int code, size_t *total_bytes) {
    if (!code && spill_settings.advertised_bytes)
        *total_bytes = spill_settings.advertised_bytes;
    return code;
}

/* A program that sizes itself by the free memory should come to fit, so it gets the figure of a
 * bare run. One that has passed the card all the same learns how much more it can have. */
int memory_info(int code, size_t *free_bytes, size_t *total_bytes) {
    if (code || !free_bytes)
        return total_bytes ? total_memory(code, total_bytes) : code;
    enter();
    const tracked_context *context = context_current();
    if (context) {
        const device_pool *pool = context->pool;
        uint64_t charged = card_of(pool)->charged_bytes,
                 advertised = spill_settings.advertised_bytes;
        uint64_t bare = *free_bytes + held_bytes(pool);
        uint64_t in_all = add_or_max(pool_limit(pool), host_memory.limit);
        *free_bytes = advertised || charged <= bare
                          ? subtract_or_zero(advertised ? advertised : bare, charged)
                          : min_u64(subtract_or_zero(in_all, charged), pool->record->global_bytes);
    }
    unlock();
    return total_bytes ? total_memory(0, total_bytes) : 0;
}

static const cuda_allocation *allocation_holding(cuda_pointer address) {
    const cuda_allocation *self = allocation_at(address);
    return self && address - self->address < size_of(self) ? self : NULL;
}

int address_range(int (*real)(cuda_pointer *, size_t *, cuda_pointer), cuda_pointer *start,
                  size_t *bytes, cuda_pointer address) {
    enter();
    const cuda_allocation *self = allocation_holding(address);
    if (self && start)
        *start = self->address;
    if (self && bytes)
        *bytes = size_of(self);
    unlock();
    return self ? 0 : real(start, bytes, address);
}

int hide_mapping(cuda_pointer address) {
    enter();
    bool is_own = allocation_holding(address) != NULL;
    unlock();
    return is_own ? CUDA_INVALID_VALUE : TO_DRIVER;
}

/* The driver would call a chunk on the host host memory, and an absent one no memory at all. So it
 * is asked about a plain allocation, and the answers that depend on the address are then replaced.
 */
static cuda_pointer address_for_driver(const cuda_allocation *self, cuda_pointer address) {
    return self && self->backing ? context_of(self->self)->plain_address : address;
}

static void correct(const cuda_allocation *self, cuda_pointer address, int attribute, void *value) {
    if (self->backing && attribute == POINTER_SYNCS_COPIES)
        *(bool *)value = self->syncs_copies;
    const uint64_t own[] = {[POINTER_ON_DEVICE] = address,
                            [POINTER_BUFFER_ID] = FIRST_OWN_ID + self->serial,
                            [POINTER_RANGE_START] = self->address,
                            [POINTER_RANGE_BYTES] = size_of(self),
                            [POINTER_POOL] = (uintptr_t)self->memory_pool,
                            [POINTER_MAPPING_BYTES] = self->backing ? self->backing->bytes : 0,
                            [POINTER_MAPPING_START] = self->address,
                            [POINTER_BLOCK_ID] = FIRST_OWN_ID + self->serial};
    if ((self->backing || attribute == POINTER_RANGE_BYTES) && (size_t)attribute < COUNT_OF(own) &&
        own[attribute])
        memcpy(value, &own[attribute], sizeof *own);
}

int pointer_attribute(int (*real)(void *, int, cuda_pointer), void *value, int attribute,
                      cuda_pointer address) {
    enter();
    const cuda_allocation *self = allocation_holding(address);
    int code = real(value, attribute, address_for_driver(self, address));
    if (!code && self)
        correct(self, address, attribute, value);
    unlock();
    return code;
}

int pointer_attributes(unsigned count, int *attributes, void **values, cuda_pointer address) {
    enter();
    const cuda_allocation *self = allocation_holding(address);
    int code =
        driver.cuPointerGetAttributes(count, attributes, values, address_for_driver(self, address));
    for (unsigned i = 0; !code && self && i < count; i++)
        correct(self, address, attributes[i], values[i]);
    unlock();
    return code;
}

/* Libraries set this attribute before they let a network card use the memory. The driver has it for
 * mapped memory only as a flag of the whole context. */
int set_pointer_attribute(int (*real)(const void *, int, cuda_pointer), const void *value,
                          int attribute, cuda_pointer address) {
    enter();
    cuda_allocation *self =
        value && attribute == POINTER_SYNCS_COPIES ? allocation_at(address) : NULL;
    int code = self ? pin_on_device(self) : 0;
    unsigned flags;
    if (!code && (!self || !self->backing || !driver.cuCtxSetFlags)) {
        code = real(value, attribute, address);
    } else if (!code && (code = driver.cuCtxGetFlags(&flags)) == 0) {
        self->syncs_copies = *(const char *)value != 0;
        code = driver.cuCtxSetFlags(self->syncs_copies ? flags | CONTEXT_SYNCS_COPIES : flags);
    }
    unlock();
    return code;
}

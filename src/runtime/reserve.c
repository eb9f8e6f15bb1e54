/* Device memory that plans do not manage, and that counts against the budget all the same. */
#include "runtime/runtime.h"
#include "stream/resident_buffers.h"

static spw_status evict_down_to(spw_context *self, uint64_t budget) {
    pool *pool = &self->stream.pool;
    spw_status status = SPW_OK;
    pool_trim(pool, budget);
    for (size_t i = 0; !status && pool->used > budget && i < self->array_count; i++) {
        storage *storage = &self->arrays[i]->storage;
        if (storage->buffer_count)
            status = resident_shrink(&self->stream.transfers,
                                     &(resident_change){.array = &storage->place});
        pool_trim(pool, budget);
    }
    return status;
}

/* Where the device's memory is the host's, the default budget only keeps arrays from being held
 * twice, which shared memory never is. */
static uint64_t charge_for(const spw_context *self, uint64_t bytes) {
    bool is_preference = self->report.device->unified_memory && !self->options.memory;
    return is_preference ? 0 : limits_charge(&self->stream.pool.full_limits, bytes);
}

static void set_budget(spw_context *self, uint64_t budget, uint64_t reserved) {
    pool *pool = &self->stream.pool;
    pool->reserved = reserved;
    pool_set_budget(pool, budget);
}

spw_status context_reserve(spw_context *self, uint64_t bytes) {
    uint64_t charge = charge_for(self, bytes), budget = self->stream.pool.full_limits.budget;
    if (charge >= budget)
        return fail(SPW_ERROR_DEVICE_MEMORY, "the budget has %s left, which is too little for %s",
                    sized(budget).text, sized(bytes).text);
    /* Recorded launches were checked against the present budget. */
    spw_status status = spw_finish(self);
    if (!status)
        status = evict_down_to(self, budget - charge);
    if (!status)
        set_budget(self, self->stream.pool.full_limits.budget - charge,
                   self->stream.pool.reserved + bytes);
    return status;
}

void context_unreserve(spw_context *self, uint64_t bytes) {
    set_budget(self, self->stream.pool.full_limits.budget + charge_for(self, bytes),
               self->stream.pool.reserved - bytes);
}

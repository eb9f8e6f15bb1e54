/* Finding a device's budget of memory. */
#include "base/system.h"
#include "stream/stream.h"

/* Where the device's memory is the host's, a larger budget would only hold arrays twice. */
#define UNIFIED_BUDGET (512 * MIB)
/* A pinned copy of this size runs at the bus's full rate. */
#define BEST_TRANSFER (16 * MIB)
/* Below this budget a driver's granules would dwarf the buffers, so only bytes are counted. */
#define LEAST_BUDGET_FOR_GRANULES (128 * MIB)

static uint64_t host_budget(uint64_t host_memory) {
    return host_memory ? host_memory : system_available_memory() / 5 * 4;
}

/* The host staging buffers take at most a quarter of the host's budget. */
static uint64_t transfer_bytes(uint64_t host) {
    return max_u64(
        min_u64(round_down(host / 4 / 2 / HOST_STAGING_BUFFERS, PAGE_BYTES), BEST_TRANSFER),
        64 * KIB);
}

uint64_t budget_for_arrays(uint64_t host_memory) {
    uint64_t host = host_budget(host_memory);
    return subtract_or_zero(host, transfer_bytes(host) * 2 * HOST_STAGING_BUFFERS);
}

/* The margin is for the driver's own needs, such as kernels' stacks, and for the desktop. */
uint64_t budget_ceiling(device *device) {
    uint64_t free = device->hooks->free_bytes(device);
    return free - min_u64(max_u64(256 * MIB, free / 50), free / 8);
}

limits budget_decide(device *device, uint64_t memory, uint64_t host_memory, uint64_t *for_arrays) {
    const device_facts *facts = &device->facts;
    uint64_t host = host_budget(host_memory), budget = budget_ceiling(device);
    *for_arrays = budget_for_arrays(host);
    if (memory)
        budget = min_u64(memory, device->hooks->free_bytes(device));
    else if (facts->info.unified_memory)
        budget = min_u64(budget, min_u64(UNIFIED_BUDGET, host / 2));
    if (facts->info.unified_memory)
        *for_arrays = subtract_or_zero(*for_arrays, budget);
    return (limits){.budget = budget,
                    .block = facts->info.max_alloc_bytes,
                    .host_block = facts->info.uses_host_memory
                                      ? min_u64(facts->info.max_alloc_bytes, *for_arrays)
                                      : 0,
                    .granule = budget >= LEAST_BUDGET_FOR_GRANULES ? facts->info.granule_bytes : 1,
                    .transfer = transfer_bytes(host),
                    .rates = NOMINAL_RATES};
}

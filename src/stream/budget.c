/* Finding a device's budget of memory, and measuring its rates. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/cache.h"
#include "base/system.h"
#include "stream/stream.h"

/* Where the device's memory is the host's, a larger budget would only hold arrays twice. */
#define UNIFIED_BUDGET (512 * MIB)
/* A pinned copy of this size runs at the bus's full rate. */
#define BEST_TRANSFER (16 * MIB)
/* Below this budget a driver's granules would dwarf the buffers, so only bytes are counted. */
#define LEAST_BUDGET_FOR_GRANULES (128 * MIB)
/* A smaller copy would stay in the device's cache while it is timed. */
#define TRIAL_BYTES (128 * MIB)

/* ---- The budget */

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

/* ---- The rates */

static spw_status seconds_for(device *device, command command, unsigned repeats, double *seconds) {
    command.name = "measuring";
    return device_time(device, &command, 1, repeats, seconds);
}

/* Rounds to a quarter of an octave, so that most timings of one device give the same plans. */
static double coarse(double rate) {
    return exp2(round(4 * log2(rate)) / 4);
}

static spw_status measure(transfers *transfers, uint64_t bytes, rates *result) {
    device *device = transfers->pool->device;
    pooled buffer = {.bytes = bytes};
    spw_status status = pool_take(transfers->pool, bytes, false, &buffer.buffer);
    if (status)
        return status;
    uint64_t half = bytes / 2;
    command copy = {COMMAND_COPY, .from = {buffer.buffer, 0}, .to = {buffer.buffer, half},
                    .bytes = half};
    command tiny = copy, upload = {COMMAND_UPLOAD, .to = copy.from};
    tiny.bytes = ALIGNMENT;
    upload.bytes = min_u64(half, transfers->pool->limits.transfer);
    char *host;
    double copy_seconds, upload_seconds;
    status = transfers_borrow_staging(transfers, &host);
    upload.host = host;
    if (!status)
        status = seconds_for(device, upload, 2, &upload_seconds);
    if (!status)
        status = seconds_for(device, copy, 4, &copy_seconds);
    if (!status)
        status = seconds_for(device, tiny, 32, &result->command);
    if (!status) {
        result->bus = coarse((double)upload.bytes / upload_seconds);
        result->copy = coarse((double)half / copy_seconds);
        result->command = coarse(result->command);
    }
    status = transfers_drain(transfers, status);
    pool_release(transfers->pool, buffer, false);
    return status;
}

spw_status budget_measure_rates(transfers *transfers, bool *measured) {
    pool *pool = transfers->pool;
    uint64_t room = min_u64(subtract_or_zero(pool->limits.budget, pool->used), pool->limits.block);
    uint64_t bytes = round_down(min_u64(room, TRIAL_BYTES), TRIAL_BYTES / 8);
    if (bytes == 0)
        return SPW_OK;
    /* The first timing is cached, so that planning ahead and every later run make the same plans. A
     * recorded device has no compiler, and nothing is cached for it. */
    const device *device = pool->device;
    text key = {.failed = !device->compiler[0]}, kept = {0};
    text_printf(&key, "spillway %s\nrates\n%s\n%s\n%s\n%" PRIu64 " %" PRIu64, spw_version(),
                device->compiler, device->facts.info.id, device->facts.info.name, bytes,
                pool->limits.transfer);
    rates rates;
    spw_status status = SPW_OK;
    if (cache_find(&key, &kept) && kept.length == sizeof rates)
        memcpy(&rates, kept.bytes, sizeof rates);
    else if ((status = measure(transfers, bytes, &rates)) == SPW_OK)
        cache_keep(&key, &(text){.bytes = (char *)&rates, .length = sizeof rates});
    text_free(&key);
    text_free(&kept);
    if (!status) {
        pool->limits.rates = pool->full_limits.rates = rates;
        *measured = true;
    }
    return status == SPW_ERROR_DEVICE_MEMORY ? SPW_OK : status;
}

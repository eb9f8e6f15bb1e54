/* Timing a device's bus, copies and commands, for the planner's cost model. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/cache.h"
#include "stream/stream.h"

/* A smaller copy would stay in the device's cache while it is timed. */
#define TRIAL_BYTES (128 * MIB)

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

/* The first timing is cached, so that planning ahead and every later run make the same plans. */
static spw_status recall_or_measure(transfers *transfers, uint64_t bytes, rates *result) {
    const device *device = transfers->pool->device;
    /* A recorded device has no compiler, and nothing is cached for it. */
    if (!device->compiler[0])
        return measure(transfers, bytes, result);
    text key = {0}, kept = {0};
    text_printf(&key, "spillway %s\nrates\n%s\n%s\n%s\n%" PRIu64 " %" PRIu64, spw_version(),
                device->compiler, device->facts.info.id, device->facts.info.name, bytes,
                transfers->pool->limits.transfer);
    spw_status status = SPW_OK;
    if (cache_find(&key, &kept) && kept.length == sizeof *result)
        memcpy(result, kept.bytes, sizeof *result);
    else if ((status = measure(transfers, bytes, result)) == SPW_OK)
        cache_keep(&key, &(text){.bytes = (char *)result, .length = sizeof *result});
    text_free(&key);
    text_free(&kept);
    return status;
}

spw_status rates_measure(transfers *transfers, bool *measured) {
    pool *pool = transfers->pool;
    uint64_t room = min_u64(subtract_or_zero(pool->limits.budget, pool->used), pool->limits.block);
    uint64_t bytes = round_down(min_u64(room, TRIAL_BYTES), TRIAL_BYTES / 8);
    if (bytes == 0)
        return SPW_OK;
    rates rates;
    spw_status status = recall_or_measure(transfers, bytes, &rates);
    if (!status) {
        pool->limits.rates = pool->full_limits.rates = rates;
        *measured = true;
    }
    return status == SPW_ERROR_DEVICE_MEMORY ? SPW_OK : status;
}

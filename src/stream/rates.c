#include "stream/rates.h"

#include <math.h>

#include "base/system.h"

/* A smaller copy would stay in the device's cache. */
#define TRIAL_BYTES (128 * MIB)

static spw_status seconds_for(device *device, command command, unsigned repeats, double *seconds) {
    spw_status status = SPW_OK;
    command.name = "measuring";
    *seconds = INFINITY;
    /* The first trial pays for whatever the driver sets up. */
    for (int trial = 0; !status && trial < 2; trial++) {
        double start = system_seconds();
        for (unsigned i = 0; !status && i < repeats; i++)
            status = device->hooks->submit(device, &command);
        if (!status)
            status = device->hooks->wait(device, NULL);
        *seconds = fmin(*seconds, fmax(system_seconds() - start, 1e-9) / repeats);
    }
    return status;
}

static spw_status time_commands(transfers *transfers, pooled buffer, rates *result) {
    device *device = transfers->pool->device;
    uint64_t half = buffer.bytes / 2;
    command copy = {COMMAND_COPY, .from = {buffer.buffer, 0}, .to = {buffer.buffer, half},
                    .bytes = half};
    command tiny = copy, upload = {COMMAND_UPLOAD, .to = copy.from};
    tiny.bytes = ALIGNMENT;
    upload.bytes = min_u64(half, transfers->pool->limits.transfer);
    char *host;
    double copy_seconds, upload_seconds;
    spw_status status = transfers_borrow_slot(transfers, &host);
    upload.host = host;
    if (!status)
        status = seconds_for(device, upload, 2, &upload_seconds);
    if (!status)
        status = seconds_for(device, copy, 4, &copy_seconds);
    if (!status)
        status = seconds_for(device, tiny, 32, &result->command);
    if (!status) {
        result->bus = (double)upload.bytes / upload_seconds;
        result->copy = (double)half / copy_seconds;
    }
    return transfers_drain(transfers, status);
}

spw_status rates_measure(transfers *transfers, bool *measured) {
    pool *pool = transfers->pool;
    uint64_t room = min_u64(subtract_or_zero(pool->limits.budget, pool->used), pool->limits.block);
    pooled buffer = {.bytes = round_down(min_u64(room, TRIAL_BYTES), 2 * MIB)};
    if (buffer.bytes < TRIAL_BYTES / 8)
        return SPW_OK;
    spw_status status = pool_take(pool, buffer.bytes, false, &buffer.buffer);
    if (status)
        return status == SPW_ERROR_DEVICE_MEMORY ? SPW_OK : status;
    rates rates;
    status = time_commands(transfers, buffer, &rates);
    pool_release(pool, buffer, false);
    if (!status) {
        pool->limits.rates = rates;
        *measured = true;
    }
    return status == SPW_ERROR_DEVICE_MEMORY ? SPW_OK : status;
}

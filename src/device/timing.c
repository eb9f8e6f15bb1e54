#include "device/timing.h"

#include <math.h>

#include "base/system.h"

enum {
    /* The first attempt pays for whatever the driver sets up. */
    ATTEMPTS = 3
};

double device_clock(const device *device) {
    return device->hooks->clock ? device->hooks->clock(device) : system_seconds();
}

spw_status device_time(device *device, const command *commands, size_t count, unsigned repeats,
                       double *seconds) {
    spw_status status = SPW_OK;
    *seconds = INFINITY;
    for (int attempt = 0; !status && attempt < ATTEMPTS; attempt++) {
        double start = device_clock(device);
        for (size_t i = 0; !status && i < repeats * count; i++)
            status = device->hooks->submit(device, &commands[i % count]);
        spw_status drained = device->hooks->wait(device, NULL);
        status = drained ? drained : status;
        *seconds = fmin(*seconds, fmax(device_clock(device) - start, 1e-9) / repeats);
    }
    return status;
}

spw_status device_time_bus(device *device, device_buffer *const buffers[2], char *host,
                           uint64_t bytes, bus_rates *result) {
    command ways[] = {
        {COMMAND_UPLOAD, QUEUE_UPLOAD, .to = {buffers[0], 0}, .bytes = bytes},
        {COMMAND_DOWNLOAD, QUEUE_DOWNLOAD, .from = {buffers[1], 0}, .bytes = bytes},
    };
    ways[0].host = host;
    ways[1].host = host + bytes;
    double up, down, both;
    spw_status status = device_time(device, &ways[0], 1, 4, &up);
    if (!status)
        status = device_time(device, &ways[1], 1, 4, &down);
    if (!status)
        status = device_time(device, ways, 2, 4, &both);
    if (!status)
        *result = (bus_rates){(double)bytes / up, (double)bytes / down, (double)bytes / both};
    return status;
}

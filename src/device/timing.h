/* Timing commands by the host's clock. */
#ifndef SPW_DEVICE_TIMING_H
#define SPW_DEVICE_TIMING_H

#include "device/device.h"

/* Seconds on the host's clock, or on the device's own clock if it has one. */
double device_clock(const device *device);

/* Seconds for one round of the commands, when `repeats` rounds are queued at once: the best of a
 * few attempts. The device is drained on return, even after a failure. */
MUST_CHECK spw_status device_time(device *device, const command *commands, size_t count,
                                  unsigned repeats, double *seconds);

/* Bytes a second. `both` is the rate of each direction while the other one is busy too. */
typedef struct bus_rates {
    double up, down, both;
} bus_rates;

/* Copies `bytes` from the start of `host` into the first buffer, and from the second buffer to
 * what follows them in `host`. */
MUST_CHECK spw_status device_time_bus(device *device, device_buffer *const buffers[2], char *host,
                                      uint64_t bytes, bus_rates *result);

#endif

/* The limits that a context starts with. */
#ifndef SPW_STREAM_BUDGET_H
#define SPW_STREAM_BUDGET_H

#include "device/device.h"
#include "plan/device_limits.h"

/* Either of the user's two sizes may be 0 for the default. `for_arrays` is what they leave of the
 * host's memory. */
limits budget_decide(device *device, uint64_t memory, uint64_t host_memory, uint64_t *for_arrays);

/* The host's memory for arrays while no device is open. */
uint64_t budget_for_arrays(uint64_t host_memory);

/* The most that the device may be asked for. */
uint64_t budget_ceiling(device *device);

#endif

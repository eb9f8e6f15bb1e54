/* Finding a device's limits: its budget from the memory that is free, and its rates by timing it.
 */
#ifndef SPW_STREAM_BUDGET_H
#define SPW_STREAM_BUDGET_H

#include "stream/transfer.h"

/* `memory` and `host_memory` are the user's sizes, or 0 for the defaults. `for_arrays` gets what
 * the limits leave of the host's memory for arrays. */
limits budget_decide(device *device, uint64_t memory, uint64_t host_memory, uint64_t *for_arrays);

/* The host's memory for arrays while no device is open. */
uint64_t budget_for_arrays(uint64_t host_memory);

/* The most that the device may be asked for. */
uint64_t budget_ceiling(device *device);

/* Sets the pool's rates and `measured`, if the budget has room to measure in. It takes some
 * milliseconds the first time, and afterwards the rates come from the cache. */
MUST_CHECK spw_status budget_measure_rates(transfers *transfers, bool *measured);

#endif

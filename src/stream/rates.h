/* Timing the device, so that plans weigh the bus against copies and commands as it really is. */
#ifndef SPW_STREAM_RATES_H
#define SPW_STREAM_RATES_H

#include "stream/transfer.h"

/* Sets the pool's rates if the budget has room to measure in. Takes some milliseconds the first
 * time; later they come from the cache. */
MUST_CHECK spw_status rates_measure(transfers *transfers, bool *measured);

#endif

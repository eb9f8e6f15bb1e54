/* What the host's copies would cost, for a dry run. Each kind is timed once on a part of the
 * array's input or on a store like its own, and from then on only charged to the device's timeline.
 */
#ifndef SPW_ARRAY_STORES_HOST_COST_MODEL_H
#define SPW_ARRAY_STORES_HOST_COST_MODEL_H

#include "array/storage.h"

/* Bytes a second that a server's cores copy together. */
#define NOMINAL_HOST_RATE 50e9

MUST_CHECK spw_status rehearse_read(storage *self, region bytes);
MUST_CHECK spw_status rehearse_write(storage *self, region bytes);
/* Faulting its pages in. */
MUST_CHECK spw_status rehearse_touch(storage *self, span range);

#endif

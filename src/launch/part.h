/* A part is some groups of a launch, which run on slices of its arrays while the other groups run
 * elsewhere. */
#ifndef SPW_LAUNCH_PART_H
#define SPW_LAUNCH_PART_H

#include "launch/launch.h"

/* The slice that replaces the array of a use. It holds the same bytes of each of the array's
 * layers. */
typedef struct part_slice {
    placement *array; /* NULL keeps the array itself */
    spw_span bytes;
} part_slice;

/* The number of groups in the whole launch. If the launch wraps, a part may also have groups below
 * 0 or past this number, which repeat the others. */
int64_t part_all_groups(const launch *launch);

spw_reach part_reach(const launch *launch, const use *use, spw_span groups);

/* Narrows the launch to these groups, of which there must be some. `slices` has an entry for each
 * use. A failure changes nothing. */
MUST_CHECK spw_status part_narrow(launch *launch, spw_span groups, const part_slice *slices);

#endif

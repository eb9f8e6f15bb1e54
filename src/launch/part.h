/* Some groups of a launch, which run on slices of its arrays while the others run elsewhere. */
#ifndef SPW_LAUNCH_PART_H
#define SPW_LAUNCH_PART_H

#include "launch/launch.h"

/* What stands in for the array of a use: these bytes of each of its layers. */
typedef struct stand_in {
    placement *array; /* NULL keeps the array itself */
    spw_span window;
} stand_in;

/* The groups that make up the launch. Of one that wraps, a part may have others too. */
int64_t part_all_groups(const launch *launch);

spw_reach part_reach(const launch *launch, const use *use, spw_span groups);

/* Turns the launch into one of these groups alone, of which there must be some. There is a stand-in
 * for each use. A failure changes nothing. */
MUST_CHECK spw_status part_narrow(launch *launch, spw_span groups, const stand_in *stand_ins);

#endif

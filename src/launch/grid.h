/* The grid of a launch: its range and the size of its groups. The budget never affects the grid, so
 * it never affects a result. */
#ifndef SPW_LAUNCH_GRID_H
#define SPW_LAUNCH_GRID_H

#include "launch/call.h"

MUST_CHECK spw_status grid_choose(const call *call, const device_facts *device, grid *result);
/* Fails, and asks the caller for the range. The current message says why it cannot be told. */
MUST_CHECK spw_status grid_refuse_range(const kernel_description *kernel);

/* Checks that a program can run groups of this size, when its arguments take `bound_local_bytes` of
 * local memory. */
MUST_CHECK spw_status grid_check_program(const grid *self, const device_facts *device,
                                         const program_facts *program, uint64_t bound_local_bytes);

static inline bool grid_is_empty(const grid *self) {
    return !self->groups[0] || !self->groups[1] || !self->groups[2];
}

#endif

/* The range of a launch and the size of its groups. Neither ever depends on the budget. */
#ifndef SPW_LAUNCH_GRID_H
#define SPW_LAUNCH_GRID_H

#include "launch/call.h"

MUST_CHECK spw_status grid_choose(const call *call, const device_facts *device, grid *result);

/* Checks the groups against a program, whose kernel is given `bound_local_bytes` in arguments. */
MUST_CHECK spw_status grid_check_program(const grid *self, const device_facts *device,
                                         const program_facts *program, uint64_t bound_local_bytes);

static inline bool grid_is_empty(const grid *self) {
    return !self->groups[0] || !self->groups[1] || !self->groups[2];
}

#endif

/* Several devices in one context, as the rest of the runtime sees them.
 *
 * The context's own device leads: it decides grids, and runs what cannot be shared. A context that
 * only ever streams through one device has no team, and the calls that take a context allow that.
 */
#ifndef SPW_RUNTIME_TEAM_TEAM_H
#define SPW_RUNTIME_TEAM_TEAM_H

#include "runtime/chain.h"

/* Once the lead is open. `mates` are the other devices that the choice allows. */
MUST_CHECK spw_status team_create(spw_context *context, const device_list *mates);
/* After all arrays and kernels are gone. */
void team_destroy(spw_context *context);
/* Fails if the lead is lost, although others may go on with the kernels that they have. */
MUST_CHECK spw_status team_check_lead(const spw_context *context);

/* Compiles a kernel that was just loaded for the devices that were chosen. */
MUST_CHECK spw_status team_adopt_kernel(spw_kernel *kernel);

/* What was done with the oldest launches: one of the two is 0. */
typedef struct team_turn {
    size_t ran;      /* by the team; on a failure, how many it tried */
    size_t for_lead; /* left to the lead's ordinary passes */
} team_turn;

/* Runs some of the oldest `count` launches, if they are for the team. */
MUST_CHECK spw_status team_run(spw_context *context, size_t count, team_turn *turn);
/* Before one of the lead's ordinary passes. */
MUST_CHECK spw_status team_make_way(spw_context *context, const pass *pass);

/* Gives the host what only the other devices have. */
MUST_CHECK spw_status team_write_back(spw_array *array, span bytes);
/* After the host has replaced these bytes. */
MUST_CHECK spw_status team_forget(spw_array *array, span bytes);
/* Frees what the other devices keep of it. */
void team_release_array(spw_array *array);

#endif

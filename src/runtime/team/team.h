/* A team is the several devices of one context. This header is what the rest of the runtime sees.
 *
 * The context's own device is the lead: it decides grids, and runs what cannot be divided. A
 * context that only ever streams through one device has no team, which every call but team_run
 * allows. */
#ifndef SPW_RUNTIME_TEAM_TEAM_H
#define SPW_RUNTIME_TEAM_TEAM_H

#include "runtime/runtime.h"

/* The lead must be open. `peers` are the other devices that the caller's choice allows. */
MUST_CHECK spw_status team_create(spw_context *context, const device_list *peers);
/* All arrays and kernels must have been freed. */
void team_destroy(spw_context *context);
/* Fails if the lead is lost, although other devices may go on with the kernels that they have. */
MUST_CHECK spw_status team_check_lead(const spw_context *context);

/* Builds a new kernel on the other devices, if the caller chose those devices. */
MUST_CHECK spw_status team_adopt_kernel(spw_kernel *kernel);

/* Either runs some of the oldest `count` launches, or leaves some to the lead's ordinary passes and
 * clears `ran`. Failed or not, `taken` gets how many launches that is. */
MUST_CHECK spw_status team_run(spw_context *context, size_t count, size_t *taken, bool *ran);
/* Notes why a launch of the kernel runs on the lead alone, once, if the caller chose the team. */
void team_note_lead_alone(spw_kernel *kernel, const char *reason);
/* Starts to compile, in the background, the kernels that a CPU could have helped with. The lead
 * should be idle, because starting a process and its drivers could hold it up. */
void team_warm_up(spw_context *context);
/* Takes from the other devices what one of the lead's ordinary passes is about to use. */
MUST_CHECK spw_status team_make_way(spw_context *context, const pass *pass);

/* Gives the host those of the array's bytes that only the other devices have. */
MUST_CHECK spw_status team_write_back(spw_array *array, span bytes);
/* Makes every device forget bytes that are dead, or that the host has replaced. */
MUST_CHECK spw_status team_forget(spw_array *array, span bytes);
/* Frees the array's replicas. */
void team_release_array(spw_array *array);

#endif

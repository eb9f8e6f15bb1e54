/* Warming the compile caches for a CPU that nobody asked for, so that no GPU waits for that.
 *
 * A CPU's driver takes a second or more for a new kernel: it compiles when the program is built,
 * and PoCL again at the first launches. A thread could not be stopped in the middle of that, and
 * would crash a process that exits meanwhile. So the examiner does it, in a process that belongs to
 * nobody and ends by itself. That process leaves the kernel in Spillway's cache and in the
 * driver's, and then a mark in Spillway's. The mark is all that the library ever sees of it. */
#ifndef SPW_RUNTIME_TEAM_WARM_UP_H
#define SPW_RUNTIME_TEAM_WARM_UP_H

#include "access/description.h"

/* Fills the empty `request` for a generated kernel with groups like the grid's. `opened` is the
 * device, or NULL if that is not open yet. Running out of memory shows in `request`. */
void warm_up_write(const kernel_description *kernel, const grid *grid, const device_facts *cpu,
                   const device *opened, text *request);
/* Whether the request has been served, for this process or for an earlier one. */
bool warm_up_is_done(const text *request);
/* Hands the request to a new process, and does not wait for it to be served. */
MUST_CHECK spw_status warm_up_start(const text *request);

/* The examiner's side: serves the request on the standard input. Only the new process returns, and
 * it must then exit, since it frees nothing. */
MUST_CHECK spw_status warm_up_serve(void);

#endif

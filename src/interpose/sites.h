/* Where in the program a call came from. The command turns the addresses into lines later. */
#ifndef SPW_INTERPOSE_SITES_H
#define SPW_INTERPOSE_SITES_H

#include "interpose/protocol.h"

void sites_start(void);

/* The site of the OpenCL call in progress; the same for the same stack. None without memory.
 * Takes the lock itself, and is best called without: it may wait for the dynamic linker. */
record_id site_here(void);
/* The same at a higher cost, for callers that are many calls deep in the layer. */
record_id site_from_depth(void);

#endif

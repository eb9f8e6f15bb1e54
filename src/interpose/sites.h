/* Where in the program a call came from. The command turns the addresses into lines later. */
#ifndef SPW_INTERPOSE_SITES_H
#define SPW_INTERPOSE_SITES_H

#include "interpose/protocol.h"

void sites_start(void);

/* The site of the call in progress. Equal stacks give the same site; zero means no memory. This
 * takes the lock itself. It may wait for the dynamic linker, so avoid calling it under the lock. */
record_id site_here(void);
/* Walks more frames than site_here, for callers that are many calls deep in the layer. */
record_id site_from_depth(void);

#endif

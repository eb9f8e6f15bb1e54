/* What a kernel's text shows to be wrong with a launch. */
#ifndef SPW_RUNTIME_HAZARDS_H
#define SPW_RUNTIME_HAZARDS_H

#include "runtime/runtime.h"

/* Refuses a launch whose 32-bit indices would overflow. */
MUST_CHECK spw_status hazards_check_indices(const spw_kernel *kernel, const launch *launch);

/* Notes, once for each kernel, a grid-stride loop that would go past what is declared. */
void hazards_note_grid_stride(spw_kernel *kernel, const launch *launch);

#endif

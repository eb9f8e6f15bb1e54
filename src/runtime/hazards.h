/* What a kernel's text, the arrays' shapes and earlier launches show to be wrong with a launch. */
#ifndef SPW_RUNTIME_HAZARDS_H
#define SPW_RUNTIME_HAZARDS_H

#include "runtime/calls.h"

/* Refuses a launch whose 32-bit indices would overflow. */
MUST_CHECK spw_status hazards_check_indices(const spw_kernel *kernel, const launch *launch);

/* Notes, once for each kernel, a grid-stride loop that would go past what is declared. */
void hazards_note_grid_stride(spw_kernel *kernel, const launch *launch);

/* Notes, once for each kernel, a declared row that an array's shape contradicts. */
void hazards_note_rows(spw_kernel *kernel, const call *call);

/* Notes, once for each kernel, a launch that only does again what a recorded launch does. */
void hazards_note_repeat(const record *record);

#endif

/* From the accesses that the interpreter has listed to footprints. */
#ifndef SPW_ANALYSIS_FOOTPRINT_H
#define SPW_ANALYSIS_FOOTPRINT_H

#include "analysis/interpreter.h"

source_line source_line_at(const ptx_module *module, ptx_location location);

band band_everywhere(const grid *grid);

/* footprint.c: fills in all pointers, which must be zero. */
void footprints_find(interpreter *run, footprint_set *result);

/* coverage.c: sets `filled` and `keeps_values`, from one pointer's accesses in the order in which
 * they were listed. */
void coverage_find(interpreter *run, const array_access *const *accesses, size_t count,
                   pointer_footprint *result);

#endif

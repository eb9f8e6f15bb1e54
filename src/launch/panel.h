/* What a panel reads of the arrays that follow the second dimension. Such a part is packed into an
 * array of its own, which stays on the device while the panel's tiles run. */
#ifndef SPW_LAUNCH_PANEL_H
#define SPW_LAUNCH_PANEL_H

#include "launch/rule.h"

typedef struct panel_part {
    /* The bytes of the array. Packing them keeps the alignment of each, so a span may be a little
     * longer than the panel needs, and may pass the array's end. */
    strided_span bytes;
    uint64_t margin; /* as in a use */
} panel_part;

/* Refuses declared clauses whose bounds cannot be computed, or whose arrays are too short. */
MUST_CHECK spw_status panel_check_clauses(const call *call, const grid *grid);

/* The rows that the grid's panel reads by one clause, within the array or within its pitch. */
MUST_CHECK spw_status panel_rows(const call *call, const grid *grid, const clause *clause,
                                 span *rows);

/* The part that the grid's panel reads through a parameter whose clauses have a `panel`, and a
 * pitch if they need one. The launch reads no byte of the array from `used_end` on. */
MUST_CHECK spw_status panel_find_part(const call *call, const grid *grid, size_t parameter,
                                      uint64_t used_end, panel_part *result);

#endif

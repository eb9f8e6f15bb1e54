/* An extent lets the tiles of a launch run as small problems of their own.
 *
 * The kernel is then shown a frame, which is a run of rows of the whole problem. Ids and pointers
 * start at the frame's first row, and the extent's argument is the frame's number of rows. Only the
 * tile's own groups are launched. The frame extends further than those groups can see, so they meet
 * an edge only where the whole problem has one, and nothing is computed that must be dropped. */
#ifndef SPW_LAUNCH_EXTENT_H
#define SPW_LAUNCH_EXTENT_H

#include "launch/rule.h"

typedef struct extent {
    uint64_t length;     /* in rows; 0 if tiles see the whole launch */
    uint64_t real_items; /* the work-items within the extent; set even without frames */
    size_t argument;
    uint64_t rows_a_group;
    uint64_t halo, write_halo; /* how far beyond its own rows a group touches, and writes */
    uint64_t most_length;      /* of a frame whose indices fit an int */
    bool wraps;
    bool layered;            /* some array is cut on an inner bracket */
    uint64_t *bytes_a_group; /* by argument: how far its pointer moves as the frame does */
} extent;

/* Leaves the extent zero if none is declared, or if its argument is not positive. Finish the
 * extent, failed or not. */
MUST_CHECK spw_status extent_init(extent *self, const call *call, items items);
void extent_finish(extent *self);

/* Whether the extent is nearer to the number of work-items than to the rows that any range covers.
 * No array need be bound. */
MUST_CHECK spw_status extent_counts_items(const call *call, items items, bool *result);

/* How many rows a frame extends beyond its tile, on each side. Both sides are padded, because a
 * kernel may test for an edge on a side where it has no halo. */
static inline uint64_t extent_pad(const extent *self) {
    return 2 * self->halo + 1;
}

/* Whether a tile needs its arrays in a shape that they do not have: packed, or joined end to end.
 */
static inline bool extent_reshapes(const extent *self) {
    return self->layered || self->wraps;
}

/* The most groups that a tile with a frame of its own may have. */
uint64_t extent_most_groups(const extent *self);

typedef struct frame {
    uint64_t first_group, length;
} frame;

/* The smallest frame for these groups of the `whole` grid. */
frame extent_frame(const extent *self, const grid *whole, span groups);
/* The grid that the kernel is shown. */
grid extent_grid(const extent *self, const grid *whole, frame frame, span groups);

#endif

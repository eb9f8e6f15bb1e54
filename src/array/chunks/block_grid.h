/* How an array is divided into blocks, and where a span of its bytes lies in them.
 *
 * A block is a box of whole chunks, which a store reads or writes in one call. Blocks are numbered
 * in C order, and each holds its own elements in C order. Blocks at the array's far sides are cut
 * short. A shelf is the shortest run of blocks that makes up one span of the array's bytes, so a
 * sweep over the array has one shelf in use at a time. */
#ifndef SPW_ARRAY_CHUNKS_BLOCK_GRID_H
#define SPW_ARRAY_CHUNKS_BLOCK_GRID_H

#include "array/layout.h"
#include "base/spans.h"

typedef struct block_grid {
    size_t rank; /* at least 1 */
    uint64_t shape[SPW_MAX_RANK], block[SPW_MAX_RANK], counts[SPW_MAX_RANK];
    uint64_t block_count, block_bytes;
    uint64_t shelf_bytes; /* with blocks that are cut short counted in full */
    /* Blocks span the axes behind `last_cut` whole. A step along it is `tail_bytes` long. */
    size_t last_cut;
    uint64_t tail_bytes;
} block_grid;

/* Joins chunks into blocks of up to `wanted_bytes`. The layout must have elements, and no chunk
 * length may be 0. Without a chunk shape, any box will do. */
void block_grid_init(block_grid *self, const layout *layout, const uint64_t *chunk_shape,
                     uint64_t wanted_bytes);

typedef struct block_box {
    uint64_t start[SPW_MAX_RANK], count[SPW_MAX_RANK];
    uint64_t bytes;
    uint64_t end; /* the array's byte behind the block's last */
} block_box;

void block_grid_box(const block_grid *self, uint64_t block, block_box *box);

/* The start of a span, as far as it is a box: some steps along one axis, with the axes behind it
 * whole. It lies in consecutive blocks, and is one span within each. */
typedef struct block_run {
    span bytes, blocks;
    size_t axis;
    uint64_t steps; /* along `last_cut`, these count bytes */
} block_run;

block_run block_grid_run(const block_grid *self, span bytes);

/* The bytes within one block that belong to the run. */
span block_run_part(const block_grid *grid, const block_run *run, const block_box *box);
/* Copies between that part and the run's own bytes, in the direction that `to_part` gives. */
void block_run_copy(const block_grid *grid, const block_run *run, const block_box *box, char *part,
                    char *run_bytes, bool to_part);

#endif

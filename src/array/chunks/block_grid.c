#include "array/chunks/block_grid.h"

#include <string.h>

/* Blocks grow along the last axes first, which makes rows long and keeps shelves short. */
static void join_chunks(block_grid *self, uint64_t wanted_bytes) {
    for (size_t axis = self->rank; axis--;) {
        const uint64_t chunk = self->block[axis], across = self->block_bytes / chunk;
        const uint64_t fitting = max_u64(wanted_bytes / self->block_bytes, 1);
        /* Blocks of about one size keep all threads equally busy. */
        const uint64_t chunks = divide_up(self->shape[axis], chunk);
        self->block[axis] =
            min_u64(divide_up(chunks, divide_up(chunks, fitting)) * chunk, self->shape[axis]);
        self->block_bytes = across * self->block[axis];
        if (self->block[axis] < self->shape[axis])
            return;
    }
}

void block_grid_init(block_grid *self, const layout *layout, const uint64_t *chunk_shape,
                     uint64_t wanted_bytes) {
    *self = (block_grid){.rank = max_u64(layout->rank, 1),
                         .block_count = 1,
                         .block_bytes = layout->item_bytes,
                         .tail_bytes = layout->item_bytes};
    for (size_t axis = 0; axis < self->rank; axis++) {
        self->shape[axis] = layout->rank ? layout->shape[axis] : 1;
        self->block[axis] =
            layout->rank && chunk_shape ? min_u64(chunk_shape[axis], self->shape[axis]) : 1;
        self->block_bytes *= self->block[axis];
    }
    join_chunks(self, wanted_bytes);
    self->shelf_bytes = self->block_bytes;
    bool is_within_shelf = false;
    for (size_t axis = 0; axis < self->rank; axis++) {
        self->counts[axis] = divide_up(self->shape[axis], self->block[axis]);
        self->block_count *= self->counts[axis];
        self->shelf_bytes =
            multiply_or_max(self->shelf_bytes, is_within_shelf ? self->counts[axis] : 1);
        is_within_shelf |= self->block[axis] > 1;
        if (self->counts[axis] > 1)
            self->last_cut = axis;
    }
    for (size_t axis = self->last_cut + 1; axis < self->rank; axis++)
        self->tail_bytes *= self->shape[axis];
}

void block_grid_box(const block_grid *self, uint64_t block, block_box *box) {
    uint64_t stride = self->tail_bytes;
    box->bytes = box->end = self->tail_bytes;
    for (size_t axis = self->rank; axis--; block /= self->counts[axis]) {
        box->start[axis] = block % self->counts[axis] * self->block[axis];
        box->count[axis] = min_u64(self->block[axis], self->shape[axis] - box->start[axis]);
        if (axis > self->last_cut)
            continue;
        box->bytes *= box->count[axis];
        box->end += (box->start[axis] + box->count[axis] - 1) * stride;
        stride *= self->shape[axis];
    }
}

/* A span may begin within an element, so the functions below count the last cut axis in bytes, and
 * have no axis behind it. */
static uint64_t scaled(const block_grid *self, const uint64_t *lengths, size_t axis) {
    return lengths[axis] * (axis == self->last_cut ? self->tail_bytes : 1);
}

/* The bytes of one step along the axis, in a box with these lengths. */
static uint64_t step_bytes(const block_grid *self, const uint64_t *lengths, size_t axis) {
    uint64_t bytes = 1;
    while (axis < self->last_cut)
        bytes *= scaled(self, lengths, ++axis);
    return bytes;
}

static uint64_t coordinate(const block_grid *self, uint64_t byte, size_t axis) {
    return byte / step_bytes(self, self->shape, axis) % scaled(self, self->shape, axis);
}

block_run block_grid_run(const block_grid *self, span bytes) {
    uint64_t first = 0;
    for (size_t axis = 0;; axis++) {
        const uint64_t step = step_bytes(self, self->shape, axis);
        const uint64_t at = coordinate(self, bytes.begin, axis);
        const uint64_t block = scaled(self, self->block, axis);
        first = first * self->counts[axis] + at / block;
        if (bytes.begin % step || span_bytes(bytes) < step)
            continue;
        const uint64_t end =
            min_u64(round_down(at, block) + block, scaled(self, self->shape, axis));
        const uint64_t steps = min_u64(span_bytes(bytes) / step, end - at);
        uint64_t across = 1;
        for (size_t behind = axis + 1; behind <= self->last_cut; behind++)
            across *= self->counts[behind];
        return (block_run){{bytes.begin, bytes.begin + steps * step},
                           {first * across, (first + 1) * across},
                           axis,
                           steps};
    }
}

span block_run_part(const block_grid *grid, const block_run *run, const block_box *box) {
    uint64_t begin = 0;
    for (size_t axis = 0; axis <= run->axis; axis++)
        begin += (coordinate(grid, run->bytes.begin, axis) - scaled(grid, box->start, axis)) *
                 step_bytes(grid, box->count, axis);
    return (span){begin, begin + run->steps * step_bytes(grid, box->count, run->axis)};
}

void block_run_copy(const block_grid *grid, const block_run *run, const block_box *box, char *part,
                    char *run_bytes, bool to_part) {
    const size_t last = grid->last_cut;
    uint64_t counts[SPW_MAX_RANK], strides[SPW_MAX_RANK], done[SPW_MAX_RANK] = {0}, offset = 0;
    for (size_t axis = run->axis; axis <= last; axis++) {
        strides[axis] = step_bytes(grid, grid->shape, axis);
        counts[axis] = axis == run->axis ? run->steps : scaled(grid, box->count, axis);
        offset += axis == run->axis ? 0 : scaled(grid, box->start, axis) * strides[axis];
    }
    const uint64_t row_bytes = last == run->axis ? run->steps : scaled(grid, box->count, last);
    for (;; part += row_bytes) {
        memcpy(to_part ? part : run_bytes + offset, to_part ? run_bytes + offset : part, row_bytes);
        size_t axis = last;
        while (axis > run->axis && ++done[axis - 1] == counts[axis - 1]) {
            axis--;
            offset -= (counts[axis] - 1) * strides[axis];
            done[axis] = 0;
        }
        if (axis == run->axis)
            return;
        offset += strides[axis - 1];
    }
}

#include "base/spans.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_BLOCK_SPANS = 64
};

/* A run of a set's spans, never empty. A change moves the spans of one block only, so scattered
 * changes to a large set stay cheap. */
typedef struct span_block {
    span *spans;
    size_t count, capacity;
    uint64_t end; /* of the last span, so that a search for a block reads no spans */
} span_block;

/* The position of a span. Behind the last span, `block` is the number of blocks. */
typedef struct span_cursor {
    size_t block, index;
} span_cursor;

/* The first span that ends at or after `position`. */
static span_cursor first_reaching(const range_set *self, uint64_t position) {
    span_cursor at = {0};
    for (size_t high = self->block_count; at.block < high;) {
        size_t middle = at.block + (high - at.block) / 2;
        if (self->blocks[middle].end < position)
            at.block = middle + 1;
        else
            high = middle;
    }
    if (at.block == self->block_count)
        return at;
    const span_block *block = &self->blocks[at.block];
    for (size_t high = block->count; at.index < high;) {
        size_t middle = at.index + (high - at.index) / 2;
        if (block->spans[middle].end < position)
            at.index = middle + 1;
        else
            high = middle;
    }
    return at;
}

/* Behind the last span lies an empty one, past every byte. */
static span span_at(const range_set *self, span_cursor at) {
    return at.block < self->block_count ? self->blocks[at.block].spans[at.index]
                                        : (span){UINT64_MAX, UINT64_MAX};
}

static span_cursor behind(const range_set *self, span_cursor at) {
    return at.index + 1 < self->blocks[at.block].count ? (span_cursor){at.block, at.index + 1}
                                                       : (span_cursor){at.block + 1, 0};
}

static void update_end(span_block *block) {
    block->end = block->spans[block->count - 1].end;
}

static void replace(range_set *self, span_cursor at, span with) {
    self->blocks[at.block].spans[at.index] = with;
    update_end(&self->blocks[at.block]);
}

/* The new block holds a copy of the spans. */
static spw_status insert_block(range_set *self, size_t at, const span *spans, size_t count) {
    span_block *blocks =
        room_for_one(self->blocks, self->block_count, &self->block_capacity, sizeof *blocks);
    if (blocks)
        self->blocks = blocks;
    span *copy = blocks ? calloc(count, sizeof *copy) : NULL;
    if (!copy)
        return fail_no_memory();
    memcpy(copy, spans, count * sizeof *copy);
    memmove(blocks + at + 1, blocks + at, (self->block_count++ - at) * sizeof *blocks);
    blocks[at] = (span_block){copy, count, count, copy[count - 1].end};
    return SPW_OK;
}

/* Puts a span before the one at the cursor. A failure leaves the set's bytes as they were. */
static spw_status insert(range_set *self, span_cursor at, span added) {
    if (self->block_count == 0) {
        spw_status status = insert_block(self, 0, &added, 1);
        self->count += !status;
        return status;
    }
    if (at.block == self->block_count)
        at = (span_cursor){at.block - 1, self->blocks[at.block - 1].count};
    if (self->blocks[at.block].count == MOST_BLOCK_SPANS) {
        const size_t half = MOST_BLOCK_SPANS / 2;
        spw_status status =
            insert_block(self, at.block + 1, self->blocks[at.block].spans + half, half);
        if (status)
            return status;
        self->blocks[at.block].count = half;
        update_end(&self->blocks[at.block]);
        if (at.index > half)
            at = (span_cursor){at.block + 1, at.index - half};
    }
    span_block *block = &self->blocks[at.block];
    span *spans = room_for_one(block->spans, block->count, &block->capacity, sizeof *spans);
    if (!spans)
        return fail_no_memory();
    block->spans = spans;
    memmove(spans + at.index + 1, spans + at.index, (block->count++ - at.index) * sizeof *spans);
    spans[at.index] = added;
    update_end(block);
    self->count++;
    return SPW_OK;
}

/* From the cursor on, erases the spans that end at or before `end`. Returns the position of the
 * span that follows them. */
static span_cursor erase_up_to(range_set *self, span_cursor at, uint64_t end) {
    size_t emptied = 0;
    for (; at.block < self->block_count; at = (span_cursor){at.block + 1, 0}) {
        span_block *block = &self->blocks[at.block];
        size_t kept = at.index;
        while (kept < block->count && block->spans[kept].end <= end)
            kept++;
        memmove(block->spans + at.index, block->spans + kept, (block->count - kept) * sizeof(span));
        block->count -= kept - at.index;
        self->count -= kept - at.index;
        if (at.index < block->count)
            break;
        if (block->count) {
            update_end(block);
        } else {
            free(block->spans);
            emptied++;
        }
    }
    /* The emptied blocks lie directly before the cursor, so one move closes the gap. */
    if (emptied)
        memmove(self->blocks + at.block - emptied, self->blocks + at.block,
                (self->block_count - at.block) * sizeof *self->blocks);
    self->block_count -= emptied;
    return (span_cursor){at.block - emptied, at.index};
}

spw_status range_set_add(range_set *self, span added) {
    if (span_is_empty(added))
        return SPW_OK;
    span_cursor at = first_reaching(self, added.begin);
    span first = span_at(self, at);
    if (span_is_empty(first) || first.begin > added.end)
        return insert(self, at, added);
    span last = span_at(self, first_reaching(self, added.end));
    if (last.begin <= added.end)
        added.end = last.end;
    replace(self, at, span_hull(added, first));
    erase_up_to(self, behind(self, at), added.end);
    return SPW_OK;
}

spw_status range_set_remove(range_set *self, span removed) {
    if (span_is_empty(removed))
        return SPW_OK;
    span_cursor at = first_reaching(self, removed.begin + 1);
    span next = span_at(self, at);
    if (next.begin < removed.begin) {
        span below = {next.begin, removed.begin};
        if (next.end > removed.end) {
            spw_status status = insert(self, at, below);
            if (status)
                return status;
            at = first_reaching(self, removed.end);
        } else {
            replace(self, at, below);
            at = behind(self, at);
        }
    }
    at = erase_up_to(self, at, removed.end);
    next = span_at(self, at);
    if (next.begin < removed.end)
        replace(self, at, (span){removed.end, next.end});
    return SPW_OK;
}

void range_set_free(range_set *self) {
    for (size_t i = 0; i < self->block_count; i++)
        free(self->blocks[i].spans);
    free(self->blocks);
    *self = (range_set){0};
}

bool range_set_next(const range_set *self, span *previous) {
    span next = span_at(self, first_reaching(self, previous->end + 1));
    if (span_is_empty(next))
        return false;
    *previous = next;
    return true;
}

bool range_set_starts(const range_set *self, span *stretch) {
    span next = span_at(self, first_reaching(self, stretch->begin + 1));
    bool inside = next.begin <= stretch->begin;
    stretch->end = min_u64(stretch->end, inside ? next.end : next.begin);
    return inside;
}

uint64_t range_set_bytes(const range_set *self, span within) {
    uint64_t bytes = 0;
    for (span_cursor at = first_reaching(self, within.begin); span_at(self, at).begin < within.end;
         at = behind(self, at))
        bytes += span_bytes(span_overlap(span_at(self, at), within));
    return bytes;
}

#include "memory/ranges.h"

#include <stdlib.h>
#include <string.h>

/* The first span that ends at or after `position`. */
static size_t first_reaching(const range_set *self, uint64_t position) {
    size_t low = 0, high = self->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (self->spans[middle].end < position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Replaces spans [first, last). The set grows by at most one. */
static spw_status splice(range_set *self, size_t first, size_t last, const span *with,
                         size_t count) {
    span *spans = room_for_one(self->spans, self->count, &self->capacity, sizeof *spans);
    if (!spans)
        return fail_no_memory();
    self->spans = spans;
    memmove(spans + first + count, spans + last, (self->count - last) * sizeof *spans);
    memcpy(spans + first, with, count * sizeof *spans);
    self->count = self->count - (last - first) + count;
    return SPW_OK;
}

spw_status range_set_add(range_set *self, span added) {
    if (span_is_empty(added))
        return SPW_OK;
    size_t first = first_reaching(self, added.begin), last = first;
    for (; last < self->count && self->spans[last].begin <= added.end; last++)
        added = span_hull(added, self->spans[last]);
    return splice(self, first, last, &added, 1);
}

spw_status range_set_remove(range_set *self, span removed) {
    if (span_is_empty(removed))
        return SPW_OK;
    size_t first = first_reaching(self, removed.begin + 1), last = first;
    while (last < self->count && self->spans[last].begin < removed.end)
        last++;
    if (first == last)
        return SPW_OK;
    span rest[2];
    span_without((span){self->spans[first].begin, self->spans[last - 1].end}, removed, rest);
    size_t below = !span_is_empty(rest[0]), above = !span_is_empty(rest[1]);
    return splice(self, first, last, rest + 1 - below, below + above);
}

void range_set_free(range_set *self) {
    free(self->spans);
    *self = (range_set){0};
}

bool range_set_starts(const range_set *self, span *stretch) {
    size_t next = first_reaching(self, stretch->begin + 1);
    if (next == self->count)
        return false;
    bool inside = self->spans[next].begin <= stretch->begin;
    stretch->end = min_u64(stretch->end, inside ? self->spans[next].end : self->spans[next].begin);
    return inside;
}

uint64_t range_set_bytes(const range_set *self, span within) {
    uint64_t bytes = 0;
    for (size_t i = first_reaching(self, within.begin);
         i < self->count && self->spans[i].begin < within.end; i++)
        bytes += span_bytes(span_overlap(self->spans[i], within));
    return bytes;
}

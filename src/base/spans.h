/* Spans of bytes or of groups, and sets of spans. */
#ifndef SPW_BASE_SPANS_H
#define SPW_BASE_SPANS_H

#include "base/sizes.h"
#include "base/status.h"

/* [begin, end). Empty whenever end <= begin. */
typedef struct span {
    uint64_t begin, end;
} span;

static inline uint64_t span_bytes(span self) {
    return subtract_or_zero(self.end, self.begin);
}

static inline bool span_is_empty(span self) {
    return self.end <= self.begin;
}

static inline span span_overlap(span a, span b) {
    return (span){max_u64(a.begin, b.begin), min_u64(a.end, b.end)};
}

static inline bool span_holds(span self, span other) {
    return span_bytes(span_overlap(self, other)) == span_bytes(other);
}

/* The least span that holds both spans. */
static inline span span_hull(span a, span b) {
    if (span_is_empty(a) || span_is_empty(b))
        return span_is_empty(a) ? b : a;
    return (span){min_u64(a.begin, b.begin), max_u64(a.end, b.end)};
}

/* Gives what is left of `whole` below and above `hole`. Either rest may be empty. */
static inline void span_without(span whole, span hole, span rest[2]) {
    if (span_is_empty(hole))
        hole = (span){whole.end, whole.end};
    rest[0] = (span){whole.begin, min_u64(whole.end, hole.begin)};
    rest[1] = (span){max_u64(whole.begin, hole.end), whole.end};
}

/* The public spw_span is for positions that may lie below zero: in a guard before an array, or on
 * an earlier turn of a periodic one. These functions are its counterparts of those above. */
static inline int64_t signed_length(spw_span self) {
    return self.end > self.begin ? self.end - self.begin : 0;
}

static inline uint64_t signed_bytes(spw_span self) {
    return (uint64_t)signed_length(self);
}

static inline spw_span signed_overlap(spw_span a, spw_span b) {
    return (spw_span){max_i64(a.begin, b.begin), min_i64(a.end, b.end)};
}

static inline spw_span signed_hull(spw_span a, spw_span b) {
    if (!signed_bytes(a) || !signed_bytes(b))
        return signed_bytes(a) ? a : b;
    return (spw_span){min_i64(a.begin, b.begin), max_i64(a.end, b.end)};
}

static inline spw_span signed_shift(spw_span self, int64_t distance) {
    return (spw_span){self.begin + distance, self.end + distance};
}

static inline spw_span signed_scale(spw_span self, int64_t factor) {
    return (spw_span){self.begin * factor, self.end * factor};
}

/* `count` spans of one length, each `stride` bytes after the one before. */
typedef struct strided_span {
    span first;
    uint64_t count, stride;
} strided_span;

static inline span strided_at(strided_span self, uint64_t index) {
    return (span){self.first.begin + index * self.stride, self.first.end + index * self.stride};
}

static inline strided_span strided_of(span only) {
    return (strided_span){only, 1, 0};
}

static inline uint64_t strided_bytes(strided_span self) {
    return self.count * span_bytes(self.first);
}

/* Sorted spans with gaps between them. A zeroed struct is the empty set. */
typedef struct range_set {
    struct span_block *blocks;
    size_t block_count, block_capacity;
    size_t count; /* of spans */
} range_set;

MUST_CHECK spw_status range_set_add(range_set *self, span added);
MUST_CHECK spw_status range_set_remove(range_set *self, span removed);
void range_set_free(range_set *self);

/* Steps through the set: sets `previous` to the span that follows it, or returns false at the end.
 * Start with an empty span at 0. */
bool range_set_next(const range_set *self, span *previous);
/* Whether the set holds the first byte of `stretch`, which is shortened to where that changes. */
bool range_set_starts(const range_set *self, span *stretch);
/* How many bytes of `within` the set holds. */
uint64_t range_set_bytes(const range_set *self, span within);

#endif

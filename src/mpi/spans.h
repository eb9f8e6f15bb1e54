/* Arithmetic on spans. Any span that ends where it begins, or sooner, is empty. */
#ifndef SPW_MPI_SPANS_H
#define SPW_MPI_SPANS_H

#include <spillway.h>

static inline int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t greatest(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* Both round towards minus infinity. */
static inline int64_t modulo(int64_t value, int64_t step) {
    return (value % step + step) % step;
}

static inline int64_t floored(int64_t value, int64_t step) {
    return (value - modulo(value, step)) / step;
}

static inline int64_t span_length(spw_span self) {
    return greatest(self.end - self.begin, 0);
}

static inline spw_span span_overlap(spw_span a, spw_span b) {
    return (spw_span){greatest(a.begin, b.begin), least(a.end, b.end)};
}

static inline spw_span span_hull(spw_span a, spw_span b) {
    if (!span_length(a) || !span_length(b))
        return span_length(a) ? a : b;
    return (spw_span){least(a.begin, b.begin), greatest(a.end, b.end)};
}

static inline bool span_holds(spw_span self, spw_span other) {
    return span_length(span_overlap(self, other)) == span_length(other);
}

/* The least span that holds what is left. */
static inline spw_span span_without(spw_span self, spw_span hole) {
    if (!span_length(hole))
        return self;
    return span_hull((spw_span){self.begin, least(self.end, hole.begin)},
                     (spw_span){greatest(self.begin, hole.end), self.end});
}

/* Where share number `index` of `shares` even ones begins. The first ones take what is left over.
 */
static inline int64_t share_start(int64_t total, int index, int shares) {
    return total / shares * index + least(index, total % shares);
}

#endif

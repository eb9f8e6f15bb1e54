/* Where an array's bytes are valid. Plain data, so that plans can be made and tested without a
 * device. */
#ifndef SPW_ARRAY_PLACEMENT_H
#define SPW_ARRAY_PLACEMENT_H

#include "base/spans.h"

typedef enum resident_form {
    RESIDENT_PIECES,       /* a part in several buffers, from which tiles are copied */
    RESIDENT_WHOLE,        /* one buffer that kernels use in place */
    RESIDENT_WHOLE_IN_HOST /* one such buffer, but in host memory */
} resident_form;

/* The device memory that an array keeps between passes. A zeroed one means that it keeps none. */
typedef struct resident_buffer {
    resident_form form;
    uint64_t kept;   /* how many of the array's bytes have room there */
    uint64_t first;  /* the first of those bytes */
    uint64_t margin; /* spare bytes on each side of a whole buffer */
    uint64_t piece;  /* the size of each piece; the array's last piece may be shorter */
    uint64_t gap;    /* the array's bytes between two pieces, which have no room */
} resident_buffer;

/* The array's byte that follows so many bytes of the resident buffer. */
static inline uint64_t resident_position(const resident_buffer *self, uint64_t kept) {
    return self->first + kept + (self->gap ? kept / self->piece * self->gap : 0);
}

/* How many of the array's bytes before this one have room in the resident buffer. */
static inline uint64_t resident_kept_before(const resident_buffer *self, uint64_t byte) {
    uint64_t kept = subtract_or_zero(byte, self->first);
    const uint64_t stride = self->piece + self->gap;
    if (self->gap)
        kept = kept / stride * self->piece + min_u64(kept % stride, self->piece);
    return min_u64(kept, self->kept);
}

/* The first of these bytes that have room there, up to the next gap. If none has, the result is an
 * empty span at their end. */
static inline span resident_first_part(const resident_buffer *self, span bytes) {
    const uint64_t before = resident_kept_before(self, bytes.begin);
    uint64_t until = resident_kept_before(self, bytes.end);
    if (until <= before)
        return (span){bytes.end, bytes.end};
    if (self->gap)
        until = min_u64(until, round_down(before, self->piece) + self->piece);
    const uint64_t begin = resident_position(self, before);
    return (span){begin, begin + (until - before)};
}

/* Whether `self` has all the device buffers that `other` has. */
static inline bool resident_extends(const resident_buffer *self, const resident_buffer *other) {
    bool is_none = other->form == RESIDENT_PIECES && other->kept == 0;
    return is_none || (self->form == other->form && self->margin == other->margin &&
                       self->piece == other->piece && self->first == other->first &&
                       self->gap == other->gap && self->kept >= other->kept);
}

/* A byte's value is in the resident buffer if `on_device` holds the byte. Unless `dirty` holds it
 * as well, the host has the value too: in the input if `in_file` holds it, else in the own store.
 */
typedef struct placement {
    uint64_t bytes;
    resident_buffer resident;
    range_set on_device, dirty, in_file;
    range_set blank;      /* never written, so zeros need no copying */
    bool held;            /* the caller may still read the array after the recorded launches */
    bool wanted;          /* the caller is waiting to have the array on the host */
    bool made_to_measure; /* sized to fit a launch's range, so its size cannot confirm the range */
    bool fixed;           /* its resident buffer is shared memory, which no plan may change */
    uint64_t last_pass;   /* the latest pass that used the array */
    bool is_unused;       /* no recorded launch uses the array, which spares plans a search */
    /* The mapped layers into which the latest recorded launch divides it, or zeros. */
    uint64_t layer_start, layer_stride;
} placement;

static inline span placement_all(const placement *self) {
    return (span){0, self->bytes};
}

#endif

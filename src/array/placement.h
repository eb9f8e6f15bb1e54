/* Where an array's bytes are valid. Plain data, so that plans can be made and tested without a
 * device. */
#ifndef SPW_ARRAY_PLACEMENT_H
#define SPW_ARRAY_PLACEMENT_H

#include "base/spans.h"

typedef enum resident_form {
    RESIDENT_PIECES,       /* a part in several buffers, from which tiles are copied */
    RESIDENT_WHOLE,        /* one buffer that kernels use in place */
    RESIDENT_WHOLE_IN_HOST /* likewise, but in host memory */
} resident_form;

/* The buffers that an array keeps between passes. Zero is none. */
typedef struct resident_buffer {
    resident_form form;
    uint64_t kept;   /* how many of its bytes have room there, */
    uint64_t first;  /* from this one on */
    uint64_t margin; /* spare bytes on each side of a whole one */
    uint64_t piece;  /* the size of each buffer of one in pieces, but for the array's last */
} resident_buffer;

static inline span resident_span(const resident_buffer *self) {
    return (span){self->first, self->first + self->kept};
}

/* Whether it has all the buffers of `other`. */
static inline bool resident_extends(const resident_buffer *self, const resident_buffer *other) {
    bool is_none = other->form == RESIDENT_PIECES && other->kept == 0;
    return is_none || (self->form == other->form && self->margin == other->margin &&
                       self->piece == other->piece && self->first == other->first &&
                       self->kept >= other->kept);
}

/* A byte's value is in its resident buffer if `on_device` has it. Unless it is also `dirty`, the
 * host has it too: in the input file if `in_file`, else in the array's own memory or scratch file.
 */
typedef struct placement {
    uint64_t bytes;
    resident_buffer resident;
    range_set on_device, dirty, in_file;
    range_set blank;      /* never written, so zeros need no copying */
    bool held;            /* the caller may still read it after the recorded launches */
    bool wanted;          /* the caller is waiting to have it on the host */
    bool made_to_measure; /* for a launch's range, so it says nothing about that range */
    bool fixed;           /* its resident buffer is shared memory, which no plan may change */
    uint64_t last_pass;   /* the latest that used it */
    bool is_unused;       /* by every recorded launch; a hint that spares plans a search */
} placement;

static inline span placement_all(const placement *self) {
    return (span){0, self->bytes};
}

#endif

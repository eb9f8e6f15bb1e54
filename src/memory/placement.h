/* Where an array's bytes are valid. Plain data, so that plans can be made and tested without a
 * device. */
#ifndef SPW_MEMORY_PLACEMENT_H
#define SPW_MEMORY_PLACEMENT_H

#include "memory/ranges.h"

typedef enum home_form {
    HOME_PIECES,       /* a part in several buffers, from which tiles are copied */
    HOME_WHOLE,        /* one buffer that kernels use in place */
    HOME_WHOLE_IN_HOST /* likewise, but in host memory */
} home_form;

/* The buffers that an array keeps between passes. Zero is none. */
typedef struct home {
    home_form form;
    uint64_t kept;   /* how many of its bytes have room there, */
    uint64_t first;  /* from this one on */
    uint64_t margin; /* spare bytes on each side of a whole one */
    uint64_t piece;  /* the size of each buffer of one in pieces, but for the array's last */
} home;

static inline span home_span(const home *self) {
    return (span){self->first, self->first + self->kept};
}

/* Whether it has all the buffers of `other`. */
static inline bool home_extends(const home *self, const home *other) {
    bool is_none = other->form == HOME_PIECES && other->kept == 0;
    return is_none || (self->form == other->form && self->margin == other->margin &&
                       self->piece == other->piece && self->first == other->first &&
                       self->kept >= other->kept);
}

/* A byte's value is in its home if `on_device` has it. Unless it is also `dirty`, the host has it
 * too: in the input file if `in_file`, else in the array's own memory or scratch file. */
typedef struct placement {
    uint64_t bytes;
    home home;
    range_set on_device, dirty, in_file;
    range_set blank;      /* never written, so zeros need no copying */
    bool held;            /* the caller may still read it after the recorded launches */
    bool wanted;          /* the caller is waiting to have it on the host */
    bool made_to_measure; /* for a launch's range, so it says nothing about that range */
    bool fixed;           /* its home is shared memory, which no plan may change */
    uint64_t last_pass;   /* the latest that used it */
    bool is_unused;       /* by every recorded launch; a hint that spares plans a search */
} placement;

static inline span placement_all(const placement *self) {
    return (span){0, self->bytes};
}

#endif

/* What a plan may use of one device, and how fast that is. */
#ifndef SPW_PLAN_DEVICE_LIMITS_H
#define SPW_PLAN_DEVICE_LIMITS_H

#include "array/placement.h"

enum {
    /* A byte's place in a buffer equals its place in its array modulo this, so that loads are as
     * aligned as in a plain launch. */
    ALIGNMENT = 256
};

typedef struct rates {
    double bus;     /* bytes a second, each way */
    double copy;    /* bytes a second from one buffer to another */
    double command; /* seconds that any command costs */
} rates;

/* Those of a present-day GPU. They stand in where measuring would cost more than it gains. */
#define NOMINAL_RATES ((rates){50e9, 1500e9, 5e-6})

typedef struct limits {
    unsigned device; /* which of the context's */
    uint64_t budget;
    uint64_t block;      /* the largest buffer */
    uint64_t host_block; /* likewise in host memory; 0 if kernels cannot use that */
    uint64_t granule;    /* what large buffers are rounded up to */
    uint64_t transfer;   /* the most that one upload or download carries */
    rates rates;
} limits;

/* What a buffer takes of the budget. Drivers pack small ones together. */
static inline uint64_t limits_charge(const limits *self, uint64_t bytes) {
    return bytes > self->granule / 2 ? round_up(bytes, self->granule) : bytes;
}

/* The buffer of a whole resident buffer. No driver makes an empty one. */
static inline uint64_t resident_whole_bytes(const resident_buffer *self) {
    return max_u64(self->kept + 2 * self->margin, 4);
}

static inline uint64_t resident_charge(const resident_buffer *self, const limits *limits) {
    if (self->form != RESIDENT_PIECES)
        return self->form == RESIDENT_WHOLE ? limits_charge(limits, resident_whole_bytes(self)) : 0;
    if (self->kept == 0)
        return 0;
    return self->kept / self->piece * limits_charge(limits, self->piece) +
           limits_charge(limits, self->kept % self->piece);
}

#endif

/* What a plan may use of one device, and how fast the device is. */
#ifndef SPW_PLAN_DEVICE_LIMITS_H
#define SPW_PLAN_DEVICE_LIMITS_H

#include "array/placement.h"
#include "base/pass_limits.h"

typedef struct rates {
    double bus;     /* bytes a second, each way */
    double copy;    /* bytes a second from one buffer to another */
    double command; /* seconds that any command costs */
} rates;

/* The rates of a present-day GPU, for plans that gain too little from measuring the device. */
#define NOMINAL_RATES ((rates){50e9, 1500e9, 5e-6})

typedef struct limits {
    uint64_t budget;
    uint64_t block;      /* the largest buffer on the device */
    uint64_t host_block; /* the largest buffer in host memory; 0 if kernels cannot use any */
    uint64_t granule;    /* what large buffers are rounded up to */
    uint64_t transfer;   /* the most that one upload or download carries */
    rates rates;
} limits;

/* What a buffer takes of the budget. Drivers pack small buffers together. */
static inline uint64_t limits_charge(const limits *self, uint64_t bytes) {
    return bytes > self->granule / 2 ? round_up(bytes, self->granule) : bytes;
}

/* The size of a resident buffer that holds its array whole. No driver makes an empty buffer. */
static inline uint64_t resident_whole_bytes(const resident_buffer *self) {
    return max_u64(self->kept + 2 * self->margin, 4);
}

/* What a resident buffer of any form takes of the budget. */
static inline uint64_t resident_charge(const resident_buffer *self, const limits *limits) {
    if (self->form != RESIDENT_PIECES)
        return self->form == RESIDENT_WHOLE ? limits_charge(limits, resident_whole_bytes(self)) : 0;
    if (self->kept == 0)
        return 0;
    return self->kept / self->piece * limits_charge(limits, self->piece) +
           limits_charge(limits, self->kept % self->piece);
}

#endif

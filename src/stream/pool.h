/* One device's buffers, within the budget and within what the device really gives. */
#ifndef SPW_STREAM_POOL_H
#define SPW_STREAM_POOL_H

#include "device/device.h"
#include "plan/plan.h"

typedef struct pooled {
    device_buffer *buffer;
    uint64_t bytes;
    /* A sparse buffer has memory for these layers, which lie so many bytes apart. */
    layer_set layers;
    uint64_t stride;
} pooled;

typedef struct pool {
    device *device;
    spw_report *report;
    limits limits;      /* that plans keep to now */
    limits full_limits; /* as they were before the device refused anything */
    double plenty_at;   /* the time when the full limits last held */
    uint64_t used;      /* by all buffers, idle buffers included */
    uint64_t reserved;  /* by shared regions, beside the limits' budget */
    uint64_t tried;     /* the largest budget that pool_try_budget has found room for */
    pooled *idle;       /* buffers that are kept in case the next pass needs the same sizes */
    size_t idle_count, idle_capacity;
    device_buffer *placeholder; /* NULL until a kernel has an unused pointer */
} pool;

static inline spw_status pool_submit(const pool *self, const command *command) {
    return self->device->hooks->submit(self->device, command);
}

void pool_finish(pool *self);

/* Goes back to the full limits, in case the device gives that much again. */
void pool_restore_limits(pool *self);
/* Changes the budget of the full limits, and goes back to them. */
void pool_set_budget(pool *self, uint64_t budget);
/* Does the same with as much of the budget as the device gives, but never less than it had. */
MUST_CHECK spw_status pool_try_budget(pool *self, uint64_t budget);
/* Whether the device has refused memory that the full limits count on. */
bool pool_is_short(const pool *self);
/* Restores the limits of a pool that is short, if that is worth trying before this launch. */
void pool_reclaim(pool *self, const launch *next);

/* If the device refuses, this lowers the limits to what it does give, and fails with
 * SPW_ERROR_DEVICE_MEMORY. */
MUST_CHECK spw_status pool_take(pool *self, uint64_t bytes, bool in_host, device_buffer **buffer);
/* Does the same for a sparse buffer, of which all but `buffer` is filled in. Buffers that agree in
 * those fields must have the same spans. */
MUST_CHECK spw_status pool_take_sparse(pool *self, pooled *wanted, const span *backed,
                                       size_t count);
/* No command may be using a buffer that is given back. A buffer that is put aside stays idle. */
void pool_release(pool *self, pooled buffer, bool in_host);
void pool_put_aside(pool *self, pooled buffer);

/* Gives the buffer that stands in for the arrays of unused pointers. Its few bytes come out of the
 * driver's reserve, and not out of the budget. */
MUST_CHECK spw_status pool_placeholder(pool *self, device_buffer **buffer);

/* Releases idle buffers until no more than this is used, or none is left. */
void pool_trim(pool *self, uint64_t most_used);
void pool_note_peak(pool *self);

/* Lowers the budget to leave the driver more room, after it had no memory for a command. */
MUST_CHECK spw_status pool_yield(pool *self);

#endif

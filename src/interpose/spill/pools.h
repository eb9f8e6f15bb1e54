/* The memory of each device, and the contexts that draw on it. */
#ifndef SPW_INTERPOSE_SPILL_POOLS_H
#define SPW_INTERPOSE_SPILL_POOLS_H

#include "interpose/opencl/opencl.h"
#include "interpose/protocol.h"

typedef cl_mem(CL_API_CALL *nvidia_create_function)(cl_context, cl_mem_flags, cl_bitfield, size_t,
                                                    void *, cl_int *);

typedef struct pool {
    device_record *record;
    uint64_t budget;
    uint64_t found_limit; /* what the device turned out to hold */
    double found_seconds;
    uint64_t reserved_bytes; /* on the device, or still to be put there by a lazy driver */
    uint64_t draining_bytes; /* released, but held by the driver for queued commands */
    /* The allocations on the device, in order of use. */
    struct allocation *newest, *oldest;
    nvidia_create_function nvidia_create;
    shortage_record *shortage;
    bool is_swapping;
} pool;

/* A context with allocations. They all count against its first device. */
typedef struct realm {
    cl_context context;
    cl_device_id device;
    pool *pool;
    cl_command_queue queue; /* the layer's own, made when first needed */
    size_t references;
} realm;

/* Fails with the driver's verdict on the context, or for lack of memory. */
cl_int realm_acquire(cl_context context, realm **self);
void realm_release(realm *self);
cl_int realm_queue(realm *self, cl_command_queue *queue);

uint64_t pool_limit(const pool *self);
bool pool_has_room(const pool *self, uint64_t bytes);
/* The device refused to hold this much. */
void pool_learn_limit(pool *self, uint64_t refused_bytes);
/* Other processes come and go, so an old limit is put to the test again. */
void pool_doubt_limit(pool *self);

/* Records new levels, with their peaks and their history. */
void pool_set_levels(pool *self, memory_levels levels);
/* Halfway through a swap, the buffers that left and the buffer that is coming are all on the host.
 * The levels between these calls do not count for the peaks. */
void pool_begin_swap(pool *self);
void pool_end_swap(pool *self);

#endif

/* A CUDA program's allocations: the memory behind them, where it is placed, and the calls that use
 * it. stand_in.h explains the terms and the locking. */
#ifndef SPW_INTERPOSE_CUDA_ALLOCATIONS_H
#define SPW_INTERPOSE_CUDA_ALLOCATIONS_H

#include "interpose/cuda/stand_in.h"

/* ---- backing.c: the memory behind a reserved range */

typedef struct chunk {
    location where; /* of the memory that the range shows */
    bool has_host;  /* which stays when the chunk moves to the device, since it is dear to make */
    cuda_memory device; /* only while the chunk is there */
    cuda_memory host;
} chunk;

typedef struct backing {
    device_pool *pool;
    tracked_context *context; /* NULL once that has ended, and nothing moves then */
    cuda_pointer address;
    cuda_pointer view; /* a second range, which shows the chunks' host memory; zero at first */
    uint64_t bytes, chunk_bytes;
    unsigned margins; /* how many are mapped */
    uint64_t bytes_at[LOCATION_HOST + 1];
    cuda_event last_use; /* of a retired backing; NULL if only settling tells */
    bool is_kept;        /* while it is retired, even when the program waits */
    bool is_idle;        /* while it is retired, and no command uses it */
    TAILQ_ENTRY(backing) retired;
    size_t count;
    chunk chunks[];
} backing;

/* The host memory that backs or holds allocations, and its limit. */
typedef struct host_account {
    uint64_t used, limit;
} host_account;
extern host_account host_memory;

static inline uint64_t chunk_size(const backing *self, size_t index) {
    return min_u64(self->chunk_bytes, self->bytes - index * self->chunk_bytes);
}

/* Whether the driver can back this card's addresses with host memory. */
bool host_can_back(device_pool *pool);

/* A new backing has no memory. The size is a whole number of granules. */
int backing_create(tracked_context *context, uint64_t bytes, backing **created);
/* No command may be using a backing that is emptied or destroyed, or a chunk that has memory and
 * moves. A failed move loses no contents. */
void backing_empty(backing *self);
void backing_destroy(backing *self);
int backing_move(backing *self, size_t index, location to, bool keeps_contents);
/* Frees the host memory of a chunk that is on the device. */
void backing_drop_copy(backing *self, size_t index);
/* Renews the access of the card's users. */
int backing_allow(const backing *self);

/* ---- allocations.c */

typedef struct cuda_allocation {
    object *self;
    allocation_record *record;
    cuda_pointer address;
    uint64_t gap_bytes; /* behind one of the driver's own */
    backing *backing;   /* NULL if the allocation is the driver's own */
    void *memory_pool;  /* of a stream-ordered allocation, while that pool exists */
    uint64_t serial;
    immovable_reason immovable;
    bool is_ordered, is_absent, is_in_graph, syncs_copies;
    uint64_t needed_at; /* the tick of the latest command that names it */
    use_history history;
    memory_levels counted;
    streamed_buffer streamed;
    uint64_t engine_bytes; /* charged to the host's limit for the engine's own copy */
    LIST_ENTRY(cuda_allocation) in_context, in_mapped, in_absent;
} cuda_allocation;

extern LIST_HEAD(allocation_list, cuda_allocation) mapped_allocations, absent_allocations;

static inline cuda_allocation *allocation_in(const object *self) {
    return (void *)self->state;
}

static inline uint64_t size_of(const cuda_allocation *self) {
    return self->self->memory.bytes;
}

static inline device_pool *pool_holding(const cuda_allocation *self) {
    return context_of(self->self)->pool;
}

/* The allocation that holds this address, or that ends there and has a gap behind it; or NULL. */
cuda_allocation *allocation_at(cuda_pointer address);
/* Puts an allocation that has its address on the ledger. False without memory. */
bool allocation_enter(cuda_allocation *self);
/* Takes it off again, and leaves its backing or the driver's memory to the caller. */
void allocation_remove(cuda_allocation *self);
/* The tracker's hook for an allocation that has ended. */
void allocation_ended(cuda_allocation *self);
/* Forgets an allocation whose context is about to end, but leaves the program its contents. */
void allocation_survive(cuda_allocation *self);
/* The backing of such an allocation, which the caller then owns; or NULL. */
backing *take_survivor(cuda_pointer address);
/* Records what holds the memory, now that `bytes` cannot be had, and returns CUDA_NO_MEMORY. */
int note_shortage(device_pool *pool, uint64_t bytes, bool host_would_do, record_id site);

/* ---- requests.c */

int allocate_plain(cuda_pointer *address, size_t bytes);
int allocate_pitched(cuda_pointer *address, size_t *pitch, size_t width, size_t height,
                     unsigned element_bytes);
/* A null pool is the device's current one. */
int allocate_ordered(cuda_pointer *address, size_t bytes, void *pool, cuda_stream stream);
/* Without a stream it waits for the context, as cuMemFree does. */
int free_allocation(cuda_pointer address, cuda_stream stream);

/* ---- retired.c */

/* Takes a backing over until `stream` has come this far, or if null until the driver settles. */
void retire(backing *self, cuda_stream stream, bool is_kept);
/* Takes over a backing that no command uses. */
void retire_idle(backing *self);
/* A retired backing that the stream, or without one any stream, may use from here on; or NULL. */
backing *reuse_retired(const tracked_context *context, uint64_t bytes, cuda_stream stream);
/* Frees the retired backings, and waits for their commands if that is safe. */
void release_retired(void);
/* For a context that has been waited for. */
void release_retired_of(const tracked_context *context);
/* Frees those that are unused, as a memory pool does at a wait. It takes the lock itself. */
void trim_retired(bool trims_kept);

/* ---- memory_pools.c */

typedef enum memory_pool_kind {
    POOL_OF_PLAIN_MEMORY,
    POOL_OF_SHARED_MEMORY, /* which other processes or devices may use */
    POOL_OF_OTHER_MEMORY   /* than this card's */
} memory_pool_kind;

/* A null pool becomes the card's current one. */
memory_pool_kind memory_pool_find(void **pool, int card);
/* Whether the program has asked the pool to keep freed memory past a wait. */
bool memory_pool_keeps_memory(void *pool);
int memory_pool_created(int code, void *const *pool, const cuda_pool_kind *kind);
int memory_pool_destroyed(int code, void *pool);
int memory_pool_opened(int code, void *pool, const cuda_access *users, size_t count);

/* ---- placement.c: which chunks are on the device */

extern const pool_hooks placement_hooks;

/* What the driver has really given the pool. Of a loan, that is only the part in use. */
static inline uint64_t held_bytes(const device_pool *pool) {
    return pool->reserved_bytes - pool->loan + pool->loan_in_use;
}

/* Sets the pool's limit from the memory that is free now. The program is about to allocate
 * `further_bytes`. */
void measure_limit(tracked_context *context, uint64_t further_bytes);
/* Brings the levels, the record and the list of absent allocations up to date. */
void account_for(cuda_allocation *self);
/* What it lacks on the device. */
uint64_t missing_bytes(const cuda_allocation *self);
/* Moves idle chunks out until `bytes` more fit, as far as it can. `last_use` is the tick at which
 * the arriving allocation was last used, or zero. */
bool evict(device_pool *pool, uint64_t bytes, uint64_t last_use);
/* Frees device memory after the driver has had too little. False if there is none to free. */
bool yield_memory(void);
/* Does that if `code` tells of too little memory. It takes the lock itself. */
bool call_must_retry(int code);
/* Drops spare copies until the host has room for `bytes` more. */
bool make_host_room(uint64_t bytes);
/* Moves a chunk, and counts its traffic. */
int move_chunk(cuda_allocation *self, size_t index, location to);
/* Backs a chunk of a streamed allocation, on the device if that has room. */
int provide_chunk(cuda_allocation *self, size_t index);

/* Makes the allocation present. If it `wants_device`, idle chunks of others make way for it. */
int place(cuda_allocation *self, bool wants_device);
/* Once frees have made everything fit, this also brings back the allocations that no argument
 * names. */
int return_from_host(void);
/* Makes every allocation present. */
int place_all(void);
/* Keeps an allocation that someone else will use on the device for good. */
int pin_on_device(cuda_allocation *self);

/* ---- handover.c: allocations on their way into and out of a streamer */

static inline bool is_streamed(const cuda_allocation *self) {
    return self->streamed.array != NULL;
}

/* Whether a command that needed every allocation placed has come lately, so that more will. */
static inline bool runs_whole_lately(void) {
    return work.whole_tick && work.tick - work.whole_tick < WHOLE_USE_TICKS;
}

MUST_CHECK spw_status open_streamer(tracked_context *context);
/* Fails, with the reason as its message, unless the context may stream these allocations now. */
MUST_CHECK spw_status check_streamable(tracked_context *context, cuda_allocation *const *used,
                                       size_t count);
/* Hands the allocations to the open streamer. `needs_device` also gets it a loan. */
MUST_CHECK spw_status gather(tracked_context *context, cuda_allocation *const *used, size_t count,
                             bool needs_device);
MUST_CHECK spw_status hand_over(cuda_allocation *self);
/* These end the streaming of an allocation. The first leaves it present. */
int take_back(cuda_allocation *self);
void drop_streamed(cuda_allocation *self);

/* ---- copies.c: these admit copies and fills. `stream` is never null. */

int admit_copy(cuda_pointer to, cuda_pointer from, size_t bytes, cuda_stream stream);
int admit_rows(const cuda_rows_copy *copy, cuda_stream stream);
int admit_box(const cuda_box_copy *copy, cuda_stream stream);
int admit_fill(cuda_pointer to, size_t pitch, unsigned value, size_t value_bytes, size_t width,
               size_t height, cuda_stream stream);

/* ---- queries.c: these correct the driver's answers */

int memory_info(int code, size_t *free_bytes, size_t *total_bytes);
int total_memory(int code, size_t *total_bytes);
int address_range(int (*real)(cuda_pointer *, size_t *, cuda_pointer), cuda_pointer *start,
                  size_t *bytes, cuda_pointer address);
/* Gives TO_DRIVER unless the address lies in a mapped allocation, which must pass for a plain one.
 */
int hide_mapping(cuda_pointer address);
int pointer_attribute(int (*real)(void *, int, cuda_pointer), void *value, int attribute,
                      cuda_pointer address);
int set_pointer_attribute(int (*real)(const void *, int, cuda_pointer), const void *value,
                          int attribute, cuda_pointer address);
int pointer_attributes(unsigned count, int *attributes, void **values, cuda_pointer address);

/* ---- ipc.c: memory that other processes or devices use */

int admit_export(cuda_pointer address);
int export_handle(int (*real)(cuda_ipc_handle *, cuda_pointer), cuda_ipc_handle *handle,
                  cuda_pointer address);
/* These two give TO_DRIVER for the driver's own handles. */
int open_handle(cuda_pointer *address, const cuda_ipc_handle *handle);
int close_handle(cuda_pointer address);

#endif

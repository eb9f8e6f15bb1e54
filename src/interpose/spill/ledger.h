/* OpenCL's side of the ledger: the devices and contexts, and where each of the program's
 * allocations is.
 *
 * For a buffer that can move the program gets a proxy handle, so that the driver's object can
 * come and go. Memory that never moves keeps the driver's handle. */
#ifndef SPW_INTERPOSE_SPILL_LEDGER_H
#define SPW_INTERPOSE_SPILL_LEDGER_H

#include "interpose/ledger/pool.h"
#include "interpose/spill/queues.h"

/* ---- devices.c */

typedef cl_mem(CL_API_CALL *nvidia_create_function)(cl_context, cl_mem_flags, cl_bitfield, size_t,
                                                    void *, cl_int *);

typedef struct device_state {
    object *newest, *oldest; /* the ends of the list of roots on the device, in order of use */
    nvidia_create_function nvidia_create; /* NULL on other vendors' devices */
    bool is_unified;                      /* the device works in the host's memory */
} device_state;

static inline device_state *device_state_of(const device_pool *pool) {
    return (void *)pool->state;
}

/* All allocations of a context count against the pool of its first device. */
typedef struct context_state {
    device_pool *pool;
    cl_command_queue queue; /* the interposer's own, made when first needed */
    size_t allocations;
    streamer *streamer; /* made when first needed, and kept until the context ends */
} context_state;

static inline context_state *context_state_of(const object *context) {
    return (void *)context->state;
}

static inline device_pool *pool_for(const object *memory) {
    return context_state_of(memory->context)->pool;
}

static inline device_state *device_state_for(const object *memory) {
    return device_state_of(pool_for(memory));
}

/* Count the allocations of a context. Attaching fails only for lack of memory. */
bool context_attach(object *context);
void context_detach(object *context);

/* Whether there would be room once the buffers without contents have made way. */
bool pool_could_hold(device_pool *self, uint64_t bytes);

/* ---- ledger.c */

/* The policy's state in a memory object or an SVM allocation. The fields that every launch needs
 * come first, so that they share few cache lines. */
typedef struct allocation {
    allocation_record *record; /* the root's; NULL unless the object is on the ledger */

    /* Only in a root. */
    cl_mem device, host; /* the driver's objects */
    location location;
    bool host_is_current; /* although the buffer is on the device */
    bool has_contents;
    bool is_committed;          /* the driver has really provided the memory of `device` */
    bool is_counted;            /* in the reported level of the device */
    unsigned commands;          /* commands on it that are being handed to the driver right now */
    immovable_reason immovable; /* a reason that lasts for the object's life */
    uint64_t last_command;      /* the last command that listed it */
    object *newer, *older;      /* in the pool's list */
    queue_usage used;
    use_history history;
    uint64_t failed_search; /* the last search for a victim in which it could not move */
    uint64_t whole_tick;    /* of its last use by a kernel that cannot stream; or zero */
    bool is_oversized; /* past the device's largest allocation, so only a streamer can have it */
    streamed_buffer streamed;
    object *first_view;
    void *host_mapping;       /* set while the interposer itself has `host` mapped */
    unsigned maps;            /* with those of its views */
    unsigned immovable_views; /* views whose handles are the driver's, such as images */
    uint64_t checksum;
    bool has_checksum;

    /* In roots and views. */
    bool is_attached; /* to its context */
    unsigned own_maps;
    struct staged_map *staged_maps;
    struct destructor *destructors;
    const void *dispatch; /* a proxy points here: loaders expect their table behind any handle */

    /* Only in a view. */
    object *next_view, *previous_view;
    cl_mem_flags view_flags; /* as the program gave them */
    cl_mem view;             /* the driver's sub-buffer, made on demand */
} allocation;

static inline allocation *allocation_of(const object *memory) {
    return (void *)memory->state;
}

/* The program's own memory then serves as the buffer's copy on the host. */
static inline bool uses_host_pointer(const object *root) {
    return root->memory.flags & CL_MEM_USE_HOST_PTR;
}

/* Makes a memory object or SVM allocation that is neither published nor on the ledger. Fails with
 * the driver's error for an invalid context. To give it up, release it. */
cl_int allocation_create(object_kind kind, cl_context context, uint64_t bytes, object **made);

/* Publishes the object under `handle`, or under a proxy if that is NULL. */
bool allocation_publish(object *self, void *handle);

/* Puts a root or a view on the ledger. A root starts nowhere. False without memory. */
bool ledger_enter(object *self);
/* Takes an ending object off the ledger, if it ever got there. */
void ledger_remove(object *self);

void ledger_set_location(object *root, location where);
void ledger_note_use(object *root, queue_usage used);
void ledger_note_kernel(object *root, record_id name);
/* Adds the buffer's size to what has gone to the host. */
void count_as_spilled(const object *root);

/* Why the buffer cannot move at the moment, or MOVABLE. */
immovable_reason ledger_immovable_reason(const object *root);
/* Call this when that reason may have changed. */
void ledger_note_immovable(object *root);

/* Records what holds the device's memory, now that `bytes` cannot be had. */
void ledger_note_shortage(device_pool *full, uint64_t bytes, record_id site);
/* Whether --host-memory allows a new root. If not, this records what holds the memory. */
bool ledger_admits(const object *root);

#endif

/* The policy of `spillway exec`: it accounts for the program's memory. When the device is full, it
 * streams what it can (streaming.h), and moves idle buffers to the host for the rest. */
#ifndef SPW_INTERPOSE_SPILL_SPILL_H
#define SPW_INTERPOSE_SPILL_SPILL_H

#include "interpose/spill/ledger.h"

extern const policy spill_policy;
void spill_install(cl_icd_dispatch *table);

/* Each puts the policy's own wrappers into the table. */
void spill_devices(cl_icd_dispatch *table);
void spill_creation(cl_icd_dispatch *table);
void spill_views(cl_icd_dispatch *table);
void spill_proxies(cl_icd_dispatch *table);
void spill_extensions(cl_icd_dispatch *table);

/* Puts a memory object that keeps the driver's handle, and so cannot move, on the ledger. */
bool enter_immovable(object *memory);

#define HOST_POINTER_FLAGS (CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR)

static inline void copy_reported_flags(object *self, cl_mem from) {
    (void)query_memory(from, CL_MEM_FLAGS, sizeof self->memory.flags, &self->memory.flags);
}

typedef struct view_request {
    const cl_buffer_region *region; /* of a sub-buffer; NULL for an image */
    cl_mem_flags flags;
    bool has_stand_in; /* the driver's object is of another buffer, and only tells the flags */
    cl_mem made;       /* first the driver's object, and in the end the program's handle */
} view_request;

/* The `succeeded` of a submission that has made a view, and whose `user` is the request. */
void publish_view(submission *call);

/* Another thread may release an object while a command on it blocks. */
static inline bool is_live(const object *memory) {
    return memory && !memory->has_ended && !memory->memory.root->has_ended;
}

/* The root behind a use, if it is live. Each root comes back for only one of a command's uses. */
static inline object *root_of(const memory_use *use) {
    return use->is_first && !use->memory->memory.root->has_ended ? use->memory->memory.root : NULL;
}

/* Whether a buffer of the command in hand is free to move, once its other commands are waited for.
 */
bool can_move_now(const object *root);

typedef void(CL_CALLBACK *destructor_function)(cl_mem, void *);

/* False without memory. */
bool add_destructor(object *proxy, destructor_function function, void *user);
/* Arranges for the program's destructors of an ending proxy to run. */
void arm_destructors(object *proxy);

/* ---- moves.c: moving a buffer between device and host. No command may be using the buffer. A
 * failed move leaves the buffer where it was. */

#define HOST_LIMITS (CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS)
#define ACCESS_FLAGS (CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY | HOST_LIMITS)

cl_int move_out(object *root);
cl_int move_in(object *root);

/* The device memory of the last buffer that moved out is kept as a spare, so that a buffer of the
 * same size can move in without an allocation. This function releases the spare. */
void moves_release_spare(void);

/* Readies a buffer that is not on the device, so that commands can use it in host memory. */
cl_int open_on_host(object *root);

/* Reads or fills the `piece` that holds these bytes of a buffer. */
typedef cl_int (*piece_visitor)(void *user, span bytes, char *piece);

/* Gives new contents to a buffer that is not on the device, and leaves it open on the host. */
cl_int fill_on_host(object *root, piece_visitor give, void *user);
/* Reads one of the root's driver objects. */
cl_int read_in_pieces(const object *root, cl_mem buffer, piece_visitor take, void *user);

/* Brings a buffer's contents into the program's memory behind it, or else into its pinned copy,
 * whose address `pinned` then gets. */
cl_int settle_on_host(object *root, void **pinned);
/* Drops the buffer's device memory, whose contents are elsewhere by now. */
void leave_device(object *root, location where);

/* Makes a driver that allocates lazily provide the memory now. */
cl_int force_commitment(const object *root, cl_mem buffer);

/* Gives the driver's current object, which for a sub-buffer may have to be made first. The object
 * is NULL if the buffer is nowhere. */
cl_int driver_object(object *self, void **handle);

/* Releases the driver's objects behind a proxy. */
void release_driver_objects(object *self);

/* ---- eviction.c: making room on a device */

extern const pool_hooks eviction_hooks;

/* Moves idle buffers out until `bytes` more fit. `last_use` is the tick at which the arriving
 * buffer was last used, or zero. Call `prepare_to_wait` first, and `moves_release_spare` after. */
bool evict_for(device_pool *pool, uint64_t bytes, uint64_t last_use);

/* Handles the driver's refusal of `bytes` on top of `held_bytes`. If released memory is still held
 * for queued commands, this waits for them. Otherwise it lowers the pool's limit. */
void learn_from_refusal(device_pool *pool, uint64_t held_bytes, uint64_t bytes);

/* Creating something that needs `bytes` on the device:
 *
 *     while (reservation_attempt(&wanted))
 *         made = driver.clCreate...(..., &wanted.code);
 *
 * The loop ends with the driver's result in `code`, or with a shortage. */
typedef struct reservation {
    device_pool *pool;
    uint64_t bytes;
    cl_int code;
    unsigned attempts;
    uint64_t limit_before;
} reservation;

bool reservation_attempt(reservation *self);

static inline bool is_shortage(cl_int code) {
    return code == CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

#endif

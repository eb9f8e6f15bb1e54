/* The policy of `spillway exec`: it accounts for the program's memory, and moves idle buffers to
 * the host when the device is full. */
#ifndef SPW_INTERPOSE_SPILL_SPILL_H
#define SPW_INTERPOSE_SPILL_SPILL_H

#include "interpose/spill/ledger.h"

extern const policy spill_policy;
void spill_install(cl_icd_dispatch *table);

/* Each puts the policy's own wrappers into the table. */
void spill_devices(cl_icd_dispatch *table);
void spill_queues(cl_icd_dispatch *table);
void spill_creation(cl_icd_dispatch *table);
void spill_proxies(cl_icd_dispatch *table);
void spill_extensions(cl_icd_dispatch *table);

/* Puts a memory object that keeps the driver's handle, and so cannot move, on the ledger. */
bool enter_immovable(object *memory);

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

/* Gives a buffer that is nowhere its first contents, on the host. */
cl_int fill_on_host(object *root, const void *contents);

/* Makes a driver that allocates lazily provide the memory now. */
cl_int force_commitment(const object *root, cl_mem buffer);

/* Gives the driver's current object, which for a sub-buffer may have to be made first. The object
 * is NULL if the buffer is nowhere. */
cl_int driver_object(object *self, void **handle);

/* Releases the driver's objects behind a proxy. */
void release_driver_objects(object *self);

/* ---- eviction.c: making room on a device */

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

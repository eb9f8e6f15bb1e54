/* Choosing which buffers leave the device. */
#ifndef SPW_INTERPOSE_SPILL_ROOM_H
#define SPW_INTERPOSE_SPILL_ROOM_H

#include "interpose/spill/ledger.h"

/* Moves idle buffers out until `bytes` more fit. `last_use` is the tick at which the newcomer was
 * last used, or zero. Call `prepare_to_wait` first, and `moves_release_spare` afterwards. */
bool make_room(pool *memory, uint64_t bytes, uint64_t last_use);

/* Takes in that the driver refused `bytes` on top of `held_bytes`. Memory that it merely had not
 * freed yet is waited for; otherwise the limit comes down. */
void learn_from_refusal(pool *memory, uint64_t held_bytes, uint64_t bytes);

/* Creating something that needs `bytes` on the device:
 *
 *     while (claim_attempt(&room))
 *         object = driver.clCreate...(..., &room.code);
 *
 * ends with the driver's verdict in `code`, or with a shortage. */
typedef struct claim {
    pool *memory;
    uint64_t bytes;
    cl_int code;
    unsigned attempts;
    uint64_t limit_before;
} claim;

bool claim_attempt(claim *self);

static inline bool is_shortage(cl_int code) {
    return code == CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

#endif

/* A kernel that writes and checks patterns which depend on their address, so that both a changed
 * bit and two addresses for one cell show. */
#ifndef SPW_INSPECT_PATTERNS_H
#define SPW_INSPECT_PATTERNS_H

#include "device/device.h"

typedef struct patterns {
    device *device;
    device_program *program;
    uint64_t group_size;
    device_buffer *tally; /* counts wrong bytes */
    /* Optional: asked between launches whether to go on. */
    spw_status (*proceed)(void *user);
    void *user;
} patterns;

typedef struct block {
    device_buffer *buffer;
    uint64_t bytes;   /* a multiple of 8 */
    uint64_t address; /* of its first byte among all blocks; likewise */
} block;

/* Compiles the kernel, past the cache. Finish it, failed or not. */
MUST_CHECK spw_status patterns_init(patterns *self, device *device);
void patterns_finish(patterns *self);

/* All of these wait for the device. `inverted` flips every bit of the pattern. */
MUST_CHECK spw_status patterns_write(patterns *self, const block *block, bool inverted);
MUST_CHECK spw_status patterns_check(patterns *self, const block *block, bool inverted,
                                     uint64_t *wrong_bytes);
/* Checks without keeping count, for timing. */
MUST_CHECK spw_status patterns_read(patterns *self, const block *block);

/* The host's side of the same pattern, not inverted. */
void patterns_write_host(void *memory, uint64_t bytes, uint64_t address);
uint64_t patterns_check_host(const void *memory, uint64_t bytes, uint64_t address);

#endif

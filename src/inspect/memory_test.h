/* A test of device memory. Its kernel writes and checks patterns that depend on their address, so
 * that the test finds both a changed bit and two addresses that lead to one cell. */
#ifndef SPW_INSPECT_MEMORY_TEST_H
#define SPW_INSPECT_MEMORY_TEST_H

#include "device/device.h"

typedef struct memory_test {
    device *device;
    device_program *program;
    uint64_t group_size;
    device_buffer *tally; /* counts wrong bytes */
    /* Optional: asked between launches whether to go on. */
    spw_status (*proceed)(void *user);
    void *user;
} memory_test;

typedef struct test_block {
    device_buffer *buffer;
    uint64_t bytes;   /* a multiple of 8 */
    uint64_t address; /* of its first byte among all blocks; also a multiple of 8 */
} test_block;

/* Compiles the kernel without using the cache. Call memory_test_finish after a failure too. */
MUST_CHECK spw_status memory_test_init(memory_test *self, device *device);
void memory_test_finish(memory_test *self);

/* All of these wait for the device. `inverted` flips every bit of the pattern. */
MUST_CHECK spw_status memory_test_write(memory_test *self, const test_block *block, bool inverted);
MUST_CHECK spw_status memory_test_check(memory_test *self, const test_block *block, bool inverted,
                                        uint64_t *wrong_bytes);
/* Reads the whole block without counting wrong bytes, for timing. */
MUST_CHECK spw_status memory_test_read(memory_test *self, const test_block *block);

/* The host's side of the same pattern, not inverted. */
void memory_test_write_host(void *memory, uint64_t bytes, uint64_t address);
uint64_t memory_test_check_host(const void *memory, uint64_t bytes, uint64_t address);

#endif

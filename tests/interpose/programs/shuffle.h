/* A seeded random program: commands of every sort on buffers of every sort. It prints a hash of all
 * that it reads, which must not depend on how it is run. Each command waits for the one before by
 * its event alone, on any of three queues, one of them out of order. */
#ifndef SPILLWAY_TESTS_SHUFFLE_H
#define SPILLWAY_TESTS_SHUFFLE_H

#include <stdint.h>

#include "client.h"

enum {
    SLOTS = 8,
    QUEUES = 3,
    MOST_KERNELS = 16,
    /* Sub-buffers start at a multiple of this, which suits every device. */
    PART_WORDS = 1024,
    TABLE_WORDS = 64,
    WORD = sizeof(cl_uint)
};

/* A buffer or a sub-buffer. */
typedef struct view {
    cl_mem handle;
    size_t first, words;
    struct slot *slot;
} view;

typedef struct slot {
    view whole, part;
    cl_mem_flags flags;
    cl_uint *lent;
} slot;

typedef struct world {
    unsigned seed;
    size_t commands;
    slot slots[SLOTS];
    cl_mem table; /* of TABLE_WORDS */
    cl_command_queue queues[QUEUES];
    cl_program program;
    cl_kernel kernels[MOST_KERNELS];
    cl_event last, next;
    uint64_t hash;
} world;

#define IN_TURN(self) (self)->last != NULL, (self)->last ? &(self)->last : NULL, &(self)->next

/* Whether to leave out what NVIDIA's driver cannot do. A whole kernel cannot use a buffer with
 * CL_MEM_USE_HOST_PTR there unless it fits. And run bare, the driver gives other bytes than PoCL
 * does if a write's host memory is still to be read into, or after a migration. */
static inline bool suits_nvidia(void) {
    return numbers[3] != 0;
}

size_t below(world *self, size_t limit);
cl_command_queue any_queue(world *self);
/* Never a view of the slot `other`, which may be NULL. */
view any_view(world *self, const slot *other);
/* Checks the code and the type of the command that was given IN_TURN, and makes it the last. */
void advance(world *self, cl_command_type type, cl_int code);
void absorb(world *self, const cl_uint *words, size_t count);

cl_program build_for_thread(size_t thread);
void launch_any(world *self);
void move_any(world *self);
void read_all(world *self, view from);

#endif

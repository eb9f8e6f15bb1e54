/* Handing the driver a command that uses memory objects. Without the lock held:
 *
 *     command call = {.queue = queue, .uses = &(use){.handle = buffer}, .count = 1};
 *     while (command_attempt(&call))
 *         call.code = driver.clEnqueue...(queue, call.uses[0].object, ...);
 *     return call.code;
 *
 * The buffers are put in place and kept there, and a refusal for lack of memory is answered by
 * making room and trying again. The lock is free while the driver has the call, which may block. */
#ifndef SPW_INTERPOSE_SPILL_COMMANDS_H
#define SPW_INTERPOSE_SPILL_COMMANDS_H

#include "interpose/spill/ledger.h"

typedef struct use {
    void *handle;     /* the program's */
    allocation *what; /* may be given instead; stays NULL for a handle that is not known */
    cl_mem object;    /* what to give the driver */
    /* Between host and buffer. */
    uint64_t written_bytes, read_bytes;
    int maps; /* 1 for a map, -1 for an unmap */
    bool only_reads;
    bool is_first; /* of the command's uses of this storage */
} use;

typedef struct command {
    cl_command_queue queue; /* NULL for a call that only needs the objects to exist */
    use *uses;
    size_t count;
    bool blocking;
    /* A transfer is served wherever the buffer is; only these are worth a move. */
    bool wants_device;
    record_id kernel_name;
    /* Optional, and called with the lock held: before each attempt, and after success. */
    cl_int (*prepare)(struct command *self);
    void (*succeeded)(struct command *self);
    void *user;
    cl_int code;
    unsigned attempts;
    uint64_t began;
} command;

bool command_attempt(command *self);

/* For `succeeded`: the layer cannot see what an extension does with the objects, or when. */
void command_anchor_for_extension(command *self);

#endif

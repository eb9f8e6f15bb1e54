/* A policy is what the interposer does with the program's calls: spill/ for `spillway exec`, check/
 * for `spillway check`. A process has one policy. This file has its hooks, and the description of a
 * command that the hooks receive. Error codes are the API's own, and zero is success. */
#ifndef SPW_INTERPOSE_POLICY_H
#define SPW_INTERPOSE_POLICY_H

#include "interpose/tracker.h"

typedef enum memory_operation {
    OPERATION_PLACE,    /* only needs the memory to exist, as a migration or a new view does */
    OPERATION_TRANSFER, /* between the host and memory, or between any two SVM addresses */
    OPERATION_COPY,     /* on the device; also a fill */
    OPERATION_MAP,
    OPERATION_UNMAP,
    OPERATION_LAUNCH,
    OPERATION_HOST_FUNCTION
} memory_operation;

enum {
    USE_READS = 1,
    USE_WRITES = 2,
    FEW_USES = 16
};

/* The bytes from one row of a box to the next, and from one slice to the next. */
typedef struct box_pitches {
    uint64_t row, slice;
} box_pitches;

/* What a command does with one memory object. */
typedef struct memory_use {
    void *handle;   /* the program's, or an address if `is_address` */
    object *memory; /* found from the handle unless given; NULL if the tracker does not know it */
    void *place;    /* of the handle that the driver gets, which a policy may replace */
    unsigned access;
    bool is_address, is_image;
    bool is_first;   /* of the command's uses of this root; set by a policy that needs it */
    span bytes;      /* from the first byte to the last, in the object; empty for an image */
    uint64_t volume; /* the number of bytes, without the gaps between rows */
    /* As the program gave them: an image's in pixels, and a buffer's in bytes, rows and slices. */
    const size_t *origin, *region;
    box_pitches pitches; /* of a buffer's box */
} memory_use;

/* A launch as the program asked for it. */
typedef struct launch_request {
    void *kernel;
    uint32_t dimensions;
    const size_t *offset, *global, *local;
    size_t shared_bytes; /* CUDA's dynamic shared memory */
} launch_request;

/* What a policy needs to serve a command in the driver's place. It is zero for other commands. */
typedef struct command_order {
    uint32_t type; /* the API's name for the kind of command */
    uint32_t wait_count;
    const void *waits; /* the API's list of events */
    void *event;       /* where the program wants the command's event, or NULL */
} command_order;

/* One command on its way to the driver. Without the lock held:
 *
 *     submission call = {queue, &use, 1, .operation = OPERATION_COPY};
 *     while (submission_attempt(&call))
 *         call.code = driver.clEnqueue...(queue, buffer, ...);
 *     return call.code;
 *
 * The lock is free while the driver has the call, which may block. */
typedef struct submission {
    void *queue; /* NULL for a call that enqueues nothing */
    memory_use *uses;
    uint32_t count;
    memory_operation operation;
    bool is_blocking;
    bool wants_device; /* the memory is worth moving to the device, as it always is for a launch */
    bool was_prepared; /* an earlier attempt got as far as the policy */
    bool is_served;    /* the policy has taken the command over, so the driver does not get it */
    bool lacks_room;   /* its memory does not fit beside what the device holds */
    bool holds_references; /* the policy has added one to the memory of each use */
    int code;
    command_order order;
    union {
        struct host_side {
            span addresses;
            uint64_t row_bytes; /* the transfer may skip addresses after its first row */
            box_pitches pitches;
        } host; /* of a transfer */
        struct fill_pattern {
            const void *value;
            size_t bytes;
        } pattern;
        void *mapped; /* the pointer that a map returned or an unmap was given */
        /* A launch uses all of its kernel's memory arguments. The caller gives `uses` room for
         * FEW_USES, and leaves `count` at zero. */
        const launch_request *launch;
        void *user; /* for `succeeded` */
    };
    object *kernel; /* of a launch; NULL if the tracker does not know the kernel */
    /* Optional. Called after success, with the lock held and the memory still in place. */
    void (*succeeded)(struct submission *self);
    uint64_t began; /* for the policy's numbering of commands */
} submission;

/* True if the caller must now give the command to the driver, and store the result in `code`. */
bool submission_attempt(submission *self);

/* A map without any access flag allows writing too. */
static inline bool use_may_write(const submission *call, const memory_use *use) {
    return use->access & USE_WRITES || (call->operation == OPERATION_MAP && !use->access);
}

/* The program's attempt to set an argument of a known kernel. */
typedef struct argument_change {
    object *kernel;
    uint32_t index;
    kernel_argument *argument; /* still with its old value; NULL if the index is out of range */
    size_t bytes;
    const void *value;
    bool is_address; /* `value` is itself the argument, an SVM pointer */
} argument_change;

/* Every hook is called with the lock held. */
typedef struct policy {
    size_t state_bytes;         /* the size of the policy's state in each object */
    bool ignores[OBJECT_KINDS]; /* the kinds of object that only the policy enters */
    /* A released object stays in the table until the driver uses its handle again. */
    bool keeps_released;
    /* A context, queue or kernel that was made unseen is entered when it is first used. */
    bool adopts_unknown;
    /* Every object gets a site, not only memory, and kernels' parameters are described. */
    bool wants_details;

    /* The front has entered an object that the driver made. False gives the object up. */
    bool (*added)(object *self);
    /* Optional. Both run before the driver is told, and also for objects that were given up. */
    void (*released)(object *self);
    void (*ended)(object *self);
    /* Gives the driver's handle behind a proxy, or NULL if it has none at the moment. Only a
     * policy that makes proxies needs this hook. */
    int (*resolve)(object *proxy, void **handle);

    /* Optional. An error from the first refuses the argument. The second runs after any refusal. */
    int (*admit_argument)(const argument_change *change);
    void (*argument_refused)(const argument_change *change, int code);

    /* Runs before each attempt at a command, and may release the lock while it waits. An error
     * refuses the command, and setting `is_served` ends it well. */
    int (*prepare)(submission *call);
    /* Optional. Whether a command that the driver refused deserves another attempt. */
    bool (*retry)(submission *call);
    /* Runs once at the end, however the command fared. */
    void (*conclude)(submission *call);
} policy;

extern const policy *active_policy;
/* The front defines this as its API's error for a lack of host memory. */
extern const int no_memory_code;

#endif

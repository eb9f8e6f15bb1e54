/* `spillway exec` for CUDA: a stand-in libcuda.so.1, which sits between a program and the driver.
 *
 * A program's pointers must stay valid, so a large allocation is a reserved range of addresses,
 * whose chunks are backed by the device or by the host (backing.c). A small one is the driver's
 * own. An allocation is *absent* while the driver's commands could not use it: it has no backing
 * yet, or it is streamed. While none is absent or on the host, calls are only counted and passed
 * on.
 *
 * Each command is *admitted* before the driver gets it. Admission either serves the command through
 * a streamer, or *places* all that the command may reach, so that none of that is absent. A kernel
 * that may follow pointers which it finds in memory can reach every allocation.
 *
 * Memory changes its backing or its owner only once the driver is *settled*, which means that all
 * of the program's commands are over. So recorded commands never share memory with the driver's,
 * and the order of the program's calls is a valid order for them.
 *
 * Functions return CUDA's codes. Those that entries.def calls take the lock themselves, and all
 * others need it held. */
#ifndef SPW_INTERPOSE_CUDA_STAND_IN_H
#define SPW_INTERPOSE_CUDA_STAND_IN_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "interpose/cuda/driver.h"
#include "interpose/journal.h"
#include "interpose/ledger/pool.h"
#include "interpose/lock.h"

enum {
    MOST_PEERS = 32
};

/* ---- entries.c */

/* Takes the lock, and at the first call opens the journal. */
void enter(void);

static inline void ensure_started(void) {
    enter();
    unlock();
}

/* Wraps the driver's answer to cuInit. */
int driver_started(int code);
/* The real driver's function of this name, or NULL. */
void *find_in_driver(const char *name);
/* Replaces a function that the driver has handed out, if the stand-in has one of its own. */
int substitute(int code, void **function);

/* ---- contexts.c */

/* The state in a device's pool. */
typedef struct card_state {
    int id;
    uint64_t granule;       /* zero if the driver cannot map memory */
    uint64_t charged_bytes; /* the allocations' sizes, with their rounding */
    device_pool *next;
    bool allows_rdma;
    size_t margin_count;  /* of all backings */
    cuda_memory margin;   /* what those margins show, while there are any */
    uint64_t return_tick; /* from which all that is on the host may return; or zero */
    int host_node, handle_types;
    enum {
        HOST_UNTRIED,
        HOST_BACKS,
        HOST_REFUSES
    } host_backing;
    cuda_access users[MOST_PEERS]; /* the card itself, and the peers that have access */
    size_t user_count;
} card_state;

typedef struct tracked_context {
    object *self;
    device_pool *pool;
    streamer *streamer; /* this and the next three are made when first needed */
    cuda_stream stream;
    void *piece; /* pinned memory, through which allocations enter and leave the streamer */
    cuda_pointer plain_address; /* of one byte, which answers queries for mapped allocations */
    LIST_HEAD(, cuda_allocation) allocations;
    LIST_HEAD(, kernel_variant) variants;
    LIST_ENTRY(tracked_context) link;
} tracked_context;

extern LIST_HEAD(context_list, tracked_context) contexts;
extern device_pool *pools; /* linked through their cards */

static inline tracked_context *context_of(const object *self) {
    return (void *)self->context->state;
}

static inline card_state *card_of(const device_pool *pool) {
    return (void *)pool->state;
}

/* NULL if the thread has none, or without memory. */
tracked_context *context_current(void);
/* Makes the context current until cuda_leave, which is called only after success. */
int context_enter(const tracked_context *self);
/* The context must be current. */
int context_need_plain_address(tracked_context *self);
/* Copies between any two addresses, outside the program's streams, and waits. */
int context_copy(tracked_context *self, cuda_pointer to, cuda_pointer from, uint64_t bytes);

/* Call these three before the driver ends the context. */
void forget_context(cuda_context context);
void forget_detached_context(cuda_context context);
void forget_green_context(void *green);
int reset_primary_context(int (*real)(int), int card);
int release_primary_context(int (*real)(int), int card);
/* Lets another card use the mapped allocations of this one. */
int admit_peer(device_pool *pool, int peer);
int enable_peer(int code, cuda_context peer);

/* ---- uncovered.c */

/* Counts a use of CUDA that keeps memory from moving, unless `code` tells of a failure. It takes
 * the lock itself, and returns `code`. */
int note_uncovered(int code, uncovered_kind kind, uint64_t bytes);
/* The same for device memory, whose lack is also recorded as a shortage. */
int own_memory_created(int code, uncovered_kind kind, uint64_t bytes);

/* ---- order.c: what the driver has been given, and the calls that wait for it */

extern struct driver_work {
    uint64_t tick;        /* the number of the latest command, served or not */
    uint64_t given;       /* how many commands the driver has had */
    uint64_t whole_tick;  /* of the latest command that needed every allocation placed; or zero */
    unsigned captures;    /* of graphs, under way */
    bool waits_for_host;  /* some stream may be waiting for the program itself */
    atomic_uint admitted; /* commands on their way to the driver */
    atomic_uint freeing;  /* calls of cuMemFree that wait for a context without the lock */
} work;

/* Fails, with the reason as its message, if waiting for the driver could hang or ruin a capture. */
MUST_CHECK spw_status check_settling(void);
/* Waits for all of the program's commands. check_settling must allow that. */
int settle(void);

/* Ends an admission, and releases the lock. For TO_DRIVER the caller must then give the command to
 * the driver, for as long as command_must_retry says so. */
int command_admitted(int code);
bool command_must_retry(int code);
/* The code for a failure of recorded commands that the program has yet to hear of, or 0. */
int take_owed_code(void);
/* The code by which the program learns of this failure in streaming. */
int code_of_status(spw_status status);

/* Puts a tiny fill in place of a command that is about to be served. Through the legacy stream, any
 * command may order the commands of other streams. */
int keep_place_in_stream(tracked_context *context, cuda_stream stream);

/* These admit commands: one that touches no allocation, a *blind* one that may touch any, and one
 * that makes a stream wait for memory or for another API. */
int admit_harmless(void);
int admit_blind(void);
int admit_host_wait(void);
int admit_graph(void);
int admit_host_function(void);

int admit_capture(void);
int capture_begun(int code, cuda_stream origin);
bool is_capturing(cuda_stream stream);
int stream_destroyed(int code, cuda_stream stream);
/* For when the last context has ended. */
void forget_streams(void);
int end_capture(int (*real)(cuda_stream, void **), cuda_stream stream, void **graph);

/* Wraps the driver's answer to a wait or a query. */
int after_wait(int code);

/* ---- events.c */

int event_recorded(int code, cuda_event event);
void forget_event(cuda_event event);
int elapsed_time(int code, float *milliseconds, cuda_event start, cuda_event end);

#endif

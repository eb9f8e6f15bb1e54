/* The part of `exec`'s ledger that OpenCL and CUDA share: each device's memory, with its limit, its
 * history and its loan, and the records of the program's allocations. It knows no API's types, and
 * all of its functions need the lock held. */
#ifndef SPW_INTERPOSE_LEDGER_POOL_H
#define SPW_INTERPOSE_LEDGER_POOL_H

#include "interpose/stream/streamer.h"

/* ---- pool.c */

/* What the user has asked for. The sizes are zero if they were not given. */
extern struct spill_settings {
    uint64_t budget, host_bytes, advertised_bytes, max_alloc_bytes;
    bool has_checksums, is_eager, streams_all;
} spill_settings;

void spill_settings_read(void);

typedef struct device_pool device_pool;

/* What a loan needs from the API's code. */
typedef struct pool_hooks {
    /* The memory that should not make way for a loan. */
    uint64_t (*bytes_that_stay)(const device_pool *pool);
    /* Moves idle allocations out until `bytes` more fit, as far as it can. */
    void (*make_room)(device_pool *pool, uint64_t bytes);
} pool_hooks;

struct device_pool {
    const pool_hooks *hooks;
    device_record *record;
    uint64_t budget;
    uint64_t measured_limit; /* what it has room for, if its driver tells that */
    uint64_t found_limit;    /* what the device turned out to hold */
    double found_seconds;
    uint64_t reserved_bytes; /* on the device, lent, or still to be put there by a lazy driver */
    uint64_t draining_bytes; /* released, but held by the driver for queued commands */
    shortage_record *shortage;
    memory_levels levels; /* with all streamed buffers counted as on the host */
    size_t streamed_buffers;
    streamer *borrower; /* NULL while nothing is lent */
    uint64_t loan, loan_in_use;
    bool is_lending; /* room is being made for the loan, so that must not be recalled */
    /* Halfway through a swap, the buffers that left and the buffer that is coming are all on the
     * host. Such levels do not count for the peaks. */
    bool is_swapping;
    max_align_t state[]; /* the API's own, zeroed at first */
};

/* The pool of the device with this handle. `is_new` tells the caller to fill in the device's record
 * and the state. NULL without memory. */
device_pool *pool_of_device(const void *device, const pool_hooks *hooks, size_t state_bytes,
                            bool *is_new);

uint64_t pool_limit(const device_pool *self);
bool pool_has_room(const device_pool *self, uint64_t bytes);
/* Lowers the limit, because the device refused to hold this much. */
void pool_learn_limit(device_pool *self, uint64_t refused_bytes);
/* Forgets an old limit, so that it is put to the test again: other processes come and go. */
void pool_doubt_limit(device_pool *self);

/* Records new levels, with their peaks and their history. */
void pool_set_levels(device_pool *self, memory_levels levels);

/* Fails, with the reason as its message, if the user's settings rule streaming out. */
MUST_CHECK spw_status pool_check_streaming(const device_pool *self);

/* ---- loans.c: the part of a pool that a streamer has for its budget */

/* With less device memory than this, the engine could not even copy. */
#define LEAST_LOAN (8 * KIB)

enum {
    /* A buffer that the driver has used within so many commands keeps its place if it can. */
    RECENT_TICKS = 64
};

/* What the streamer would have after loan_take. */
uint64_t loan_possible(const device_pool *pool, const streamer *borrower);
/* Evicts idle buffers for a loan, and returns its size. */
uint64_t loan_take(device_pool *pool, streamer *borrower);
/* Takes at least this much of the loan back, which runs the recorded commands. */
void loan_recall(device_pool *pool, uint64_t bytes);
/* Shows in the levels how much device memory a streamer is using. */
void loan_show_use(device_pool *pool, const streamer *user, uint64_t device_bytes);
/* As streamer_detach. A streamer without buffers gives its loan back. */
MUST_CHECK spw_status loan_detach(device_pool *pool, streamer *owner, const object *root,
                                  bool keeps_contents);

/* ---- records.c */

/* Counts a root as requested, and gives its record. NULL without memory. */
allocation_record *record_allocation(device_pool *pool, const object *root);
/* The reverse. The record keeps its last location, which the report shows. */
void record_release(device_pool *pool, allocation_record *entry, uint64_t bytes);
void record_launch(allocation_record *entry, record_id kernel_name, bool is_on_host);

/* An allocation that keeps a request from being met. */
typedef struct holder {
    const allocation_record *record;
    uint64_t bytes;
    immovable_reason reason;
} holder;

typedef struct shortage {
    uint64_t needed_bytes, held_bytes;
    record_id site;
    bool is_on_host; /* the device and the host are both full */
    holder largest[LISTED_HOLDERS];
} shortage;

void shortage_add_holder(shortage *self, holder added);
/* Only the latest shortage is kept: a program may try many sizes before the fatal request. */
void record_shortage(device_pool *pool, const shortage *found);

enum {
    REMEMBERED_USES = 8,
    /* A buffer belongs to a kernel that runs whole for so many commands after that has used it. */
    WHOLE_USE_TICKS = 16
};

/* When an allocation was used. A tick is the number of a command. */
typedef struct use_history {
    uint64_t ticks[REMEMBERED_USES]; /* newest first */
} use_history;

void history_note_use(use_history *self, uint64_t tick);
/* Estimates how long the allocation will stay unused. `last_use` is the tick at which the
 * allocation that needs the room was last used, or zero. */
uint64_t history_expected_rest(const use_history *self, uint64_t last_use, uint64_t now);

#endif

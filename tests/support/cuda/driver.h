/* What the files of the driver's double share. */
#ifndef SPILLWAY_CUDA_DRIVER_H
#define SPILLWAY_CUDA_DRIVER_H

#include <stdbool.h>
#include <stdlib.h>

#include "api.h"
#include "double.h"

enum {
    JUNK = 0xcd /* fills new memory */
};

/* Each call that needs a context starts with one of these, which take the lock and return the code
 * that the call must fail with, or 0. A call that frees something is never refused, so that the
 * counts tell whether the caller tried. */
int call_begin(void);
int call_begin_freeing(void);
/* Also turns the handle of a default stream into that stream. */
int call_begin_on(stream **queue);
/* For calls that need no context. */
void call_begin_anywhere(void);
/* Returns `code`, or the context's ruin. */
int call_end(int code);

int check_card(int card);
context *current_context(void);
int context_card(const context *self);
/* Whether the null stream is the thread's own. */
extern _Thread_local bool is_in_twin;
/* Without memory, the process ends. */
void *zeroed(size_t bytes);

/* All that follows needs the lock. */

/* Once set, every call fails. The real driver needs a new process; here new contexts will do. */
extern bool is_ruined;
/* Zeroed, and counted among the objects. */
void *object_create(size_t bytes);
void object_destroy(void *object);
/* An object that the caller holds, and that ends with its owner. `owner` and `finish` may be NULL.
 */
void *handle_create(size_t bytes, const context *owner, void (*finish)(void *object));
int handle_check(const void *object);
int handle_destroy(void *object);

/* ---- Memory */

typedef enum region_kind {
    REGION_ALLOCATED,
    REGION_MANAGED,
    REGION_VARIABLE,
    REGION_PINNED,
    REGION_REGISTERED,
    REGION_MAPPED
} region_kind;

/* Addresses that the driver knows. Their bytes lie elsewhere only in a mapping. */
typedef struct region {
    char *start, *data;
    size_t bytes;
    region_kind kind;
    bool is_on_host;
    int device_rights, host_rights;
    int card;
    context *owner;
    backing *backing;
    pool *pool;
    uint64_t id;
} region;

/* A pointer to a region lasts until one is added or removed. */
void region_add(region added);
void region_remove(const region *self);
void regions_drop_owned(const context *owner);
/* The first region that has one of these bytes, or NULL. */
region *region_within(const void *start, size_t bytes);

static inline region *region_at(const void *address) {
    return region_within(address, 1);
}

static inline size_t region_rest(const region *self, const void *address) {
    return (uintptr_t)self->start + self->bytes - (uintptr_t)address;
}

static inline void *region_data(const region *self, const void *address) {
    return self->data + ((uintptr_t)address - (uintptr_t)self->start);
}

/* Whether the device has these rights on all the bytes. Only mappings may be crossed. */
bool memory_allows(const void *start, size_t bytes, int rights);
/* Counts bytes against the card's, unless it lacks them. */
int device_take(size_t bytes);
/* Whether cuMemAddressReserve gave the address. If so, this gives the range. */
bool reservation_find(const void *address, void **start, size_t *bytes);

/* ---- Streams */

/* Queues or captures `run`, and returns zeroed room for its argument, which the caller fills and a
 * graph may copy. A command that returns false ruins the context. */
void *stream_queue(stream *self, bool (*run)(const void *argument), size_t argument_bytes);
bool stream_is_capturing(const stream *self);
void stream_finish(stream *self);
void streams_finish(void);
/* For calls that may wait or allocate: ruins the captures that forbid them, and gives the code. */
int captures_check(void);

#endif

/* The state of an array's bytes: which stores hold them on the host, which ranges are valid where,
 * and what is pinned or in view.
 *
 * An array has up to two stores. Its input is the file that it was loaded from, and is never
 * written. Its own store is memory or a scratch file, and is made when something is first written.
 */
#ifndef SPW_ARRAY_ARRAY_STATE_H
#define SPW_ARRAY_ARRAY_STATE_H

#include "array/chunks/chunk_cache.h"
#include "array/placement.h"
#include "device/device.h"

typedef struct write_ring write_ring;

/* What the arrays of one device share on the host. */
typedef struct host_tier {
    uint64_t budget, used;
    uint64_t pin_limit, pinned;
    workers *workers;
    chunk_cache *chunks;             /* only the lead device's tier has one */
    write_ring *ring;                /* likewise, and only while files are written behind */
    struct loaded_dataset *datasets; /* likewise: those that were loaded, the latest first */
    device *device;                  /* NULL until one is open */
    /* In a dry run only: wraps each store that an array gets. */
    spw_status (*wrap_store)(store **store, device *const *device, workers *threads);
} host_tier;

/* Tells the chunk cache how much memory the arrays leave, after the budget or its use has changed.
 */
void host_tier_share_room(host_tier *self);

typedef struct array_state {
    placement place; /* first, so that a plan's pointer to the placement leads back here */
    host_tier *tier;
    store *input, *own;
    char *memory; /* of the own store; NULL without one, and for a scratch file */
    size_t view_count;
    bool wrapped;      /* the memory is the caller's */
    bool recurs;       /* arrays of its size come and go often, so its buffer is worth keeping */
    bool was_written;  /* by a launch, a copy or a conversion */
    bool known_sorted; /* checked since the array was last written */

    bool is_handed_out, was_handed_out; /* the caller has the memory's address: now, and ever */
    bool pins_ended;                    /* nothing more will be pinned */
    bool has_one_pin; /* that covers all bytes; otherwise the pins are pieces, of whole pages */
    bool was_refused_one_pin;
    span pinned;
    device_pin **pins;
    size_t pin_count;
    double pin_seconds_a_byte; /* of the latest pin */

    /* Each further device has a replica of this state, which borrows the stores. */
    struct array_state *next_replica;
    bool is_replica;
    bool was_divided; /* among devices that read the array, since it was last written */

    /* The stream keeps the rest. */
    device_buffer **buffers; /* the pieces of the resident buffer */
    size_t buffer_count, buffer_capacity;
    char name[64]; /* of a parameter that the array was bound to, for the trace */
    uint64_t bytes_to_device, bytes_from_device;
    /* A tile has run on the array. For a region, each check for stray pointers resets it. */
    bool has_run_tiles;
    bool traffic_unknown;   /* as in spw_array_info */
    uint64_t crossed_bytes; /* in passes that the bus limits, the present one included */
    spw_place last_place;
    uint64_t last_resident_bytes;
} array_state;

static inline array_state *array_state_of(const placement *place) {
    return (array_state *)place;
}

/* Finish the state after any of these, whether or not it fails. The last takes `input` over. */
MUST_CHECK spw_status array_state_init_blank(array_state *self, host_tier *tier, uint64_t bytes);
MUST_CHECK spw_status array_state_init_wrapped(array_state *self, host_tier *tier, uint64_t bytes,
                                               void *memory);
MUST_CHECK spw_status array_state_init_input(array_state *self, host_tier *tier, store *input);
/* The resident buffer must have been released. */
void array_state_finish(array_state *self);

spw_backing array_state_backing(const array_state *self);

/* Makes the own store, if there is none: memory if the budget has room, else a scratch file. */
MUST_CHECK spw_status array_state_reserve(array_state *self);
/* Records that `range` has been given new values, on the host or on a device. */
MUST_CHECK spw_status array_state_mark_written(array_state *self, span range);

/* These copy out the host's values, packed, with all threads. */
MUST_CHECK spw_status array_state_read_region(array_state *self, strided_span bytes, char *to);
MUST_CHECK spw_status array_state_read(array_state *self, span range, char *to);
/* Copies into the own store, which must be reserved, with all threads. It marks nothing. */
MUST_CHECK spw_status array_state_write_region(array_state *self, strided_span bytes,
                                               const char *from);

/* Writes all of the host's values to an output, in order. No byte may be dirty. `proceed` is asked
 * now and then whether to go on. */
MUST_CHECK spw_status array_state_save(array_state *self, store *output,
                                       spw_status (*proceed)(void *user), void *user);

/* Opens an input that has these spans packed, with zeros for bytes past the array's end. It reads
 * whatever values the host has at the time, so the array must outlive all reading. */
MUST_CHECK spw_status array_state_open_packed(const array_state *self, strided_span bytes,
                                              store **opened);

/* A view has the whole array at one address, until it is closed. No byte may be dirty. Several
 * views for reading may be open together. */
MUST_CHECK spw_status array_state_open_view(array_state *self, spw_access mode, void **data);
void array_state_close_view(array_state *self);

/* While the memory is handed out, the caller has its address and may give that to the device's
 * driver. No command may be using the memory when it is handed out. */
void array_state_hand_out(array_state *self);
void array_state_take_back(array_state *self);

/* Frees the library's own memory behind bytes that are dead. No command may be using the array. */
void array_state_discard(array_state *self, span dead);

/* Pins all of the memory, or the next piece from the front, and returns whether it did. Bytes that
 * stay unpinned are staged. */
bool array_state_pin_more(array_state *self);
/* Whether the device can copy the start of `stretch` straight to or from the array's memory.
 * Shortens `stretch` to what one command can take. */
bool array_state_is_direct(const array_state *self, span *stretch);

#endif

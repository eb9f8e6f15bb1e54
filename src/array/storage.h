/* An array's bytes on the host's side: in its input file, in memory, or in a scratch file. */
#ifndef SPW_ARRAY_STORAGE_H
#define SPW_ARRAY_STORAGE_H

#include "array/placement.h"
#include "base/files.h"
#include "base/threads.h"
#include "device/device.h"

/* What all arrays of a context share. */
typedef struct host_tier {
    uint64_t budget, used;
    uint64_t pin_limit, pinned;
    workers *workers;
    device *device; /* NULL until one is open */
    bool dry;       /* contents are neither read nor written: see rehearsal.h */
} host_tier;

/* Seconds a byte of the host's work on one array, or 0 until a dry run has timed it. */
typedef struct host_costs {
    double input, first_write, write, read, touch;
    uint64_t touched; /* bytes of its own store that have been written */
} host_costs;

/* How an input file differs from its array. Zero if it does not. */
typedef struct encoding {
    spw_type stored, wanted;
    bool big_endian;
} encoding;

typedef struct storage {
    placement place; /* first, so that a plan's pointer to it leads back here */
    host_tier *tier;
    file input;
    uint64_t input_offset;
    encoding encoding;
    /* Its own store is one of these two, made when it is first needed. */
    char *memory;
    file scratch;
    char *scratch_view;
    size_t view_count;
    bool wrapped;
    bool recurs;       /* arrays of its size come and go often, so its buffer is worth keeping */
    bool known_sorted; /* checked since it was last written */
    bool is_hollow;    /* a dry run has only pretended to write it */
    bool is_handed_out, was_handed_out; /* to the caller: now, and ever */
    bool pins_ended;                    /* there will be no more */
    bool has_one_pin; /* of all its bytes; otherwise its pins are pieces, of whole pages */
    bool was_refused_one_pin;
    span pinned;
    device_pin **pins;
    size_t pin_count;
    double pin_seconds_a_byte; /* of the latest */
    host_costs costs;
    /* Other devices' views of the array, which borrow its memory and files. */
    struct storage *next_replica;
    bool is_replica;
    bool was_divided; /* among devices that read it, since it was last written */
    /* Kept by the stream. */
    device_buffer **buffers; /* of its resident buffer */
    size_t buffer_count, buffer_capacity;
    char name[64]; /* of a parameter that it was bound to, for the trace */
    uint64_t bytes_to_device, bytes_from_device;
    bool traffic_unknown;   /* as in spw_array_info */
    uint64_t crossed_bytes; /* in passes that the bus limits, the present one included */
    spw_place last_place;
    uint64_t last_resident_bytes;
} storage;

static inline storage *storage_of(const placement *place) {
    return (storage *)place;
}

/* After any of these, failed or not, call storage_finish. The last takes the file over. */
MUST_CHECK spw_status storage_init_blank(storage *self, host_tier *tier, uint64_t bytes);
void storage_init_wrapped(storage *self, host_tier *tier, uint64_t bytes, void *memory);
MUST_CHECK spw_status storage_init_file(storage *self, host_tier *tier, uint64_t bytes, file *input,
                                        uint64_t offset);
/* Its resident buffer must be gone already. */
void storage_finish(storage *self);

spw_backing storage_backing(const storage *self);

/* Makes its own store: memory if the budget has room, else a scratch file. */
MUST_CHECK spw_status storage_reserve(storage *self);
/* Records that `range` has been given new values somewhere. */
MUST_CHECK spw_status storage_mark_written(storage *self, span range);

/* Copies out the host's values, packed, with all threads. */
MUST_CHECK spw_status storage_read_region(storage *self, region bytes, char *to);
MUST_CHECK spw_status storage_read(storage *self, span range, char *to);
/* Both copy into a reserved store, and mark nothing. The first uses all threads; the second uses
 * one, and may be called from several. */
MUST_CHECK spw_status storage_write_region(storage *self, region bytes, const char *from);
MUST_CHECK spw_status storage_put(const storage *self, span range, const char *from);

/* The whole array at one address, until the view is closed. Nothing may be dirty. Views for
 * reading may be open together. */
MUST_CHECK spw_status storage_open_view(storage *self, spw_access mode, void **data);
void storage_close_view(storage *self);

/* While the memory is handed out, the caller has its address and may give that to the device's
 * driver. No command may be using the memory when it is handed out. */
void storage_hand_out(storage *self);
void storage_take_back(storage *self);

/* Makes these pages of its memory present, with all threads. */
MUST_CHECK spw_status storage_touch(storage *self, span part);
/* Pins all of its memory, or the next piece from the front. What stays unpinned is staged. */
bool storage_pin_more(storage *self);
/* Whether the device can copy the start of `stretch` straight to or from the array's own memory.
 * Shortens it to what one command can take. */
bool storage_is_direct(const storage *self, span *stretch);

#endif

#include "array/storage.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "array/stores/convert.h"
#include "array/stores/host_cost_model.h"
#include "base/system.h"
#include "device/timing.h"

#define COPY_SHARE (256 * KIB)
/* The start of a larger array has left the cache by the time that its end is written. */
#define MOST_CACHED_BYTES (64 * MIB)
/* Below OpenCL's smallest cap on one buffer on any card that is worth pinning for. */
#define PIN_BYTES (256 * MIB)

static void init(storage *self, host_tier *tier, uint64_t bytes) {
    *self = (storage){.place = {.bytes = bytes, .held = true}, .tier = tier};
}

spw_status storage_init_blank(storage *self, host_tier *tier, uint64_t bytes) {
    init(self, tier, bytes);
    return range_set_add(&self->place.blank, placement_all(&self->place));
}

void storage_init_wrapped(storage *self, host_tier *tier, uint64_t bytes, void *memory) {
    init(self, tier, bytes);
    self->memory = memory;
    self->wrapped = true;
}

spw_status storage_init_file(storage *self, host_tier *tier, uint64_t bytes, file *input,
                             uint64_t offset) {
    init(self, tier, bytes);
    self->input = *input;
    self->input_offset = offset;
    *input = (file){0};
    return range_set_add(&self->place.in_file, placement_all(&self->place));
}

static void unpin(storage *self) {
    host_tier *tier = self->tier;
    for (size_t i = 0; i < self->pin_count; i++)
        tier->device->hooks->unpin(tier->device, self->pins[i]);
    tier->pinned -= span_bytes(self->pinned);
    self->pin_count = 0;
    self->pinned = (span){0, 0};
}

void storage_finish(storage *self) {
    host_tier *tier = self->tier;
    if (!tier)
        return;
    if (self->is_replica) {
        self->memory = NULL;
        self->input = self->scratch = (file){0};
    }
    unpin(self);
    if (self->memory && !self->wrapped) {
        pages_free(self->memory, self->place.bytes);
        tier->used -= self->place.bytes;
    }
    file_unmap(&self->scratch, self->scratch_view);
    file_close(&self->scratch);
    file_close(&self->input);
    range_set_free(&self->place.on_device);
    range_set_free(&self->place.dirty);
    range_set_free(&self->place.in_file);
    range_set_free(&self->place.blank);
    free(self->pins);
    free(self->buffers);
    *self = (storage){0};
}

spw_backing storage_backing(const storage *self) {
    if (self->memory)
        return self->pin_count ? SPW_BACKING_PINNED : SPW_BACKING_MEMORY;
    if (file_is_open(&self->scratch))
        return SPW_BACKING_SCRATCH;
    return file_is_open(&self->input) ? SPW_BACKING_FILE : SPW_BACKING_NONE;
}

spw_status storage_reserve(storage *self) {
    if (self->memory || self->wrapped || file_is_open(&self->scratch))
        return SPW_OK;
    host_tier *tier = self->tier;
    uint64_t bytes = self->place.bytes;
    bool has_room = bytes <= subtract_or_zero(tier->budget, tier->used);
    if (has_room && pages_allocate(bytes, &self->memory) == SPW_OK) {
        tier->used += bytes;
        return SPW_OK;
    }
    return file_open_scratch(bytes, &self->scratch);
}

spw_status storage_mark_written(storage *self, span range) {
    self->known_sorted = self->was_divided = false;
    self->is_hollow = self->tier->dry;
    spw_status status = range_set_remove(&self->place.in_file, range);
    return status ? status : range_set_remove(&self->place.blank, range);
}

static spw_status get_from_input(const storage *self, span range, char *to) {
    if (self->encoding.stored)
        return convert_range(self, range, to);
    return file_read(&self->input, self->input_offset + range.begin, to, span_bytes(range));
}

static spw_status get(const storage *self, span range, char *to) {
    spw_status status = SPW_OK;
    for (span part = range; !status && part.begin < range.end; part = (span){part.end, range.end}) {
        char *into = to + (part.begin - range.begin);
        if (range_set_starts(&self->place.in_file, &part))
            status = get_from_input(self, part, into);
        else if (self->memory)
            memcpy(into, self->memory + part.begin, span_bytes(part));
        else if (file_is_open(&self->scratch))
            status = file_read(&self->scratch, part.begin, into, span_bytes(part));
        else
            memset(into, 0, span_bytes(part));
    }
    return status;
}

spw_status storage_put(const storage *self, span range, const char *from) {
    if (!self->memory)
        return file_write(&self->scratch, range.begin, from, span_bytes(range));
    if (self->place.bytes > MOST_CACHED_BYTES && span_bytes(range) >= PAGE_BYTES)
        copy_past_cache(self->memory + range.begin, from, span_bytes(range));
    else
        memcpy(self->memory + range.begin, from, span_bytes(range));
    return SPW_OK;
}

typedef struct copy_job {
    const storage *storage;
    region bytes;
    char *to;         /* when reading */
    const char *from; /* when writing */
} copy_job;

/* Its units are the bytes of the packed side. */
static spw_status copy_share(void *argument, uint64_t first, uint64_t count) {
    const copy_job *job = argument;
    uint64_t length = span_bytes(job->bytes.first);
    spw_status status = SPW_OK;
    for (uint64_t at = first; !status && length && at < first + count;) {
        span part = region_span(job->bytes, at / length);
        part.begin += at % length;
        part.end = min_u64(part.end, part.begin + (first + count - at));
        status = job->to ? get(job->storage, part, job->to + at)
                         : storage_put(job->storage, part, job->from + at);
        at += span_bytes(part);
    }
    return status;
}

static spw_status really_read(storage *self, region bytes, char *to) {
    copy_job job = {self, bytes, NULL, NULL};
    job.to = to;
    spw_status status =
        workers_run(self->tier->workers, copy_share, &job, region_bytes(bytes), COPY_SHARE);
    span hull = span_hull(bytes.first, region_span(bytes, bytes.count - 1));
    if (!status && range_set_bytes(&self->place.in_file, hull))
        status = file_check_unchanged(&self->input);
    return status;
}

spw_status storage_read_region(storage *self, region bytes, char *to) {
    return self->tier->dry ? rehearse_read(self, bytes) : really_read(self, bytes, to);
}

spw_status storage_read(storage *self, span range, char *to) {
    return storage_read_region(self, region_of(range), to);
}

spw_status storage_write_region(storage *self, region bytes, const char *from) {
    if (self->tier->dry)
        return rehearse_write(self, bytes);
    copy_job job = {self, bytes, .from = from};
    /* Writers of one file only queue for its lock. */
    uint64_t share = self->memory ? COPY_SHARE : UINT64_MAX;
    return workers_run(self->tier->workers, copy_share, &job, region_bytes(bytes), share);
}

/* Even in a dry run, whose plans may look entries up in the view. */
static spw_status take_from_input(storage *self, char *view) {
    range_set *in_file = &self->place.in_file;
    spw_status status = SPW_OK;
    for (span each = {0}; !status && range_set_next(in_file, &each);)
        status = really_read(self, region_of(each), view + each.begin);
    if (!status)
        range_set_free(in_file);
    return status;
}

spw_status storage_open_view(storage *self, spw_access mode, void **data) {
    spw_status status = storage_reserve(self);
    self->view_count++;
    if (!status && file_is_open(&self->scratch) && !self->scratch_view)
        status = file_map(&self->scratch, &self->scratch_view);
    char *view = self->scratch_view ? self->scratch_view : self->memory;
    if (!status && mode != SPW_ACCESS_OVERWRITE)
        status = take_from_input(self, view);
    if (status) {
        storage_close_view(self);
        return status;
    }
    if (mode != SPW_ACCESS_READ) {
        self->known_sorted = self->was_divided = false;
        for (storage *each = self; each; each = each->next_replica) {
            range_set_free(&each->place.on_device);
            range_set_free(&each->place.dirty);
        }
        range_set_free(&self->place.in_file);
        range_set_free(&self->place.blank);
    }
    *data = view;
    return SPW_OK;
}

void storage_close_view(storage *self) {
    if (--self->view_count)
        return;
    file_unmap(&self->scratch, self->scratch_view);
    self->scratch_view = NULL;
}

/* Atomic, so that it can never undo another writer. */
static spw_status touch_share(void *memory, uint64_t first, uint64_t count) {
    volatile atomic_char *bytes = memory;
    for (uint64_t at = first; at < first + count; at += PAGE_BYTES)
        atomic_fetch_or_explicit(&bytes[at], 0, memory_order_relaxed);
    return SPW_OK;
}

/* Only whole pages: the rest of a wrapped array's first and last may be another array's. */
static span next_piece(const storage *self) {
    uint64_t skipped = round_up((uintptr_t)self->memory, PAGE_BYTES) - (uintptr_t)self->memory;
    uint64_t end = skipped + round_down(subtract_or_zero(self->place.bytes, skipped), PAGE_BYTES);
    uint64_t begin = max_u64(skipped, self->pinned.end);
    return (span){begin, min_u64(begin + PIN_BYTES, end)};
}

spw_status storage_touch(storage *self, span part) {
    if (self->tier->dry)
        return rehearse_touch(self, part);
    return workers_run(self->tier->workers, touch_share, self->memory + part.begin,
                       span_bytes(part), 4 * MIB);
}

static bool pin(storage *self, span part) {
    host_tier *tier = self->tier;
    char *memory = self->memory + part.begin;
    if (!self->pins)
        self->pins = calloc(divide_up(self->place.bytes, PIN_BYTES), sizeof(device_pin *));
    /* The driver would fault missing pages in on one thread. The caller's may be read-only. */
    if (!self->pins || (!self->wrapped && storage_touch(self, part)))
        return false;
    double start = device_clock(tier->device);
    if (tier->device->hooks->pin(tier->device, memory, span_bytes(part),
                                 &self->pins[self->pin_count]))
        return false;
    self->pin_seconds_a_byte = (device_clock(tier->device) - start) / (double)span_bytes(part);
    self->pin_count++;
    self->pinned = span_hull(self->pinned, part);
    tier->pinned += span_bytes(part);
    return true;
}

static bool may_pin(const host_tier *tier, span part) {
    return span_bytes(part) <= subtract_or_zero(tier->pin_limit, tier->pinned);
}

/* Pieces are pinned while the bus carries the piece before. But where pins confine copies, pieces
 * would make the caller's own copies fail, and so must go whenever the caller gets the memory. One
 * pin can stay, which is cheaper for every array that the caller is likely to look at. */
static bool prefers_one_pin(const storage *self) {
    return self->tier->device->facts.pins_confine_copies && self->pin_count == 0 &&
           !self->was_refused_one_pin && (!self->wrapped || self->was_handed_out);
}

bool storage_pin_more(storage *self) {
    const device *device = self->tier->device;
    if (self->pins_ended || !self->memory || self->place.bytes < MIB || !device ||
        device->facts.info.unified_memory || device->facts.cannot_pin)
        return false;
    span all = placement_all(&self->place);
    if (prefers_one_pin(self) && may_pin(self->tier, all)) {
        self->pins_ended = self->has_one_pin = pin(self, all);
        self->was_refused_one_pin = !self->has_one_pin;
        if (self->has_one_pin)
            return true;
    }
    span piece = next_piece(self);
    if ((self->is_handed_out && device->facts.pins_confine_copies) || !may_pin(self->tier, piece))
        return false;
    self->pins_ended = span_is_empty(piece) || !pin(self, piece);
    return !self->pins_ended;
}

void storage_hand_out(storage *self) {
    self->is_handed_out = self->was_handed_out = true;
    if (self->pin_count == 0 || self->has_one_pin || !self->tier->device->facts.pins_confine_copies)
        return;
    unpin(self);
    self->pins_ended = false;
    /* Pinning has to earn its cost again, or a loop could pin and unpin at every turn. */
    self->crossed_bytes = 0;
}

void storage_take_back(storage *self) {
    self->is_handed_out = false;
}

bool storage_is_direct(const storage *self, span *stretch) {
    if (!self->memory)
        return false;
    if (self->tier->device->facts.info.type == SPW_DEVICE_CPU || self->has_one_pin)
        return true;
    span pinned = self->pinned;
    if (stretch->begin >= pinned.end)
        return false;
    if (stretch->begin < pinned.begin) {
        stretch->end = min_u64(stretch->end, pinned.begin);
        return false;
    }
    uint64_t pin_end =
        pinned.begin + round_down(stretch->begin - pinned.begin, PIN_BYTES) + PIN_BYTES;
    stretch->end = min_u64(stretch->end, min_u64(pin_end, pinned.end));
    return true;
}

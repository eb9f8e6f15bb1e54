#include "array/array_state.h"

#include <stdlib.h>
#include <string.h>

#include "array/stores/stores.h"
#include "base/system.h"

/* OpenCL pins through buffers, and every card that is worth pinning for allows one of this size. */
#define PIN_BYTES (256 * MIB)
#define SAVE_BYTES (16 * MIB)

void host_tier_share_room(host_tier *self) {
    if (self->chunks)
        chunk_cache_set_room(self->chunks, subtract_or_zero(self->budget, self->used));
}

static void init(array_state *self, host_tier *tier, uint64_t bytes) {
    *self = (array_state){.place = {.bytes = bytes, .held = true}, .tier = tier};
}

spw_status array_state_init_blank(array_state *self, host_tier *tier, uint64_t bytes) {
    init(self, tier, bytes);
    return range_set_add(&self->place.blank, placement_all(&self->place));
}

/* Takes the store over, failed or not, and puts it in `place`. */
static spw_status attach(array_state *self, store *added, store **place) {
    host_tier *tier = self->tier;
    spw_status status =
        tier->wrap_store ? tier->wrap_store(&added, &tier->device, tier->workers) : SPW_OK;
    *place = added;
    self->memory = self->own ? self->own->memory : NULL;
    return status;
}

spw_status array_state_init_wrapped(array_state *self, host_tier *tier, uint64_t bytes,
                                    void *memory) {
    init(self, tier, bytes);
    self->wrapped = true;
    store *own;
    spw_status status = memory_store_borrow(memory, bytes, &own);
    return status ? status : attach(self, own, &self->own);
}

spw_status array_state_init_input(array_state *self, host_tier *tier, store *input) {
    init(self, tier, input->bytes);
    spw_status status = attach(self, input, &self->input);
    return status ? status : range_set_add(&self->place.in_file, placement_all(&self->place));
}

static void unpin(array_state *self) {
    host_tier *tier = self->tier;
    for (size_t i = 0; i < self->pin_count; i++)
        tier->device->hooks->unpin(tier->device, self->pins[i]);
    tier->pinned -= span_bytes(self->pinned);
    self->pin_count = 0;
    self->pinned = (span){0, 0};
}

void array_state_finish(array_state *self) {
    host_tier *tier = self->tier;
    if (!tier)
        return;
    unpin(self);
    if (!self->is_replica) {
        if (self->memory && !self->wrapped)
            tier->used -= self->place.bytes;
        host_tier_share_room(tier);
        store_close(self->own);
        store_close(self->input);
    }
    range_set_free(&self->place.on_device);
    range_set_free(&self->place.dirty);
    range_set_free(&self->place.in_file);
    range_set_free(&self->place.blank);
    free(self->pins);
    free(self->buffers);
    *self = (array_state){0};
}

spw_backing array_state_backing(const array_state *self) {
    if (self->memory)
        return self->pin_count ? SPW_BACKING_PINNED : SPW_BACKING_MEMORY;
    if (self->own && !self->wrapped)
        return SPW_BACKING_SCRATCH;
    return self->input ? SPW_BACKING_FILE : SPW_BACKING_NONE;
}

spw_status array_state_reserve(array_state *self) {
    if (self->own)
        return SPW_OK;
    host_tier *tier = self->tier;
    uint64_t bytes = self->place.bytes;
    uint64_t taken = tier->used + (tier->chunks ? chunk_cache_claim(tier->chunks) : 0);
    bool has_room = bytes <= subtract_or_zero(tier->budget, taken);
    store *own;
    spw_status status = SPW_OK;
    if (!has_room || memory_store_create(bytes, &own) != SPW_OK)
        status = scratch_store_create(bytes, &own);
    if (!status)
        status = attach(self, own, &self->own);
    if (self->memory)
        tier->used += bytes;
    host_tier_share_room(tier);
    return status;
}

spw_status array_state_mark_written(array_state *self, span range) {
    self->known_sorted = self->was_divided = false;
    self->was_written = true;
    spw_status status = range_set_remove(&self->place.in_file, range);
    return status ? status : range_set_remove(&self->place.blank, range);
}

/* ---- Reading and writing */

/* The host's values as one store: each byte is from the input, from the own store, or zero. */
typedef struct merged_store {
    store base;
    const array_state *array;
} merged_store;

static spw_status read_merged(store *base, strided_span bytes, char *to) {
    const array_state *self = ((merged_store *)base)->array;
    spw_status status = SPW_OK;
    for (uint64_t i = 0; i < bytes.count; i++)
        for (span rest = strided_at(bytes, i); !status && !span_is_empty(rest);) {
            span part = rest;
            store *from = range_set_starts(&self->place.in_file, &part) ? self->input : self->own;
            if (from)
                status = store_get(from, strided_of(part), to);
            else if (!self->tier->wrap_store) /* a dry run must not commit the pages of `to` */
                memset(to, 0, span_bytes(part));
            to += span_bytes(part);
            rest.begin = part.end;
        }
    return status;
}

spw_status array_state_read_region(array_state *self, strided_span bytes, char *to) {
    workers *threads = self->tier->workers;
    span hull = span_hull(bytes.first, strided_at(bytes, bytes.count - 1));
    uint64_t in_file = range_set_bytes(&self->place.in_file, hull);
    if (in_file && in_file == span_bytes(hull))
        return store_read(self->input, threads, bytes, to);
    if (!in_file && self->own)
        return store_read(self->own, threads, bytes, to);
    /* Own stores have no units, and store_get makes threads take turns where they must. */
    static const store_hooks hooks = {.read = read_merged};
    merged_store merged = {{&hooks, self->place.bytes, in_file ? self->input->unit_bytes : 1,
                            .is_thread_safe = !in_file || self->input->is_thread_safe,
                            .turn = PTHREAD_MUTEX_INITIALIZER},
                           self};
    spw_status status = store_read(&merged.base, threads, bytes, to);
    return status || !in_file ? status : store_check_unchanged(self->input);
}

spw_status array_state_read(array_state *self, span range, char *to) {
    return array_state_read_region(self, strided_of(range), to);
}

spw_status array_state_write_region(array_state *self, strided_span bytes, const char *from) {
    return store_write(self->own, self->tier->workers, bytes, from);
}

static spw_status save_part(array_state *self, store *output, span part, char *bounce) {
    const bool is_in_memory = self->memory && !range_set_bytes(&self->place.in_file, part);
    spw_status status = is_in_memory ? SPW_OK : array_state_read(self, part, bounce);
    return status ? status
                  : store_write(output, self->tier->workers, strided_of(part),
                                is_in_memory ? self->memory + part.begin : bounce);
}

spw_status array_state_save(array_state *self, store *output, spw_status (*proceed)(void *user),
                            void *user) {
    const uint64_t bytes = self->place.bytes;
    char *bounce = malloc(min_u64(SAVE_BYTES, bytes + 1));
    spw_status status = bounce ? SPW_OK : fail_no_memory();
    chunk_cache_wake(self->tier->chunks);
    for (uint64_t at = 0; !status && at < bytes; at += SAVE_BYTES) {
        status = proceed(user);
        if (!status)
            status = save_part(self, output, (span){at, min_u64(at + SAVE_BYTES, bytes)}, bounce);
    }
    chunk_cache_rest(self->tier->chunks);
    free(bounce);
    return status;
}

typedef struct packed_store {
    merged_store merged;
    strided_span spans;
} packed_store;

static spw_status read_packed(store *base, strided_span bytes, char *to) {
    const packed_store *self = (packed_store *)base;
    const span all = placement_all(&self->merged.array->place);
    const uint64_t length = max_u64(span_bytes(self->spans.first), 1);
    spw_status status = SPW_OK;
    for (uint64_t i = 0; i < bytes.count; i++)
        for (span rest = strided_at(bytes, i); !status && !span_is_empty(rest);) {
            span part = strided_at(self->spans, rest.begin / length);
            part.begin += rest.begin % length;
            part.end = min_u64(part.end, part.begin + span_bytes(rest));
            const span within = span_overlap(part, all);
            status = read_merged(base, strided_of(within), to);
            memset(to + span_bytes(within), 0, span_bytes(part) - span_bytes(within));
            to += span_bytes(part);
            rest.begin += span_bytes(part);
        }
    return status;
}

static spw_status check_input(store *base) {
    const array_state *array = ((merged_store *)base)->array;
    return array->place.in_file.count ? store_check_unchanged(array->input) : SPW_OK;
}

spw_status array_state_open_packed(const array_state *self, strided_span bytes, store **opened) {
    static const store_hooks hooks = {.read = read_packed, .check_unchanged = check_input};
    packed_store *packed = store_allocate(
        sizeof *packed, (store){&hooks, strided_bytes(bytes), 1, .is_thread_safe = true});
    if (!packed)
        return fail_no_memory();
    packed->merged.array = self;
    packed->spans = bytes;
    *opened = &packed->merged.base;
    return SPW_OK;
}

/* ---- Views */

/* A view has the true values even in a dry run, since plans look entries up there. */
spw_status array_state_open_view(array_state *self, spw_access mode, void **data) {
    char *view = NULL;
    range_set *in_file = &self->place.in_file;
    spw_status status = array_state_reserve(self);
    self->view_count++;
    if (!status)
        status = store_real(self->own)->hooks->map(store_real(self->own), &view);
    for (span each = {0};
         !status && mode != SPW_ACCESS_OVERWRITE && range_set_next(in_file, &each);)
        status = store_read(store_real(self->input), self->tier->workers, strided_of(each),
                            view + each.begin);
    if (status) {
        array_state_close_view(self);
        return status;
    }
    if (mode != SPW_ACCESS_READ) {
        self->known_sorted = self->was_divided = false;
        for (array_state *each = self; each; each = each->next_replica) {
            range_set_free(&each->place.on_device);
            range_set_free(&each->place.dirty);
        }
        range_set_free(&self->place.blank);
    }
    range_set_free(in_file);
    *data = view;
    return SPW_OK;
}

void array_state_close_view(array_state *self) {
    store *own = self->own ? store_real(self->own) : NULL;
    if (--self->view_count == 0 && own && own->hooks->unmap)
        own->hooks->unmap(own);
}

/* ---- Pins */

/* A piece has only whole pages, since a wrapped array may share its first and last page with
 * another array. */
static span next_piece(const array_state *self) {
    uint64_t skipped = round_up((uintptr_t)self->memory, PAGE_BYTES) - (uintptr_t)self->memory;
    uint64_t end = skipped + round_down(subtract_or_zero(self->place.bytes, skipped), PAGE_BYTES);
    uint64_t begin = max_u64(skipped, self->pinned.end);
    return (span){begin, min_u64(begin + PIN_BYTES, end)};
}

static bool pin(array_state *self, span part) {
    host_tier *tier = self->tier;
    char *memory = self->memory + part.begin;
    if (!self->pins)
        self->pins = calloc(divide_up(self->place.bytes, PIN_BYTES), sizeof(device_pin *));
    /* The driver would fault missing pages in on one thread. The caller's memory is not touched,
     * because it may be read-only. */
    if (!self->pins || (!self->wrapped && self->own->hooks->touch(self->own, tier->workers, part)))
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

/* Pinning in pieces overlaps with transfers. But some drivers refuse a copy that leaves its pin, so
 * pieces would make the caller's own copies fail, and must be unpinned whenever the caller gets the
 * memory. A single pin can stay, which is cheaper for an array that the caller is likely to view.
 */
static bool prefers_one_pin(const array_state *self) {
    return self->tier->device->facts.pins_confine_copies && self->pin_count == 0 &&
           !self->was_refused_one_pin && (!self->wrapped || self->was_handed_out);
}

bool array_state_pin_more(array_state *self) {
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

/* A pin would keep the old pages alive. */
void array_state_discard(array_state *self, span dead) {
    if (!self->memory || self->wrapped)
        return;
    unpin(self);
    self->has_one_pin = false;
    self->pins_ended = true;
    pages_discard(self->memory + dead.begin, span_bytes(dead));
}

void array_state_hand_out(array_state *self) {
    self->is_handed_out = self->was_handed_out = true;
    if (self->pin_count == 0 || self->has_one_pin || !self->tier->device->facts.pins_confine_copies)
        return;
    unpin(self);
    self->pins_ended = false;
    /* Pinning has to earn its cost again, or a loop could pin and unpin at every turn. */
    self->crossed_bytes = 0;
}

void array_state_take_back(array_state *self) {
    self->is_handed_out = false;
}

bool array_state_is_direct(const array_state *self, span *stretch) {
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

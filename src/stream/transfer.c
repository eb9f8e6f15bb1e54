#include "stream/transfer.h"

#include <math.h>

#include "base/system.h"
#include "device/timing.h"

/* Drivers stage so small an upload as fast as we could. A download is quicker through a slot. */
#define SMALL_BYTES (64 * KIB)
/* Bytes a second, until there are measurements. */
#define STAGING_RATE_A_CORE 4e9
#define MOST_STAGING_RATE 50e9
#define PINNING_RATE 30e9
/* Pinning and later unpinning take this many times as long as pinning alone. */
#define WITH_UNPINNING 1.6

enum {
    /* The first slots are slow: threads start, and pages are new. */
    LEAST_STAGING_SAMPLES = 2 * HOST_STAGING_BUFFERS
};

static spw_status submit(const transfers *self, const command *command) {
    device *device = self->pool->device;
    return device->hooks->submit(device, command);
}

static spw_status ensure_fence(const transfers *self, device_fence **fence) {
    device *device = self->pool->device;
    return *fence ? SPW_OK : device->hooks->fence_create(device, fence);
}

static void destroy_fence(device *device, device_fence *fence) {
    if (fence)
        device->hooks->fence_destroy(device, fence);
}

static void finish_route(const transfers *self, route *route) {
    device *device = self->pool->device;
    for (size_t i = 0; i < MOST_DEVICE_STAGING_BUFFERS; i++) {
        destroy_fence(device, route->boxes[i].filled);
        destroy_fence(device, route->boxes[i].emptied);
    }
    for (slot *slot = route->slots; slot < route->slots + HOST_STAGING_BUFFERS; slot++) {
        destroy_fence(device, slot->done);
        if (slot->pin)
            device->hooks->unpin(device, slot->pin);
        if (slot->memory)
            pages_free(slot->memory, self->pool->limits.transfer);
    }
}

void transfers_finish(transfers *self) {
    finish_route(self, &self->up);
    finish_route(self, &self->down);
}

static spw_status open_route(transfers *self, route *route, size_t count) {
    spw_status status = SPW_OK;
    while (!status && route->box_count < count) {
        box *box = &route->boxes[route->box_count];
        status = ensure_fence(self, &box->filled);
        if (!status)
            status = ensure_fence(self, &box->emptied);
        if (!status)
            status = pool_take(self->pool, self->box_bytes, false, &box->buffer);
        route->box_count += !status;
    }
    return status;
}

spw_status transfers_open_staging(transfers *self, staging_plan boxes) {
    self->box_bytes = boxes.bytes;
    spw_status status = open_route(self, &self->up, boxes.up);
    return status ? status : open_route(self, &self->down, boxes.down);
}

static void close_route(transfers *self, route *route) {
    while (route->box_count)
        pool_put_aside(self->pool,
                       (pooled){route->boxes[--route->box_count].buffer, self->box_bytes});
    route->next_box = 0;
}

void transfers_close_staging(transfers *self) {
    close_route(self, &self->down);
    close_route(self, &self->up);
}

static spw_status make_slot(const transfers *self, slot *slot) {
    device *device = self->pool->device;
    uint64_t bytes = self->pool->limits.transfer;
    spw_status status = ensure_fence(self, &slot->done);
    if (!status)
        status = pages_allocate(bytes, &slot->memory);
    /* A slot that cannot be pinned is slower, and still right. */
    if (!status && !device->facts.info.unified_memory &&
        device->hooks->pin(device, slot->memory, bytes, &slot->pin))
        slot->pin = NULL;
    return status;
}

/* Waits for the slot's command, and hands on what that brought. */
static spw_status empty_slot(const transfers *self, slot *slot) {
    device *device = self->pool->device;
    parcel parcel = slot->parcel;
    slot->parcel.storage = NULL;
    spw_status status = device->hooks->wait(device, slot->done);
    return status || !parcel.storage
               ? status
               : storage_write_region(parcel.storage, parcel.bytes, slot->memory);
}

static spw_status take_slot(const transfers *self, route *route, slot **taken) {
    *taken = &route->slots[route->next_slot];
    route->next_slot = (route->next_slot + 1) % HOST_STAGING_BUFFERS;
    return (*taken)->memory ? empty_slot(self, *taken) : make_slot(self, *taken);
}

spw_status transfers_borrow_staging(transfers *self, char **memory) {
    slot *slot;
    spw_status status = take_slot(self, &self->up, &slot);
    *memory = slot->memory;
    return status;
}

static box *take_box(route *route) {
    box *taken = &route->boxes[route->next_box];
    route->next_box = (route->next_box + 1) % route->box_count;
    return taken;
}

static double staging_rate(const transfers *self) {
    return self->staging_samples >= LEAST_STAGING_SAMPLES
               ? self->best_staging_rate
               : fmin(STAGING_RATE_A_CORE * system_cores(), MOST_STAGING_RATE);
}

/* Pinning is paid once and staging at every crossing. An array is pinned once staging will have
 * cost more by the end of this pass, which takes at most about twice as long as the best choice. */
static bool is_worth_pinning(const transfers *self, const storage *storage) {
    double crossings = (double)storage->crossed_bytes / (double)storage->place.bytes;
    double pinning = storage->pin_count ? storage->pin_seconds_a_byte : 1 / PINNING_RATE;
    /* Nobody waits to have the library's own memory back. */
    if (storage->wrapped)
        pinning *= WITH_UNPINNING;
    return crossings >= 2 && pinning < crossings / staging_rate(self);
}

/* Pieces are pinned just ahead of the transfers, which keep the bus busy meanwhile. Another thread
 * would gain nothing: drivers hold up all commands while they pin. */
static void pin_if_faster(const transfers *self, storage *storage, uint64_t end) {
    while (storage->pinned.end < end && is_worth_pinning(self, storage) &&
           storage_pin_more(storage))
        continue;
}

/* Shortens `part` to what one transfer carries, and tells whether that needs no slot. */
static bool is_direct(const transfers *self, const route *route, storage *storage, span *part) {
    uint64_t most = route->box_count ? self->box_bytes : self->pool->limits.transfer;
    part->end = min_u64(part->end, part->begin + most);
    if (route == &self->up && range_set_starts(&storage->place.in_file, part))
        return false;
    pin_if_faster(self, storage, part->end);
    return storage_is_direct(storage, part) ||
           (route == &self->up && storage->memory && span_bytes(*part) <= SMALL_BYTES);
}

static spw_status stage(transfers *self, parcel parcel, command *upload) {
    slot *slot;
    spw_status status = take_slot(self, &self->up, &slot);
    double start = device_clock(self->pool->device);
    if (!status)
        status = storage_read_region(parcel.storage, parcel.bytes, slot->memory);
    double seconds = device_clock(self->pool->device) - start;
    if (upload->bytes >= MIB && seconds > 0) {
        self->best_staging_rate = fmax(self->best_staging_rate, (double)upload->bytes / seconds);
        self->staging_samples++;
    }
    upload->host = slot->memory;
    upload->done = slot->done;
    return status;
}

/* A command signals one fence, so the slot's, if there is one, also tells that the box is filled.
 */
static spw_status upload_by_box(transfers *self, command upload, strided_span bytes,
                                uint64_t pitch) {
    box *box = take_box(&self->up);
    command copy = {COMMAND_COPY,
                    QUEUE_COMPUTE,
                    .after = upload.done ? upload.done : box->filled,
                    .done = box->emptied,
                    .from = {box->buffer, 0},
                    .to = upload.to,
                    .bytes = span_bytes(bytes.first),
                    .rows = bytes.count,
                    .from_pitch = span_bytes(bytes.first),
                    .to_pitch = pitch,
                    .name = upload.name};
    upload.queue = QUEUE_UPLOAD;
    upload.after = box->emptied;
    upload.done = copy.after;
    upload.to = copy.from;
    spw_status status = submit(self, &upload);
    return status ? status : submit(self, &copy);
}

static spw_status send_up(transfers *self, parcel parcel, bool direct, device_address to,
                          uint64_t pitch) {
    storage *storage = parcel.storage;
    command upload = {COMMAND_UPLOAD, QUEUE_COMPUTE, .to = to, .bytes = strided_bytes(parcel.bytes),
                      .name = storage->name};
    storage->bytes_to_device += upload.bytes;
    self->pool->report->bytes_to_device += upload.bytes;
    if (direct)
        upload.host = storage->memory + parcel.bytes.first.begin;
    spw_status status = direct ? SPW_OK : stage(self, parcel, &upload);
    if (status)
        return status;
    return self->up.box_count ? upload_by_box(self, upload, parcel.bytes, pitch)
                              : submit(self, &upload);
}

spw_status transfers_upload(transfers *self, storage *storage, span bytes, device_address to) {
    spw_status status = SPW_OK;
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        bool direct = is_direct(self, &self->up, storage, &part);
        status = send_up(self, (parcel){storage, strided_of(part)}, direct, to, 0);
        to.offset += span_bytes(part);
    }
    return status;
}

/* As many of the spans from `first` on as a box takes; just one if that cannot be packed. */
static strided_span next_pack(const transfers *self, const route *route, strided_span bytes,
                              uint64_t first) {
    uint64_t most = route->box_count ? self->box_bytes / max_u64(span_bytes(bytes.first), 1) : 1;
    return (strided_span){strided_at(bytes, first), min_u64(max_u64(most, 1), bytes.count - first),
                          bytes.stride};
}

spw_status transfers_upload_packed(transfers *self, storage *storage, strided_span bytes,
                                   device_address to, uint64_t pitch) {
    spw_status status = SPW_OK;
    for (uint64_t done = 0; !status && done < bytes.count;) {
        strided_span pack = next_pack(self, &self->up, bytes, done);
        status = pack.count == 1 ? transfers_upload(self, storage, pack.first, to)
                                 : send_up(self, (parcel){storage, pack}, false, to, pitch);
        to.offset += pack.count * pitch;
        done += pack.count;
    }
    return status;
}

/* Returns, in the command, the fence that stands for it. */
static spw_status send_to_slot(transfers *self, parcel parcel, command *download) {
    slot *slot;
    spw_status status = take_slot(self, &self->down, &slot);
    if (status)
        return status;
    download->host = slot->memory;
    download->done = slot->done;
    status = submit(self, download);
    if (!status)
        slot->parcel = parcel;
    return status;
}

static command download_from_box(const box *box, parcel parcel) {
    return (command){COMMAND_DOWNLOAD,
                     QUEUE_DOWNLOAD,
                     .after = box->filled,
                     .done = box->emptied,
                     .from = {box->buffer, 0},
                     .bytes = strided_bytes(parcel.bytes),
                     .name = parcel.storage->name};
}

/* A staged parcel waits in its box until that is needed again. Fetching it at once would hold this
 * thread until the round's kernels end, when it should be sending the next round's data. Gives the
 * fence after which the box is free. */
static spw_status clear_box(transfers *self, box *box, device_fence **emptied) {
    parcel parcel = box->parcel;
    *emptied = box->emptied;
    if (!parcel.storage)
        return SPW_OK;
    box->parcel.storage = NULL;
    command download = download_from_box(box, parcel);
    spw_status status = send_to_slot(self, parcel, &download);
    *emptied = download.done;
    return status;
}

static spw_status download_by_box(transfers *self, parcel parcel, bool direct, device_address from,
                                  uint64_t pitch) {
    box *box = take_box(&self->down);
    uint64_t length = span_bytes(parcel.bytes.first);
    command copy = {COMMAND_COPY,
                    QUEUE_COMPUTE,
                    .done = box->filled,
                    .from = from,
                    .to = {box->buffer, 0},
                    .bytes = length,
                    .rows = parcel.bytes.count,
                    .from_pitch = pitch,
                    .to_pitch = length,
                    .name = parcel.storage->name};
    spw_status status = clear_box(self, box, &copy.after);
    if (!status)
        status = submit(self, &copy);
    if (status || !direct) {
        box->parcel = parcel;
        return status;
    }
    command download = download_from_box(box, parcel);
    download.host = parcel.storage->memory + parcel.bytes.first.begin;
    return submit(self, &download);
}

static spw_status send_down(transfers *self, parcel parcel, bool direct, device_address from,
                            uint64_t pitch) {
    storage *storage = parcel.storage;
    command download = {COMMAND_DOWNLOAD, QUEUE_COMPUTE, .from = from,
                        .bytes = strided_bytes(parcel.bytes), .name = storage->name};
    storage->bytes_from_device += download.bytes;
    self->pool->report->bytes_from_device += download.bytes;
    if (self->down.box_count)
        return download_by_box(self, parcel, direct, from, pitch);
    if (!direct)
        return send_to_slot(self, parcel, &download);
    download.host = storage->memory + parcel.bytes.first.begin;
    return submit(self, &download);
}

spw_status transfers_download(transfers *self, storage *storage, span bytes, device_address from) {
    spw_status status = span_is_empty(bytes) ? SPW_OK : storage_reserve(storage);
    for (span part = bytes; !status && part.begin < bytes.end; part = (span){part.end, bytes.end}) {
        bool direct = is_direct(self, &self->down, storage, &part);
        status = send_down(self, (parcel){storage, strided_of(part)}, direct, from, 0);
        from.offset += span_bytes(part);
    }
    return status;
}

spw_status transfers_download_packed(transfers *self, storage *storage, strided_span bytes,
                                     device_address from, uint64_t pitch) {
    spw_status status = storage_reserve(storage);
    for (uint64_t done = 0; !status && done < bytes.count;) {
        strided_span pack = next_pack(self, &self->down, bytes, done);
        status = pack.count == 1 ? transfers_download(self, storage, pack.first, from)
                                 : send_down(self, (parcel){storage, pack}, false, from, pitch);
        from.offset += pack.count * pitch;
        done += pack.count;
    }
    return status;
}

static spw_status deliver_parcels(transfers *self) {
    route *down = &self->down;
    spw_status status = SPW_OK;
    device_fence *unused;
    for (size_t i = 0; !status && i < down->box_count; i++)
        status = clear_box(self, take_box(down), &unused);
    for (size_t i = 0; !status && i < HOST_STAGING_BUFFERS; i++) {
        slot *slot = &down->slots[(down->next_slot + i) % HOST_STAGING_BUFFERS];
        if (slot->parcel.storage)
            status = empty_slot(self, slot);
    }
    return status;
}

spw_status transfers_drain(transfers *self, spw_status status) {
    failure first = {0};
    failure_keep(&first, status ? status : deliver_parcels(self));
    for (size_t i = 0; i < self->down.box_count; i++)
        self->down.boxes[i].parcel.storage = NULL;
    for (size_t i = 0; i < HOST_STAGING_BUFFERS; i++)
        self->down.slots[i].parcel.storage = NULL;
    device *device = self->pool->device;
    status = device->hooks->wait(device, NULL);
    if (!status || first.status == SPW_ERROR_DEVICE)
        status = failure_repeat(&first);
    failure_clear(&first);
    return status;
}

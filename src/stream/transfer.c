#include "stream/transfer.h"

#include <math.h>

#include "base/system.h"

/* Drivers stage an upload this small as fast as we could. We stage downloads faster. */
#define SMALL_BYTES (64 * KIB)
/* These rates, in bytes a second, hold until there are measurements. */
#define STAGING_RATE_A_CORE 4e9
#define MOST_STAGING_RATE 50e9
#define PINNING_RATE 30e9
/* Pinning and later unpinning take this many times as long as pinning alone. */
#define WITH_UNPINNING 1.6

enum {
    /* The first copies into staging buffers are slow, because threads start and pages are new. */
    LEAST_STAGING_SAMPLES = 2 * HOST_STAGING_BUFFERS,
    /* A shift that takes no more commands than this never costs any traffic. */
    MOST_DIRECT_SHIFTS = 128
};

/* ---- Staging buffers */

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
        destroy_fence(device, route->on_device[i].filled);
        destroy_fence(device, route->on_device[i].emptied);
    }
    for (host_staging *each = route->on_host; each < route->on_host + HOST_STAGING_BUFFERS;
         each++) {
        destroy_fence(device, each->done);
        if (each->pin)
            device->hooks->unpin(device, each->pin);
        if (each->memory)
            pages_free(each->memory, self->pool->limits.transfer);
    }
}

void transfers_finish(transfers *self) {
    finish_route(self, &self->up);
    finish_route(self, &self->down);
}

static spw_status open_route(transfers *self, route *route, size_t count) {
    spw_status status = SPW_OK;
    while (!status && route->device_count < count) {
        device_staging *added = &route->on_device[route->device_count];
        status = ensure_fence(self, &added->filled);
        if (!status)
            status = ensure_fence(self, &added->emptied);
        if (!status)
            status = pool_take(self->pool, self->device_staging_bytes, false, &added->buffer);
        route->device_count += !status;
    }
    return status;
}

spw_status transfers_open_staging(transfers *self, staging_plan staging) {
    self->device_staging_bytes = staging.bytes;
    spw_status status = open_route(self, &self->up, staging.up);
    return status ? status : open_route(self, &self->down, staging.down);
}

static void close_route(transfers *self, route *route) {
    while (route->device_count)
        pool_put_aside(self->pool, (pooled){route->on_device[--route->device_count].buffer,
                                            .bytes = self->device_staging_bytes});
    route->next_on_device = 0;
}

void transfers_close_staging(transfers *self) {
    close_route(self, &self->down);
    close_route(self, &self->up);
}

static device_staging *take_device_staging(route *route) {
    device_staging *taken = &route->on_device[route->next_on_device];
    route->next_on_device = (route->next_on_device + 1) % route->device_count;
    return taken;
}

/* Waits for the buffer's latest command, and gives a pending download to its array. */
static spw_status empty_host_staging(const transfers *self, host_staging *staging) {
    device *device = self->pool->device;
    array_copy pending = staging->pending;
    staging->pending.state = NULL;
    spw_status status = device->hooks->wait(device, staging->done);
    if (status || !pending.state)
        return status;
    return array_state_write_region(pending.state, pending.bytes, staging->memory);
}

/* Host staging buffers are made when they are first needed. */
static spw_status take_host_staging(const transfers *self, route *route, host_staging **result) {
    host_staging *taken = *result = &route->on_host[route->next_on_host];
    route->next_on_host = (route->next_on_host + 1) % HOST_STAGING_BUFFERS;
    if (taken->memory)
        return empty_host_staging(self, taken);
    device *device = self->pool->device;
    uint64_t bytes = self->pool->limits.transfer;
    spw_status status = ensure_fence(self, &taken->done);
    if (!status)
        status = pages_allocate(bytes, &taken->memory);
    /* A buffer that cannot be pinned is slower, and still right. */
    if (!status && !device->facts.info.unified_memory &&
        device->hooks->pin(device, taken->memory, bytes, &taken->pin))
        taken->pin = NULL;
    return status;
}

spw_status transfers_borrow_staging(transfers *self, char **memory) {
    host_staging *staging;
    spw_status status = take_host_staging(self, &self->up, &staging);
    *memory = staging->memory;
    return status;
}

/* ---- Pinning or staging */

/* Pinning is paid once, and staging at every crossing. This is the ski-rental problem, and its
 * rule applies: an array is pinned once staging will have cost more than pinning by the end of this
 * pass. That takes at most about twice as long as the best choice in hindsight. */
static bool is_worth_pinning(const transfers *self, const route *route, const array_state *state) {
    /* A staged download is queued a round late. Behind another array's direct downloads it would
     * wait for the next round's kernels, and so would this thread. */
    if (route == &self->down && self->downloads_directly && !state->wrapped)
        return true;
    double crossings = (double)state->crossed_bytes / (double)state->place.bytes;
    if (crossings < 2)
        return false;
    double pinning = state->pin_count ? state->pin_seconds_a_byte : 1 / PINNING_RATE;
    /* The caller waits to have its own memory unpinned, but nobody waits for the library's. */
    if (state->wrapped)
        pinning *= WITH_UNPINNING;
    double staging_rate = self->staging_samples >= LEAST_STAGING_SAMPLES
                              ? self->best_staging_rate
                              : fmin(STAGING_RATE_A_CORE * system_cores(), MOST_STAGING_RATE);
    return pinning < crossings / staging_rate;
}

/* Shortens `part` to what one transfer carries, and tells whether the device can copy that straight
 * from or to the array's own memory. */
static bool is_direct(const transfers *self, const route *route, array_state *state, span *part) {
    uint64_t most = route->device_count ? self->device_staging_bytes : self->pool->limits.transfer;
    part->end = min_u64(part->end, part->begin + most);
    if (route == &self->up && range_set_starts(&state->place.in_file, part))
        return false;
    /* Pieces are pinned just ahead of the transfers, which keep the bus busy meanwhile. Another
     * thread would gain nothing, because drivers hold up all commands while they pin. */
    while (state->pinned.end < part->end && is_worth_pinning(self, route, state) &&
           array_state_pin_more(state))
        continue;
    return array_state_is_direct(state, part) ||
           (route == &self->up && state->memory && span_bytes(*part) <= SMALL_BYTES);
}

/* ---- One transfer */

/* The copy on the device between the spans' places and a staging buffer that holds them packed. */
static command staging_copy(const device_staging *staging, const array_copy *copy, bool is_upload) {
    device_address packed = {staging->buffer, 0};
    uint64_t length = span_bytes(copy->bytes.first);
    return (command){COMMAND_COPY,
                     QUEUE_COMPUTE,
                     .done = is_upload ? staging->emptied : staging->filled,
                     .from = is_upload ? packed : copy->address,
                     .to = is_upload ? copy->address : packed,
                     .bytes = length,
                     .rows = copy->bytes.count,
                     .from_pitch = is_upload ? length : copy->pitch,
                     .to_pitch = is_upload ? copy->pitch : length,
                     .name = copy->state->name};
}

/* Reads the bytes into a host staging buffer, from which the upload will take them. */
static spw_status stage(transfers *self, const array_copy *copy, command *upload) {
    host_staging *staging;
    spw_status status = take_host_staging(self, &self->up, &staging);
    double start = device_clock(self->pool->device);
    if (!status)
        status = array_state_read_region(copy->state, copy->bytes, staging->memory);
    double seconds = device_clock(self->pool->device) - start;
    if (upload->bytes >= MIB && seconds > 0) {
        self->best_staging_rate = fmax(self->best_staging_rate, (double)upload->bytes / seconds);
        self->staging_samples++;
    }
    upload->host = staging->memory;
    upload->done = staging->done;
    return status;
}

static spw_status send_up(transfers *self, const array_copy *copy, bool direct) {
    array_state *state = copy->state;
    command upload = {COMMAND_UPLOAD, QUEUE_COMPUTE, .to = copy->address,
                      .bytes = strided_bytes(copy->bytes), .name = state->name};
    state->bytes_to_device += upload.bytes;
    self->pool->report->bytes_to_device += upload.bytes;
    if (direct)
        upload.host = state->memory + copy->bytes.first.begin;
    spw_status status = direct ? SPW_OK : stage(self, copy, &upload);
    if (status || !self->up.device_count)
        return status ? status : pool_submit(self->pool, &upload);
    const device_staging *staging = take_device_staging(&self->up);
    command unpack = staging_copy(staging, copy, true);
    upload.queue = QUEUE_UPLOAD;
    upload.after = staging->emptied;
    upload.to = unpack.from;
    /* A command signals one fence. If that is the host staging buffer's, it also has to tell that
     * the device staging buffer is filled. */
    unpack.after = upload.done = upload.done ? upload.done : staging->filled;
    status = pool_submit(self->pool, &upload);
    return status ? status : pool_submit(self->pool, &unpack);
}

/* Queues the download over the bus, from a device staging buffer if there is one. `done` gets the
 * fence that stands for the download. */
static spw_status download(transfers *self, const array_copy *copy, const device_staging *from,
                           bool direct, device_fence **done) {
    command download = {COMMAND_DOWNLOAD, QUEUE_COMPUTE, .from = copy->address,
                        .bytes = strided_bytes(copy->bytes), .name = copy->state->name};
    if (from) {
        download.queue = QUEUE_DOWNLOAD;
        download.after = from->filled;
        download.done = from->emptied;
        download.from = (device_address){from->buffer, 0};
    }
    if (direct) {
        download.host = copy->state->memory + copy->bytes.first.begin;
        return pool_submit(self->pool, &download);
    }
    host_staging *staging;
    spw_status status = take_host_staging(self, &self->down, &staging);
    download.host = staging->memory;
    download.done = *done = staging->done;
    if (!status)
        status = pool_submit(self->pool, &download);
    if (!status)
        staging->pending = *copy;
    return status;
}

/* Sends a pending download on to the host. `emptied` gets the fence that frees the buffer. */
static spw_status empty_device_staging(transfers *self, device_staging *staging,
                                       device_fence **emptied) {
    array_copy pending = staging->pending;
    staging->pending.state = NULL;
    *emptied = staging->emptied;
    return pending.state ? download(self, &pending, staging, false, emptied) : SPW_OK;
}

static spw_status send_down(transfers *self, const array_copy *copy, bool direct) {
    device_fence *unused;
    copy->state->bytes_from_device += strided_bytes(copy->bytes);
    self->pool->report->bytes_from_device += strided_bytes(copy->bytes);
    if (!self->down.device_count)
        return download(self, copy, NULL, direct, &unused);
    device_staging *staging = take_device_staging(&self->down);
    command pack = staging_copy(staging, copy, false);
    spw_status status = empty_device_staging(self, staging, &pack.after);
    if (!status)
        status = pool_submit(self->pool, &pack);
    if (!status && direct)
        return download(self, copy, staging, true, &unused);
    /* The bytes wait here until the buffer is needed again. Staging them at once would hold this
     * thread until the round's kernels end, when it should be sending the next round's data. */
    staging->pending = *copy;
    return status;
}

static spw_status send_one(transfers *self, const route *route, const array_copy *copy,
                           bool direct) {
    if (route == &self->up)
        return send_up(self, copy, direct);
    return send_down(self, copy, direct);
}

/* ---- Whole copies */

/* Packs as many spans into each transfer as a device staging buffer takes. A span that goes alone
 * is split into as many transfers as it needs. */
static spw_status send(transfers *self, const route *route, array_copy copy) {
    strided_span all = copy.bytes;
    uint64_t length = span_bytes(all.first);
    if (length == 0)
        return SPW_OK;
    uint64_t most = route->device_count ? self->device_staging_bytes / length : 1;
    spw_status status = route == &self->down ? array_state_reserve(copy.state) : SPW_OK;
    for (uint64_t done = 0; !status && done < all.count; done += copy.bytes.count) {
        span bytes = strided_at(all, done);
        copy.bytes = (strided_span){bytes, min_u64(max_u64(most, 1), all.count - done), all.stride};
        if (copy.bytes.count > 1)
            status = send_one(self, route, &copy, false);
        array_copy part = {copy.state, strided_of(bytes), .address = copy.address};
        while (!status && copy.bytes.count == 1 && !span_is_empty(part.bytes.first)) {
            bool direct = is_direct(self, route, copy.state, &part.bytes.first);
            status = send_one(self, route, &part, direct);
            part.address.offset += span_bytes(part.bytes.first);
            part.bytes.first = (span){part.bytes.first.end, bytes.end};
        }
        copy.address.offset += copy.bytes.count * copy.pitch;
    }
    return status;
}

spw_status transfers_upload(transfers *self, array_copy copy) {
    return send(self, &self->up, copy);
}

spw_status transfers_download(transfers *self, array_copy copy) {
    return send(self, &self->down, copy);
}

/* ---- Shifts */

/* The window may fill the budget, so the bytes go by way of the host. */
static spw_status shift_through_host(transfers *self, array_copy copy, uint64_t distance) {
    const uint64_t bytes = span_bytes(copy.bytes.first), most = self->pool->limits.transfer;
    host_staging *staging;
    spw_status status = take_host_staging(self, &self->up, &staging);
    for (uint64_t at = 0; !status && at < bytes; at += most) {
        const device_address to = {copy.address.buffer, copy.address.offset + at};
        command move = {COMMAND_DOWNLOAD,
                        QUEUE_COMPUTE,
                        .from = {to.buffer, to.offset + distance},
                        .to = to,
                        .host = staging->memory,
                        .bytes = min_u64(most, bytes - at),
                        .name = copy.state->name};
        status = pool_submit(self->pool, &move);
        move.kind = COMMAND_UPLOAD;
        move.done = staging->done;
        status = status ? status : pool_submit(self->pool, &move);
    }
    copy.state->bytes_from_device += bytes;
    copy.state->bytes_to_device += bytes;
    self->pool->report->bytes_from_device += bytes;
    self->pool->report->bytes_to_device += bytes;
    return status;
}

/* A copy command must not overlap itself, so a short move of many bytes takes several commands. */
spw_status transfers_shift(transfers *self, array_copy copy, uint64_t distance) {
    uint64_t bytes = span_bytes(copy.bytes.first);
    command move = {COMMAND_COPY,
                    .from = copy.address,
                    .to = copy.address,
                    .rows = copy.bytes.count,
                    .from_pitch = copy.pitch,
                    .to_pitch = copy.pitch,
                    .name = copy.state->name};
    const rates *rates = &self->pool->limits.rates;
    if (copy.bytes.count == 1 && bytes / distance > MOST_DIRECT_SHIFTS &&
        2 * (double)distance / rates->bus < rates->command)
        return shift_through_host(self, copy, distance);
    spw_status status = SPW_OK;
    for (uint64_t at = 0; !status && at < bytes; at += distance) {
        move.to.offset = copy.address.offset + at;
        move.from.offset = move.to.offset + distance;
        move.bytes = min_u64(distance, bytes - at);
        status = pool_submit(self->pool, &move);
    }
    return status;
}

/* ---- Draining */

spw_status transfers_drain(transfers *self, spw_status status) {
    route *down = &self->down;
    device_fence *unused;
    for (size_t i = 0; i < down->device_count; i++) {
        device_staging *staging = take_device_staging(down);
        if (!status)
            status = empty_device_staging(self, staging, &unused);
        staging->pending.state = NULL;
    }
    for (size_t i = 0; i < HOST_STAGING_BUFFERS; i++) {
        host_staging *staging = &down->on_host[(down->next_on_host + i) % HOST_STAGING_BUFFERS];
        if (!status && staging->pending.state)
            status = empty_host_staging(self, staging);
        staging->pending.state = NULL;
    }
    failure first = {0};
    failure_keep(&first, status);
    device *device = self->pool->device;
    status = device->hooks->wait(device, NULL);
    if (!status || first.status == SPW_ERROR_DEVICE)
        status = failure_repeat(&first);
    failure_clear(&first);
    return status;
}

/* The addresses that the driver knows: allocations, registrations, and queries about pointers. */
#include <string.h>
#include <unistd.h>

#include "driver.h"

enum {
    REGISTER_READ_ONLY = 8,
    REGISTER_FLAGS = 15,
    ALIGNMENT = 256,
    PITCH_ALIGNMENT = 512
};

struct pool {
    char unused;
};

/* ---- Regions, in the order of their addresses */

static region *regions;
static size_t region_count, region_capacity;

static size_t first_ending_after(const void *address) {
    size_t low = 0;
    for (size_t high = region_count; low < high;) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)regions[middle].start + regions[middle].bytes <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

region *region_within(const void *start, size_t bytes) {
    size_t at = first_ending_after(start);
    return at < region_count && (uintptr_t)regions[at].start < (uintptr_t)start + bytes
               ? &regions[at]
               : NULL;
}

void region_add(region added) {
    static uint64_t last_id;
    if (region_count == region_capacity) {
        region_capacity = 2 * region_capacity + 16;
        region *grown = realloc(regions, region_capacity * sizeof *regions);
        if (!grown)
            abort();
        regions = grown;
    }
    size_t at = first_ending_after(added.start);
    memmove(regions + at + 1, regions + at, (region_count++ - at) * sizeof *regions);
    added.id = ++last_id;
    added.data = added.data ? added.data : added.start;
    regions[at] = added;
    counts.objects++;
}

void region_remove(const region *self) {
    size_t at = (size_t)(self - regions);
    if (self->kind == REGION_ALLOCATED)
        counts.device_bytes -= self->bytes;
    if (self->kind == REGION_REGISTERED)
        counts.registered_bytes -= self->bytes;
    else if (self->kind != REGION_MAPPED && self->kind != REGION_VARIABLE)
        free(self->start);
    memmove(regions + at, regions + at + 1, (--region_count - at) * sizeof *regions);
    counts.objects--;
}

void regions_drop_owned(const context *owner) {
    for (size_t i = region_count; i-- > 0;)
        if (regions[i].owner == owner)
            region_remove(&regions[i]);
}

bool memory_allows(const void *start, size_t bytes, int rights) {
    const char *at = start;
    for (const region *each; (each = region_at(at)) && (each->device_rights & rights) == rights;) {
        size_t rest = region_rest(each, at);
        if (bytes <= rest || each->kind != REGION_MAPPED)
            return bytes <= rest;
        at += rest;
        bytes -= rest;
    }
    return false;
}

/* ---- Allocations */

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    int code = call_begin();
    if (available)
        *available = settings.memory - counts.device_bytes;
    if (total)
        *total = settings.memory;
    return call_end(code);
}

int device_take(size_t bytes) {
    if (bytes > settings.memory ||
        counts.device_bytes + bytes + settings.unavailable > settings.memory) {
        counts.refused_allocations++;
        return OUT_OF_MEMORY;
    }
    counts.device_bytes += bytes;
    if (counts.peak_device_bytes < counts.device_bytes)
        counts.peak_device_bytes = counts.device_bytes;
    return 0;
}

static int allocate(void **start, size_t bytes, region_kind kind, pool *source) {
    if (bytes == 0)
        return INVALID_VALUE;
    if (kind == REGION_ALLOCATED && device_take(bytes))
        return OUT_OF_MEMORY;
    if (posix_memalign(start, ALIGNMENT, bytes))
        abort();
    region_add((region){.start = memset(*start, JUNK, bytes),
                        .bytes = bytes,
                        .kind = kind,
                        .is_on_host = kind == REGION_PINNED,
                        .device_rights = MAY_READ_AND_WRITE,
                        .host_rights = kind == REGION_ALLOCATED ? 0 : MAY_READ_AND_WRITE,
                        .card = context_card(current_context()),
                        .owner = source ? NULL : current_context(),
                        .pool = source});
    return 0;
}

static int allocate_now(void **start, size_t bytes, region_kind kind) {
    int code = call_begin();
    code = code ? code : captures_check();
    return call_end(code ? code : allocate(start, bytes, kind, NULL));
}

static bool starts_region(const void *start, region_kind kind) {
    const region *found = region_at(start);
    return found && found->start == start &&
           (found->kind == REGION_MANAGED ? REGION_ALLOCATED : found->kind) == kind;
}

/* The driver lets every queued command end first. */
static int free_now(void *start, region_kind kind) {
    int code = call_begin_freeing();
    code = code ? code : captures_check();
    if (code || !start)
        return call_end(code);
    if (starts_region(start, kind))
        streams_finish();
    if (starts_region(start, kind))
        region_remove(region_at(start));
    else
        code = kind == REGION_REGISTERED && !region_at(start) ? HOST_MEMORY_NOT_REGISTERED
                                                              : INVALID_VALUE;
    return call_end(code);
}

int cuMemAlloc_v2(void **start, size_t bytes) {
    return allocate_now(start, bytes, REGION_ALLOCATED);
}

int cuMemAllocPitch_v2(void **start, size_t *pitch, size_t width, size_t height,
                       unsigned item_bytes) {
    size_t bytes;
    *pitch = (width + PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT;
    if ((item_bytes != 4 && item_bytes != 8 && item_bytes != 16) ||
        __builtin_mul_overflow(*pitch, height, &bytes))
        return INVALID_VALUE;
    return allocate_now(start, bytes, REGION_ALLOCATED);
}

int cuMemAllocManaged(void **start, size_t bytes, unsigned flags) {
    return allocate_now(start, bytes, REGION_MANAGED);
}

int cuMemFree_v2(void *start) {
    return free_now(start, REGION_ALLOCATED);
}

/* ---- Pools, which keep nothing back */

static pool default_pool;

int cuDeviceGetDefaultMemPool(pool **found, int card) {
    *found = &default_pool;
    return check_card(card);
}

int cuDeviceGetMemPool(pool **found, int card) {
    return cuDeviceGetDefaultMemPool(found, card);
}

int cuMemPoolCreate(pool **made, const pool_properties *properties) {
    if (properties->location.type != LOCATION_DEVICE)
        return NOT_SUPPORTED;
    call_begin_anywhere();
    *made = handle_create(sizeof **made, NULL, NULL);
    return call_end(0);
}

int cuMemPoolDestroy(pool *self) {
    call_begin_anywhere();
    return call_end(handle_destroy(self));
}

int cuMemPoolTrimTo(pool *self, size_t kept_bytes) {
    return 0;
}

/* On a full card, it waits for the frees that are queued. */
int cuMemAllocFromPoolAsync(void **start, size_t bytes, pool *source, stream *queue) {
    int code = call_begin_on(&queue);
    if (!code && source != &default_pool)
        code = handle_check(source);
    if (!code && counts.device_bytes + bytes + settings.unavailable > settings.memory)
        streams_finish();
    return call_end(code ? code : allocate(start, bytes, REGION_ALLOCATED, source));
}

int cuMemAllocAsync(void **start, size_t bytes, stream *queue) {
    return cuMemAllocFromPoolAsync(start, bytes, &default_pool, queue);
}

static bool run_free(const void *argument) {
    void *start = *(void *const *)argument;
    if (!starts_region(start, REGION_ALLOCATED))
        return false;
    region_remove(region_at(start));
    return true;
}

/* What a graph allocates stays allocated, so that each of its launches finds it. */
int cuMemFreeAsync(void *start, stream *queue) {
    int code = call_begin_on(&queue);
    if (!code && !starts_region(start, REGION_ALLOCATED))
        code = INVALID_VALUE;
    if (!code && !stream_is_capturing(queue))
        *(void **)stream_queue(queue, run_free, sizeof start) = start;
    return call_end(code);
}

/* ---- Host memory */

int cuMemAllocHost_v2(void **start, size_t bytes) {
    return allocate_now(start, bytes, REGION_PINNED);
}

int cuMemHostAlloc(void **start, size_t bytes, unsigned flags) {
    return allocate_now(start, bytes, REGION_PINNED);
}

int cuMemFreeHost(void *start) {
    return free_now(start, REGION_PINNED);
}

/* The kernel refuses to write where the process may not, and says so without a signal. */
static bool is_writable(void *byte) {
    int ends[2];
    if (pipe(ends))
        abort();
    bool writable = write(ends[1], byte, 1) == 1 && read(ends[0], byte, 1) == 1;
    (void)close(ends[0]);
    (void)close(ends[1]);
    return writable;
}

/* Registrations are exact to the byte, so two may share a page. All contexts share them. */
static int add_registration(void *start, size_t bytes, unsigned flags) {
    if (bytes == 0 || flags > REGISTER_FLAGS)
        return INVALID_VALUE;
    if (region_within(start, bytes))
        return HOST_MEMORY_ALREADY_REGISTERED;
    if (!(flags & REGISTER_READ_ONLY) && !is_writable(start))
        return INVALID_VALUE;
    if (bytes > settings.most_registered)
        return OUT_OF_MEMORY;
    region_add((region){.start = start,
                        .bytes = bytes,
                        .kind = REGION_REGISTERED,
                        .is_on_host = true,
                        .device_rights = flags & REGISTER_READ_ONLY ? MAY_READ : MAY_READ_AND_WRITE,
                        .host_rights = MAY_READ_AND_WRITE,
                        .owner = current_context()});
    counts.registrations++;
    counts.registered_bytes += bytes;
    return 0;
}

int cuMemHostRegister_v2(void *start, size_t bytes, unsigned flags) {
    int code = call_begin();
    return call_end(code ? code : add_registration(start, bytes, flags));
}

int cuMemHostUnregister(void *start) {
    return free_now(start, REGION_REGISTERED);
}

int cuMemHostGetDevicePointer_v2(void **on_device, void *on_host, unsigned flags) {
    int code = call_begin();
    const region *found = region_at(on_host);
    if (!code && (flags || !found || !found->host_rights))
        code = INVALID_VALUE;
    if (!code)
        *on_device = on_host;
    return call_end(code);
}

/* ---- Queries */

int cuMemGetAddressRange_v2(void **start, size_t *bytes, void *address) {
    int code = call_begin();
    const region *found = region_at(address);
    if (code || !found)
        return call_end(code ? code : NOT_FOUND);
    if (start)
        *start = found->start;
    if (bytes)
        *bytes = found->bytes;
    return call_end(0);
}

/* An address that the driver does not know has zeros for answers. */
static int answer(void *to, int attribute, void *address) {
    const region *found = region_at(address), *self = found ? found : &(region){.card = -2};
    void *start = self->start;
    size_t bytes = self->bytes;
    if (self->kind == REGION_MAPPED)
        reservation_find(address, &start, &bytes);
    int type = self->is_on_host ? MEMORY_HOST : MEMORY_DEVICE;
    const struct {
        size_t bytes;
        uint64_t value;
    } answers[] = {[POINTER_CONTEXT] = {8, (uintptr_t)self->owner},
                   [POINTER_MEMORY_TYPE] = {4, found ? (uint64_t)type : 0},
                   [POINTER_ON_DEVICE] = {8, found ? (uintptr_t)address : 0},
                   [POINTER_ON_HOST] = {8, self->host_rights ? (uintptr_t)address : 0},
                   [POINTER_SYNC_MEMOPS] = {4, 0},
                   [POINTER_BUFFER_ID] = {8, self->id},
                   [POINTER_IS_MANAGED] = {4, self->kind == REGION_MANAGED},
                   [POINTER_CARD] = {4, (uint64_t)self->card},
                   [POINTER_RANGE_START] = {8, (uintptr_t)start},
                   [POINTER_RANGE_SIZE] = {8, bytes},
                   [POINTER_IS_MAPPED] = {4, found != NULL},
                   [POINTER_POOL] = {8, (uintptr_t)self->pool}};
    if (attribute < 0 || attribute > POINTER_POOL || !answers[attribute].bytes)
        return INVALID_VALUE;
    memcpy(to, &answers[attribute].value, answers[attribute].bytes);
    return 0;
}

int cuPointerGetAttribute(void *to, int attribute, void *address) {
    call_begin_anywhere();
    const region *found = region_at(address);
    if (!found || (attribute == POINTER_ON_HOST && !found->host_rights))
        return call_end(INVALID_VALUE);
    return call_end(answer(to, attribute, address));
}

int cuPointerGetAttributes(unsigned count, const int *attributes, void **to, void *address) {
    call_begin_anywhere();
    int code = 0;
    for (unsigned i = 0; !code && i < count; i++)
        code = answer(to[i], attributes[i], address);
    return call_end(code);
}

/* No process can open the handle. */
int cuIpcGetMemHandle(ipc_handle *handle, void *address) {
    int code = call_begin();
    const region *found = region_at(address);
    if (!code && (!found || found->kind != REGION_ALLOCATED || found->pool))
        code = INVALID_VALUE;
    if (!code)
        *handle = (ipc_handle){{0}};
    return call_end(code);
}

int cuIpcOpenMemHandle_v2(void **start, ipc_handle handle, unsigned flags) {
    return NOT_SUPPORTED;
}

int cuIpcCloseMemHandle(void *start) {
    return INVALID_VALUE;
}

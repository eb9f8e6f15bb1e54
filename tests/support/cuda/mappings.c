/* The virtual memory calls. None waits for queued work, and the CPU faults on a mapping unless it
 * has been given access. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

enum {
    PINNED = 1,
    AS_DESCRIPTOR = 1,
    INACCESSIBLE = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE
};

typedef struct reservation {
    struct reservation *next;
    char *start, *padded;
    size_t bytes, padded_bytes;
} reservation;

/* It lasts until it is released and no longer mapped. */
struct backing {
    backing *next;
    char *data;
    size_t bytes, mappings;
    location location;
    int handle_types;
    int descriptor; /* -1 until it is exported */
    bool is_released;
};

static reservation *reservations;
static backing *backings;

static int begin(size_t bytes) {
    call_begin_anywhere();
    if (!settings.maps_memory)
        return NOT_SUPPORTED;
    return bytes && bytes % settings.granule == 0 ? 0 : INVALID_VALUE;
}

static int check_location(location place) {
    if (place.type == LOCATION_DEVICE)
        return check_card(place.id);
    return place.type == LOCATION_HOST_NUMA && place.id == 0 && settings.host_backing
               ? 0
               : INVALID_VALUE;
}

int cuMemGetAllocationGranularity(size_t *granule, const backing_properties *properties,
                                  int option) {
    *granule = settings.granule;
    return settings.maps_memory ? check_location(properties->location) : NOT_SUPPORTED;
}

/* ---- Addresses */

static reservation **link_of(const void *address) {
    reservation **link = &reservations;
    while (*link && (uintptr_t)address - (uintptr_t)(*link)->start >= (*link)->bytes)
        link = &(*link)->next;
    return link;
}

bool reservation_find(const void *address, void **start, size_t *bytes) {
    const reservation *found = *link_of(address);
    if (found) {
        *start = found->start;
        *bytes = found->bytes;
    }
    return found;
}

/* The wish for an address is never granted. */
int cuMemAddressReserve(void **start, size_t bytes, size_t alignment, void *wish, uint64_t flags) {
    int code = begin(bytes);
    if (code || flags || (alignment & (alignment - 1)))
        return call_end(code ? code : INVALID_VALUE);
    alignment = alignment > settings.granule ? alignment : settings.granule;
    char *padded = bytes > SIZE_MAX - alignment
                       ? MAP_FAILED
                       : mmap(NULL, bytes + alignment, PROT_NONE, INACCESSIBLE, -1, 0);
    if (padded == MAP_FAILED)
        return call_end(OUT_OF_MEMORY);
    *start = padded + (0 - (uintptr_t)padded) % alignment;
    reservation *made = object_create(sizeof *made);
    *made = (reservation){reservations, *start, padded, bytes, bytes + alignment};
    reservations = made;
    return call_end(0);
}

int cuMemAddressFree(void *start, size_t bytes) {
    int code = begin(bytes);
    reservation **link = link_of(start), *found = *link;
    if (code || !found || found->start != start || found->bytes != bytes ||
        region_within(start, bytes))
        return call_end(code ? code : INVALID_VALUE);
    *link = found->next;
    if (munmap(found->padded, found->padded_bytes))
        abort();
    object_destroy(found);
    return call_end(0);
}

/* ---- Backing */

static int host_take(size_t bytes) {
    if (bytes > settings.host_memory - counts.host_backed_bytes)
        return OUT_OF_MEMORY;
    counts.host_backed_bytes += bytes;
    if (counts.peak_host_backed_bytes < counts.host_backed_bytes)
        counts.peak_host_backed_bytes = counts.host_backed_bytes;
    return 0;
}

/* Its pages are shared, so that they can appear at a second address. */
static backing *add_backing(size_t bytes, const backing_properties *properties, int source) {
    char *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | (source < 0 ? MAP_ANONYMOUS : 0), source, 0);
    if (data == MAP_FAILED)
        abort();
    backing *made = object_create(sizeof *made);
    *made = (backing){backings,
                      data,
                      bytes,
                      .location = properties->location,
                      .handle_types = properties->handle_types,
                      .descriptor = -1};
    return backings = made;
}

int cuMemCreate(backing **made, size_t bytes, const backing_properties *properties,
                uint64_t flags) {
    int code = begin(bytes);
    code = code ? code : check_location(properties->location);
    if (!code && (flags || properties->type != PINNED))
        code = INVALID_VALUE;
    if (!code)
        code = properties->location.type == LOCATION_DEVICE ? device_take(bytes) : host_take(bytes);
    if (code)
        return call_end(code);
    *made = add_backing(bytes, properties, -1);
    memset((*made)->data, JUNK, bytes);
    return call_end(0);
}

static backing **link_to(const backing *self) {
    backing **link = &backings;
    while (*link && *link != self)
        link = &(*link)->next;
    return link;
}

static void destroy_if_unused(backing *self) {
    if (self->mappings || !self->is_released)
        return;
    *link_to(self) = self->next;
    *(self->location.type == LOCATION_DEVICE ? &counts.device_bytes : &counts.host_backed_bytes) -=
        self->bytes;
    if (munmap(self->data, self->bytes) || (self->descriptor >= 0 && close(self->descriptor)))
        abort();
    object_destroy(self);
}

int cuMemRelease(backing *self) {
    call_begin_anywhere();
    if (!*link_to(self) || self->is_released)
        return call_end(INVALID_VALUE);
    self->is_released = true;
    destroy_if_unused(self);
    return call_end(0);
}

/* The first export moves the bytes into a file, since a process may have only so many. */
int cuMemExportToShareableHandle(void *handle, backing *self, int type, uint64_t flags) {
    call_begin_anywhere();
    if (!*link_to(self) || type != AS_DESCRIPTOR || !(self->handle_types & AS_DESCRIPTOR) ||
        self->location.type != LOCATION_DEVICE)
        return call_end(INVALID_VALUE);
    if (self->descriptor < 0) {
        self->descriptor = memfd_create("backing", MFD_CLOEXEC);
        if (write(self->descriptor, self->data, self->bytes) != (ssize_t)self->bytes ||
            mmap(self->data, self->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                 self->descriptor, 0) == MAP_FAILED)
            abort();
    }
    *(int *)handle = dup(self->descriptor);
    return call_end(*(int *)handle < 0 ? UNKNOWN : 0);
}

int cuMemImportFromShareableHandle(backing **made, void *handle, int type) {
    int descriptor = (int)(uintptr_t)handle;
    off_t bytes = type == AS_DESCRIPTOR ? lseek(descriptor, 0, SEEK_END) : -1;
    int code = begin(bytes < 0 ? 0 : (size_t)bytes);
    code = code ? code : device_take((size_t)bytes);
    if (!code)
        *made = add_backing((size_t)bytes, &(backing_properties){.location = {LOCATION_DEVICE, 0}},
                            descriptor);
    return call_end(code);
}

/* ---- Mappings */

int cuMemMap(void *start, size_t bytes, size_t offset, backing *source, uint64_t flags) {
    int code = begin(bytes);
    const reservation *range = *link_of(start);
    if (code || flags || (uintptr_t)start % settings.granule || !range ||
        bytes > (size_t)(range->start + range->bytes - (char *)start) ||
        region_within(start, bytes) || !*link_to(source) || source->is_released)
        return call_end(code ? code : INVALID_VALUE);
    if (offset || bytes != source->bytes)
        return call_end(NOT_SUPPORTED);
    source->mappings++;
    region_add((region){.start = start,
                        .data = source->data,
                        .bytes = bytes,
                        .kind = REGION_MAPPED,
                        .is_on_host = source->location.type != LOCATION_DEVICE,
                        .card = source->location.id,
                        .backing = source});
    return call_end(0);
}

/* The bytes must be whole mappings, with no gap between them. */
static int check_mappings(char *start, size_t bytes) {
    for (size_t at = 0; at < bytes;) {
        const region *each = region_at(start + at);
        if (!each || each->kind != REGION_MAPPED || each->start != start + at ||
            each->bytes > bytes - at)
            return INVALID_VALUE;
        at += each->bytes;
    }
    return 0;
}

static void set_host_rights(region *self, int rights) {
    if (rights == self->host_rights)
        return;
    void *view =
        rights ? mremap(self->data, 0, self->bytes, MREMAP_MAYMOVE | MREMAP_FIXED, self->start)
               : mmap(self->start, self->bytes, PROT_NONE, INACCESSIBLE | MAP_FIXED, -1, 0);
    if (view == MAP_FAILED || (rights == MAY_READ && mprotect(view, self->bytes, PROT_READ)))
        abort();
    self->host_rights = rights;
}

int cuMemUnmap(void *start, size_t bytes) {
    int code = begin(bytes);
    code = code ? code : check_mappings(start, bytes);
    for (region *each; !code && (each = region_within(start, bytes));) {
        set_host_rights(each, 0);
        each->backing->mappings--;
        destroy_if_unused(each->backing);
        region_remove(each);
    }
    return call_end(code);
}

/* All cards share one set of rights. */
static int grant(region *self, access_rights rights) {
    int code = check_location(rights.location);
    if (code || (rights.flags && rights.flags != MAY_READ && rights.flags != MAY_READ_AND_WRITE))
        return code ? code : INVALID_VALUE;
    if (rights.location.type == LOCATION_DEVICE)
        self->device_rights = rights.flags;
    else if (self->is_on_host)
        set_host_rights(self, rights.flags);
    else
        return NOT_SUPPORTED;
    return 0;
}

int cuMemSetAccess(void *start, size_t bytes, const access_rights *rights, size_t count) {
    int code = begin(bytes);
    code = code ? code : check_mappings(start, bytes);
    for (size_t at = 0; !code && at < bytes;) {
        region *each = region_at((char *)start + at);
        for (size_t i = 0; !code && i < count; i++)
            code = grant(each, rights[i]);
        at += each->bytes;
    }
    return call_end(code);
}

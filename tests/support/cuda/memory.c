/* Device allocations, and registrations of host memory. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

enum {
    REGISTER_READ_ONLY = 8,
    REGISTER_FLAGS = 15,
    ALIGNMENT = 256,
    JUNK = 0xcd
};

typedef struct range {
    struct range *next;
    uintptr_t begin, end;
    bool is_read_only;
} range;

static range *allocations, *registrations;

static void add(range **list, const void *start, size_t bytes, bool is_read_only) {
    range *added = object_create(sizeof *added);
    *added = (range){*list, (uintptr_t)start, (uintptr_t)start + bytes, is_read_only};
    *list = added;
}

/* The link to a range that has one of these bytes, or to the list's end. */
static range **find(range **list, const void *start, size_t bytes) {
    while (*list &&
           ((*list)->end <= (uintptr_t)start || (uintptr_t)start + bytes <= (*list)->begin))
        list = &(*list)->next;
    return list;
}

/* The driver lets every queued command end first. Returns the range's size. */
static size_t drop(range **link) {
    streams_finish();
    range *dropped = *link;
    size_t bytes = dropped->end - dropped->begin;
    *link = dropped->next;
    object_destroy(dropped);
    return bytes;
}

void memory_map(void *start, size_t bytes) {
    add(&allocations, start, bytes, false);
}

void memory_unmap(void *start) {
    drop(find(&allocations, start, 1));
}

bool memory_is_mapped(const void *start, size_t bytes) {
    const range *found = *find(&allocations, start, 1);
    found = found ? found : *find(&registrations, start, 1);
    return found && (uintptr_t)start + bytes <= found->end;
}

/* Only the first byte decides. A copy that starts in a registration must end in the same one, and
 * a copy that starts outside is pageable, whatever it runs into. */
int memory_check_host(const void *start, size_t bytes, bool written, bool *pageable) {
    const range *found = *find(&registrations, start, 1);
    *pageable = !found;
    return found && ((uintptr_t)start + bytes > found->end || (written && found->is_read_only))
               ? INVALID_VALUE
               : 0;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    int code = call_begin();
    *available = settings.memory - counts.device_bytes;
    *total = settings.memory;
    return call_end(code);
}

static int allocate(void **start, size_t bytes) {
    if (bytes == 0)
        return INVALID_VALUE;
    if (bytes > settings.memory ||
        counts.device_bytes + bytes + settings.unavailable > settings.memory ||
        posix_memalign(start, ALIGNMENT, bytes)) {
        counts.refused_allocations++;
        return OUT_OF_MEMORY;
    }
    memory_map(memset(*start, JUNK, bytes), bytes);
    counts.device_bytes += bytes;
    if (counts.peak_device_bytes < counts.device_bytes)
        counts.peak_device_bytes = counts.device_bytes;
    return 0;
}

int cuMemAlloc_v2(void **start, size_t bytes) {
    int code = call_begin();
    return call_end(code ? code : allocate(start, bytes));
}

int cuMemFree_v2(void *start) {
    int code = call_begin_freeing();
    range **link = find(&allocations, start, 1);
    if (!code && (!*link || (*link)->begin != (uintptr_t)start))
        code = INVALID_VALUE;
    if (!code) {
        counts.device_bytes -= drop(link);
        free(start);
    }
    return call_end(code);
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
    if (*find(&registrations, start, bytes))
        return HOST_MEMORY_ALREADY_REGISTERED;
    if (!(flags & REGISTER_READ_ONLY) && !is_writable(start))
        return INVALID_VALUE;
    if (bytes > settings.most_registered)
        return OUT_OF_MEMORY;
    add(&registrations, start, bytes, flags & REGISTER_READ_ONLY);
    counts.registrations++;
    counts.registered_bytes += bytes;
    return 0;
}

int cuMemHostRegister_v2(void *start, size_t bytes, unsigned flags) {
    int code = call_begin();
    return call_end(code ? code : add_registration(start, bytes, flags));
}

int cuMemHostUnregister(void *start) {
    int code = call_begin_freeing();
    range **link = find(&registrations, start, 1);
    if (!code && !*link)
        code = HOST_MEMORY_NOT_REGISTERED;
    if (!code && (*link)->begin != (uintptr_t)start)
        code = INVALID_VALUE;
    if (!code)
        counts.registered_bytes -= drop(link);
    return call_end(code);
}

int cuMemHostGetDevicePointer_v2(void **on_device, void *on_host, unsigned flags) {
    int code = call_begin();
    if (!code && (flags || !*find(&registrations, on_host, 1)))
        code = INVALID_VALUE;
    if (!code)
        *on_device = on_host;
    return call_end(code);
}

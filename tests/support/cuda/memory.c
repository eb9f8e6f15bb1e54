/* Device allocations, registrations of host memory, and the copies and fills that use them. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

enum {
    REGISTER_READ_ONLY = 8,
    REGISTER_FLAGS = 15,
    MEMORY_TYPE_DEVICE = 2,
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

typedef struct copy {
    char *to;
    const char *from;
    size_t bytes;
} copy;

static bool run_copy(const void *argument) {
    const copy *self = argument;
    memcpy(self->to, self->from, self->bytes);
    return true;
}

static int queue_copy(stream *queue, copy what) {
    *(copy *)stream_queue(queue, run_copy, sizeof what) = what;
    return 0;
}

/* Only the first byte decides. A copy that starts in a registration must end in the same one, and
 * a copy that starts outside is pageable, whatever it runs into. */
static int check_host(const void *start, size_t bytes, bool written, bool *pageable) {
    const range *found = *find(&registrations, start, 1);
    *pageable = !found;
    return found && ((uintptr_t)start + bytes > found->end || (written && found->is_read_only))
               ? INVALID_VALUE
               : 0;
}

/* An upload from pageable memory takes its bytes before the call returns. */
static int upload(stream *queue, copy what) {
    bool pageable;
    if (check_host(what.from, what.bytes, false, &pageable) ||
        !memory_is_mapped(what.to, what.bytes))
        return INVALID_VALUE;
    counts.bytes_up += what.bytes;
    if (!pageable)
        return queue_copy(queue, what);
    counts.pageable_bytes += what.bytes;
    copy *staged = stream_queue(queue, run_copy, sizeof *staged + what.bytes);
    *staged = (copy){what.to, memcpy(staged + 1, what.from, what.bytes), what.bytes};
    return 0;
}

/* A download into pageable memory has ended when the call returns. */
static int download(stream *queue, copy what) {
    bool pageable;
    if (check_host(what.to, what.bytes, true, &pageable) ||
        !memory_is_mapped(what.from, what.bytes))
        return INVALID_VALUE;
    counts.bytes_down += what.bytes;
    queue_copy(queue, what);
    if (pageable) {
        counts.pageable_bytes += what.bytes;
        stream_finish(queue);
    }
    return 0;
}

int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, stream *queue) {
    int code = call_begin();
    return call_end(code ? code : upload(queue, (copy){to, from, bytes}));
}

int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, stream *queue) {
    int code = call_begin();
    return call_end(code ? code : download(queue, (copy){to, from, bytes}));
}

static int copy_and_wait(int (*start)(stream *queue, copy what), copy what) {
    int code = call_begin();
    code = code ? code : start(NULL, what);
    stream_finish(NULL);
    return call_end(code);
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) {
    return copy_and_wait(upload, (copy){to, from, bytes});
}

int cuMemcpyDtoH_v2(void *to, const void *from, size_t bytes) {
    return copy_and_wait(download, (copy){to, from, bytes});
}

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, stream *queue) {
    int code = call_begin();
    if (!code && !(memory_is_mapped(to, bytes) && memory_is_mapped(from, bytes)))
        code = INVALID_VALUE;
    return call_end(code ? code : queue_copy(queue, (copy){to, from, bytes}));
}

/* CUDA_MEMCPY2D. */
typedef struct rows_side {
    size_t x, y;
    int memory_type;
    void *host;
    char *device;
    void *array;
    size_t pitch;
} rows_side;

typedef struct rows_copy {
    rows_side from, to;
    size_t width, height;
} rows_copy;

static char *row_of(const rows_side *side, size_t row) {
    return side->device + (side->y + row) * side->pitch + side->x;
}

static int check_side(const rows_copy *what, const rows_side *side) {
    if (side->memory_type != MEMORY_TYPE_DEVICE)
        return NOT_SUPPORTED;
    return !settings.refuses_pitches && what->height && side->pitch >= what->width &&
                   memory_is_mapped(row_of(side, 0), (what->height - 1) * side->pitch + what->width)
               ? 0
               : INVALID_VALUE;
}

int cuMemcpy2DAsync_v2(const rows_copy *what, stream *queue) {
    int code = call_begin();
    code = code ? code : check_side(what, &what->from);
    code = code ? code : check_side(what, &what->to);
    for (size_t row = 0; !code && row < what->height; row++)
        queue_copy(queue, (copy){row_of(&what->to, row), row_of(&what->from, row), what->width});
    return call_end(code);
}

typedef struct fill {
    char *to;
    uint32_t value;
    size_t value_bytes, count;
} fill;

static bool run_fill(const void *argument) {
    const fill *self = argument;
    if (self->value_bytes == 1)
        memset(self->to, (int)self->value, self->count);
    else
        for (size_t i = 0; i < self->count; i++)
            memcpy(self->to + i * sizeof self->value, &self->value, sizeof self->value);
    return true;
}

static int queue_fill(stream *queue, fill what) {
    int code = call_begin();
    if (!code && ((uintptr_t)what.to % what.value_bytes ||
                  !memory_is_mapped(what.to, what.count * what.value_bytes)))
        code = INVALID_VALUE;
    if (!code)
        *(fill *)stream_queue(queue, run_fill, sizeof what) = what;
    return call_end(code);
}

int cuMemsetD8Async(void *to, unsigned char value, size_t count, stream *queue) {
    return queue_fill(queue, (fill){to, value, sizeof value, count});
}

int cuMemsetD32Async(void *to, uint32_t value, size_t count, stream *queue) {
    return queue_fill(queue, (fill){to, value, sizeof value, count});
}

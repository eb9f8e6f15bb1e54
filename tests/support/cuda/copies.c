/* Copies and fills. Their addresses are checked when they are queued, and again when they run. */
#include <stdio.h>
#include <string.h>

#include "driver.h"

typedef struct side {
    char *start;
    size_t pitch, slice_pitch;
    int memory_type;
    bool is_pageable;
} side;

typedef struct copy {
    side to, from;
    size_t width, height, depth;
    bool is_staged; /* the source's rows follow, packed */
    char staged[];
} copy;

static char *row_of(const copy *self, const side *end, size_t row) {
    return end->start + row / self->height * end->slice_pitch + row % self->height * end->pitch;
}

/* Where the bytes at `address` lie, or NULL. Cuts `bytes` down to those that lie together. */
static char *locate(char *address, size_t *bytes, int rights) {
    const region *found = region_at(address);
    if (!found || ((found->device_rights | found->host_rights) & rights) != rights) {
        (void)fprintf(stderr, DOUBLE_NAME ": a queued copy or fill lost %p\n", (void *)address);
        return NULL;
    }
    if (*bytes > region_rest(found, address))
        *bytes = region_rest(found, address);
    return region_data(found, address);
}

static bool run_copy(const void *argument) {
    const copy *self = argument;
    for (size_t row = 0; row < self->height * self->depth; row++)
        for (size_t at = 0, bytes; at < self->width; at += bytes) {
            bytes = self->width - at;
            char *to = row_of(self, &self->to, row) + at;
            const char *from = row_of(self, &self->from, row) + at;
            if (self->is_staged)
                from = self->staged + row * self->width + at;
            else if (!self->from.is_pageable)
                from = locate((char *)from, &bytes, MAY_READ);
            if (!self->to.is_pageable)
                to = locate(to, &bytes, MAY_READ_AND_WRITE);
            if (!to || !from)
                return false;
            memmove(to, from, bytes);
        }
    return true;
}

/* Only the first byte decides. A copy that starts in a registration must end in the same one, and
 * a copy that starts outside is pageable, whatever it runs into. */
static int check_side(const copy *what, side *end, int rights) {
    const region *found = region_at(end->start);
    void *reserved;
    size_t bytes;
    if (end->memory_type == MEMORY_UNIFIED)
        end->memory_type = found && !found->host_rights ? MEMORY_DEVICE : MEMORY_HOST;
    if (end->memory_type != MEMORY_HOST && end->memory_type != MEMORY_DEVICE)
        return NOT_SUPPORTED;
    if (!end->start || (what->height > 1 && end->pitch < what->width))
        return INVALID_VALUE;
    if (end->memory_type == MEMORY_HOST) {
        end->is_pageable = !found && !reservation_find(end->start, &reserved, &bytes);
        if (end->is_pageable)
            return 0;
        if (!found || !found->host_rights)
            return INVALID_VALUE;
    }
    bytes = (size_t)(row_of(what, end, what->height * what->depth - 1) - end->start) + what->width;
    return memory_allows(end->start, bytes, rights) ? 0 : INVALID_VALUE;
}

/* An upload from pageable memory takes its bytes before the call returns, but may arrive later even
 * if the call is synchronous. A copy into pageable memory has ended when the call returns. A copy
 * within the device never makes the host wait. */
static int queue_copy(copy *what, stream *queue, bool is_synchronous) {
    size_t rows = what->height * what->depth, bytes = what->width * rows;
    if (bytes == 0)
        return 0;
    int code = check_side(what, &what->to, MAY_READ_AND_WRITE);
    code = code ? code : check_side(what, &what->from, MAY_READ);
    if (code)
        return code;
    bool to_host = what->to.memory_type == MEMORY_HOST,
         from_host = what->from.memory_type == MEMORY_HOST;
    counts.bytes_up += from_host && !to_host ? bytes : 0;
    counts.bytes_down += to_host && !from_host ? bytes : 0;
    counts.pageable_bytes += what->to.is_pageable || what->from.is_pageable ? bytes : 0;
    bool runs = !stream_is_capturing(queue);
    what->is_staged = runs && what->from.is_pageable && !to_host;
    if (what->is_staged && is_synchronous)
        stream_finish(queue);
    copy *queued = stream_queue(queue, run_copy, sizeof *what + (what->is_staged ? bytes : 0));
    *queued = *what;
    for (size_t row = 0; what->is_staged && row < rows; row++)
        memcpy(queued->staged + row * what->width, row_of(what, &what->from, row), what->width);
    bool waits =
        is_synchronous ? to_host || from_host : what->to.is_pageable || (to_host && from_host);
    if (runs && waits && !what->is_staged)
        stream_finish(queue);
    return 0;
}

static int copy_line(void *to, int to_type, const void *from, int from_type, size_t bytes,
                     stream *queue, bool is_synchronous) {
    int code = call_begin_on(&queue);
    copy what = {.to = {to, .memory_type = to_type},
                 .from = {(char *)from, .memory_type = from_type},
                 .width = bytes,
                 .height = 1,
                 .depth = 1};
    return call_end(code ? code : queue_copy(&what, queue, is_synchronous));
}

#define LINE_COPIES(name, version, to_type, from_type)                                             \
    int name##version(void *to, const void *from, size_t bytes) {                                  \
        return copy_line(to, to_type, from, from_type, bytes, NULL, true);                         \
    }                                                                                              \
    int name##Async##version(void *to, const void *from, size_t bytes, stream *queue) {            \
        return copy_line(to, to_type, from, from_type, bytes, queue, false);                       \
    }

LINE_COPIES(cuMemcpy, , MEMORY_UNIFIED, MEMORY_UNIFIED)
LINE_COPIES(cuMemcpyHtoD, _v2, MEMORY_DEVICE, MEMORY_HOST)
LINE_COPIES(cuMemcpyDtoH, _v2, MEMORY_HOST, MEMORY_DEVICE)
LINE_COPIES(cuMemcpyDtoD, _v2, MEMORY_DEVICE, MEMORY_DEVICE)

static side side_of(const side_3d *given) {
    char *base = given->memory_type == MEMORY_HOST ? given->host : given->device;
    size_t slice_pitch = given->pitch * given->height;
    size_t offset = given->z * slice_pitch + given->y * given->pitch + given->x;
    return (side){base ? base + offset : NULL, given->pitch, slice_pitch, given->memory_type,
                  false};
}

static int copy_box(const copy_3d *given, stream *queue, bool is_synchronous) {
    int code = call_begin_on(&queue);
    copy what = {side_of(&given->to), side_of(&given->from), given->width,
                 given->height,       given->depth,          false};
    bool slices_overlap = given->depth > 1 &&
                          (given->to.height < given->height || given->from.height < given->height);
    if (!code && (settings.refuses_pitches || slices_overlap))
        code = INVALID_VALUE;
    return call_end(code ? code : queue_copy(&what, queue, is_synchronous));
}

static side_3d deepen(const side_2d *flat) {
    return (side_3d){.x = flat->x,
                     .y = flat->y,
                     .memory_type = flat->memory_type,
                     .host = flat->host,
                     .device = flat->device,
                     .pitch = flat->pitch};
}

static int copy_rows(const copy_2d *given, stream *queue, bool is_synchronous) {
    const copy_3d box = {deepen(&given->from), deepen(&given->to), given->width, given->height, 1};
    return copy_box(&box, queue, is_synchronous);
}

int cuMemcpy2D_v2(const copy_2d *what) {
    return copy_rows(what, NULL, true);
}

int cuMemcpy2DUnaligned_v2(const copy_2d *what) {
    return copy_rows(what, NULL, true);
}

int cuMemcpy2DAsync_v2(const copy_2d *what, stream *queue) {
    return copy_rows(what, queue, false);
}

int cuMemcpy3D_v2(const copy_3d *what) {
    return copy_box(what, NULL, true);
}

int cuMemcpy3DAsync_v2(const copy_3d *what, stream *queue) {
    return copy_box(what, queue, false);
}

/* ---- Fills, none of which makes the host wait */

typedef struct fill {
    char *to;
    size_t pitch;
    uint32_t value;
    size_t value_bytes, count, height;
} fill;

static bool run_fill(const void *argument) {
    const fill *self = argument;
    size_t width = self->count * self->value_bytes;
    for (size_t row = 0; row < self->height; row++)
        for (size_t at = 0, bytes; at < width; at += bytes) {
            bytes = width - at;
            char *to = locate(self->to + row * self->pitch + at, &bytes, MAY_READ_AND_WRITE);
            if (!to)
                return false;
            if (self->value_bytes == 1)
                memset(to, (int)self->value, bytes);
            else
                for (size_t i = 0; i < bytes; i += self->value_bytes)
                    memcpy(to + i, &self->value, self->value_bytes);
        }
    return true;
}

static int queue_fill(stream *queue, fill what) {
    int code = call_begin_on(&queue);
    size_t width = what.count * what.value_bytes;
    if (code || width == 0 || what.height == 0)
        return call_end(code);
    if (((uintptr_t)what.to | what.pitch) % what.value_bytes ||
        (what.height > 1 && what.pitch < width) ||
        !memory_allows(what.to, (what.height - 1) * what.pitch + width, MAY_READ_AND_WRITE))
        return call_end(INVALID_VALUE);
    *(fill *)stream_queue(queue, run_fill, sizeof what) = what;
    return call_end(0);
}

#define FILLS(bits)                                                                                \
    int cuMemsetD2D##bits##Async(void *to, size_t pitch, uint##bits##_t value, size_t count,       \
                                 size_t height, stream *queue) {                                   \
        return queue_fill(queue, (fill){to, pitch, value, sizeof value, count, height});           \
    }                                                                                              \
    int cuMemsetD2D##bits##_v2(void *to, size_t pitch, uint##bits##_t value, size_t count,         \
                               size_t height) {                                                    \
        return cuMemsetD2D##bits##Async(to, pitch, value, count, height, NULL);                    \
    }                                                                                              \
    int cuMemsetD##bits##Async(void *to, uint##bits##_t value, size_t count, stream *queue) {      \
        return cuMemsetD2D##bits##Async(to, 0, value, count, 1, queue);                            \
    }                                                                                              \
    int cuMemsetD##bits##_v2(void *to, uint##bits##_t value, size_t count) {                       \
        return cuMemsetD2D##bits##Async(to, 0, value, count, 1, NULL);                             \
    }

FILLS(8)
FILLS(16)
FILLS(32)

int cuStreamWriteValue32_v2(stream *queue, void *to, uint32_t value, unsigned flags) {
    return cuMemsetD32Async(to, value, 1, queue);
}

/* Nothing else runs while a command does, so a value that has not yet arrived never will. */
static bool run_wait(const void *argument) {
    const fill *self = argument;
    size_t bytes = sizeof self->value;
    const uint32_t *word = (uint32_t *)locate(self->to, &bytes, MAY_READ);
    return word && (int32_t)(*word - self->value) >= 0;
}

int cuStreamWaitValue32_v2(stream *queue, void *word, uint32_t least, unsigned flags) {
    int code = call_begin_on(&queue);
    if (!code && (flags || !memory_allows(word, sizeof least, MAY_READ)))
        code = flags ? NOT_SUPPORTED : INVALID_VALUE;
    if (!code)
        *(fill *)stream_queue(queue, run_wait, sizeof(fill)) = (fill){word, .value = least};
    return call_end(code);
}

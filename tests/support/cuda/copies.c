/* Copies and fills. */
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum {
    MEMORY_TYPE_DEVICE = 2
};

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
    stream_queue(queue, run_copy, &what, sizeof what);
    return 0;
}

/* An upload from pageable memory, whose bytes were taken before the call returned. */
typedef struct staged_upload {
    char *to;
    size_t bytes;
    char staged[];
} staged_upload;

static bool run_staged_upload(const void *argument) {
    const staged_upload *self = argument;
    memcpy(self->to, self->staged, self->bytes);
    return true;
}

static int upload(stream *queue, copy what) {
    bool pageable;
    if (memory_check_host(what.from, what.bytes, false, &pageable) ||
        !memory_is_mapped(what.to, what.bytes))
        return INVALID_VALUE;
    counts.bytes_up += what.bytes;
    if (!pageable)
        return queue_copy(queue, what);
    counts.pageable_bytes += what.bytes;
    staged_upload *taken = object_create(sizeof *taken + what.bytes);
    *taken = (staged_upload){what.to, what.bytes};
    memcpy(taken->staged, what.from, what.bytes);
    stream_queue(queue, run_staged_upload, taken, sizeof *taken + what.bytes);
    object_destroy(taken);
    return 0;
}

/* A download into pageable memory has ended when the call returns. */
static int download(stream *queue, copy what) {
    bool pageable;
    if (memory_check_host(what.to, what.bytes, true, &pageable) ||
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
        stream_queue(queue, run_fill, &what, sizeof what);
    return call_end(code);
}

int cuMemsetD8Async(void *to, unsigned char value, size_t count, stream *queue) {
    return queue_fill(queue, (fill){to, value, sizeof value, count});
}

int cuMemsetD32Async(void *to, uint32_t value, size_t count, stream *queue) {
    return queue_fill(queue, (fill){to, value, sizeof value, count});
}

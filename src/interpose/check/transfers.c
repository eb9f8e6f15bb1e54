/* Reads, writes, copies and fills. */
#include "base/sizes.h"
#include "interpose/check/calls.h"
#include "interpose/check/memory.h"
#include "interpose/check/pending.h"
#include "interpose/guard.h"

#define WAIT_PARAMETERS cl_uint wait_count, const cl_event *waits, cl_event *event
#define WAIT_ARGUMENTS wait_count, waits, event

typedef enum use {
    READ_BY_HOST,
    WRITTEN_BY_HOST,
    READ_BY_DEVICE,
    WRITTEN_BY_DEVICE
} use;

static span line(size_t offset, size_t bytes) {
    return (span){offset, add_or_max(offset, bytes)};
}

/* From a box's first byte to its last. Empty for one that the driver will refuse anyway. */
static span box(const size_t *origin, const size_t *region, size_t row, size_t slice) {
    if (!origin || !region || !region[0] || !region[1] || !region[2])
        return (span){0, 0};
    uint64_t row_bytes = row ? row : region[0];
    uint64_t slice_bytes = slice ? slice : multiply_or_max(row_bytes, region[1]);
    uint64_t start = add_or_max(add_or_max(origin[0], multiply_or_max(origin[1], row_bytes)),
                                multiply_or_max(origin[2], slice_bytes));
    uint64_t bytes = add_or_max(add_or_max(region[0], multiply_or_max(region[1] - 1, row_bytes)),
                                multiply_or_max(region[2] - 1, slice_bytes));
    return (span){start, add_or_max(start, bytes)};
}

static cl_int admit_known(object *self, span part, use how) {
    bool writes = how == WRITTEN_BY_HOST || how == WRITTEN_BY_DEVICE;
    if (!memory_admit_span(self, part))
        return CL_INVALID_VALUE;
    if (how <= WRITTEN_BY_HOST && !memory_admit_host_access(self, !writes, writes))
        return CL_INVALID_OPERATION;
    const mapping *held = mapping_against(self, part, writes);
    if (held)
        report_mapped(held, current_call->entry->name, NULL, NULL);
    if (writes) {
        memory_mark_written(self, part);
        self->memory.root->memory.uploads++;
    }
    return CL_SUCCESS;
}

static cl_int admit(cl_mem memory, span part, use how) {
    lock();
    object *self = object_as(memory, MEMORY);
    cl_int code = self ? admit_known(self, part, how) : CL_SUCCESS;
    unlock();
    return code;
}

static cl_int admit_copy(cl_mem from, span source_part, cl_mem to, span target_part) {
    cl_int code = admit(from, source_part, READ_BY_DEVICE);
    return code ? code : admit(to, target_part, WRITTEN_BY_DEVICE);
}

static size_t pixel_bytes(cl_mem image) {
    size_t bytes = 0;
    (void)driver.clGetImageInfo(image, CL_IMAGE_ELEMENT_SIZE, sizeof bytes, &bytes, NULL);
    return bytes;
}

static size_t image_size(cl_mem image, cl_image_info name) {
    size_t size = 0;
    (void)driver.clGetImageInfo(image, name, sizeof size, &size, NULL);
    return size;
}

/* The layers of an array follow its last dimension. */
static bool admit_region(cl_mem image, const size_t *origin, const size_t *region) {
    size_t sizes[3] = {image_size(image, CL_IMAGE_WIDTH), image_size(image, CL_IMAGE_HEIGHT),
                       image_size(image, CL_IMAGE_DEPTH)};
    size_t layers = image_size(image, CL_IMAGE_ARRAY_SIZE);
    sizes[1] = max_u64(max_u64(sizes[1], sizes[1] > 1 ? 0 : layers), 1);
    sizes[2] = max_u64(max_u64(sizes[2], layers), 1);
    for (size_t d = 0; sizes[0] && origin && region && d < 3; d++) {
        if (add_or_max(origin[d], region[d]) <= sizes[d])
            continue;
        report(&(diagnosis){OUT_OF_BOUNDS, .fix = "Keep origin + region within the image. Both "
                                                  "count pixels, not bytes."},
               "%s reaches %zu pixels from %zu in dimension %zu, but the image has only %zu",
               current_call->entry->name, region[d], origin[d], d, sizes[d]);
        return false;
    }
    return true;
}

/* An image may be a view of a buffer, whose bytes then count as written. */
static cl_int admit_image(cl_mem image, const size_t *origin, const size_t *region, use how) {
    lock();
    object *self = object_as(image, MEMORY);
    cl_int code = !admit_region(image, origin, region) ? CL_INVALID_VALUE
                  : self                               ? admit_known(self, (span){0, 0}, how)
                                                       : CL_SUCCESS;
    if (self && (how == WRITTEN_BY_HOST || how == WRITTEN_BY_DEVICE))
        memory_mark_written(self, memory_whole(self));
    unlock();
    return code;
}

static span packed_pixels(cl_mem image, size_t offset, const size_t *region) {
    return region ? line(offset, multiply_or_max(multiply_or_max(pixel_bytes(image), region[0]),
                                                 multiply_or_max(region[1], region[2])))
                  : (span){0, 0};
}

/* `all` is the host memory that a transfer may touch. Between rows it may not, so only
 * `solid_bytes` at its start are watched. */
static cl_int note_host_side(cl_int code, cl_bool blocking, host_role direction, cl_mem memory,
                             const void *host, span all, size_t solid_bytes) {
    if (code != CL_SUCCESS)
        return code;
    const char *start = (const char *)host + all.begin;
    lock();
    if (direction == HOST_RECEIVES)
        pending_excuse_senders(start, all.end - all.begin);
    if (!blocking)
        pending_add(direction, object_as(memory, MEMORY), start, solid_bytes);
    unlock();
    return code;
}

static cl_int CL_API_CALL read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                      size_t offset, size_t bytes, void *host, WAIT_PARAMETERS) {
    cl_int code = admit(buffer, line(offset, bytes), READ_BY_HOST);
    if (!code)
        code =
            below.clEnqueueReadBuffer(queue, buffer, blocking, offset, bytes, host, WAIT_ARGUMENTS);
    return note_host_side(code, blocking, HOST_RECEIVES, buffer, host, line(0, bytes), bytes);
}

static cl_int CL_API_CALL write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                       size_t offset, size_t bytes, const void *host,
                                       WAIT_PARAMETERS) {
    cl_int code = admit(buffer, line(offset, bytes), WRITTEN_BY_HOST);
    if (!code)
        code = below.clEnqueueWriteBuffer(queue, buffer, blocking, offset, bytes, host,
                                          WAIT_ARGUMENTS);
    return note_host_side(code, blocking, HOST_SENDS, buffer, host, line(0, bytes), bytes);
}

static cl_int CL_API_CALL read_box(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                   const size_t *origin, const size_t *host_origin,
                                   const size_t *region, size_t row, size_t slice, size_t host_row,
                                   size_t host_slice, void *host, WAIT_PARAMETERS) {
    cl_int code = admit(buffer, box(origin, region, row, slice), READ_BY_HOST);
    if (!code)
        code =
            below.clEnqueueReadBufferRect(queue, buffer, blocking, origin, host_origin, region, row,
                                          slice, host_row, host_slice, host, WAIT_ARGUMENTS);
    return note_host_side(code, blocking, HOST_RECEIVES, buffer, host,
                          box(host_origin, region, host_row, host_slice), region ? region[0] : 0);
}

static cl_int CL_API_CALL write_box(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                    const size_t *origin, const size_t *host_origin,
                                    const size_t *region, size_t row, size_t slice, size_t host_row,
                                    size_t host_slice, const void *host, WAIT_PARAMETERS) {
    cl_int code = admit(buffer, box(origin, region, row, slice), WRITTEN_BY_HOST);
    if (!code)
        code =
            below.clEnqueueWriteBufferRect(queue, buffer, blocking, origin, host_origin, region,
                                           row, slice, host_row, host_slice, host, WAIT_ARGUMENTS);
    return note_host_side(code, blocking, HOST_SENDS, buffer, host,
                          box(host_origin, region, host_row, host_slice), region ? region[0] : 0);
}

static cl_int note_image_side(cl_int code, cl_bool blocking, host_role direction, cl_mem image,
                              const void *host, const size_t *region, size_t row, size_t slice) {
    if (code != CL_SUCCESS)
        return code;
    size_t origin[3] = {0}, in_bytes[3] = {region[0] * pixel_bytes(image), region[1], region[2]};
    return note_host_side(code, blocking, direction, image, host, box(origin, in_bytes, row, slice),
                          in_bytes[0]);
}

static cl_int CL_API_CALL read_image(cl_command_queue queue, cl_mem image, cl_bool blocking,
                                     const size_t *origin, const size_t *region, size_t row,
                                     size_t slice, void *host, WAIT_PARAMETERS) {
    cl_int code = admit_image(image, origin, region, READ_BY_HOST);
    if (!code)
        code = below.clEnqueueReadImage(queue, image, blocking, origin, region, row, slice, host,
                                        WAIT_ARGUMENTS);
    return note_image_side(code, blocking, HOST_RECEIVES, image, host, region, row, slice);
}

static cl_int CL_API_CALL write_image(cl_command_queue queue, cl_mem image, cl_bool blocking,
                                      const size_t *origin, const size_t *region, size_t row,
                                      size_t slice, const void *host, WAIT_PARAMETERS) {
    cl_int code = admit_image(image, origin, region, WRITTEN_BY_HOST);
    if (!code)
        code = below.clEnqueueWriteImage(queue, image, blocking, origin, region, row, slice, host,
                                         WAIT_ARGUMENTS);
    return note_image_side(code, blocking, HOST_SENDS, image, host, region, row, slice);
}

static cl_int CL_API_CALL copy_buffer(cl_command_queue queue, cl_mem from, cl_mem to,
                                      size_t from_offset, size_t to_offset, size_t bytes,
                                      WAIT_PARAMETERS) {
    cl_int code = admit_copy(from, line(from_offset, bytes), to, line(to_offset, bytes));
    return code ? code
                : below.clEnqueueCopyBuffer(queue, from, to, from_offset, to_offset, bytes,
                                            WAIT_ARGUMENTS);
}

static cl_int CL_API_CALL copy_box(cl_command_queue queue, cl_mem from, cl_mem to,
                                   const size_t *from_origin, const size_t *to_origin,
                                   const size_t *region, size_t from_row, size_t from_slice,
                                   size_t to_row, size_t to_slice, WAIT_PARAMETERS) {
    cl_int code = admit_copy(from, box(from_origin, region, from_row, from_slice), to,
                             box(to_origin, region, to_row, to_slice));
    return code ? code
                : below.clEnqueueCopyBufferRect(queue, from, to, from_origin, to_origin, region,
                                                from_row, from_slice, to_row, to_slice,
                                                WAIT_ARGUMENTS);
}

static cl_int CL_API_CALL copy_image(cl_command_queue queue, cl_mem from, cl_mem to,
                                     const size_t *from_origin, const size_t *to_origin,
                                     const size_t *region, WAIT_PARAMETERS) {
    cl_int code = admit_image(from, from_origin, region, READ_BY_DEVICE);
    if (!code)
        code = admit_image(to, to_origin, region, WRITTEN_BY_DEVICE);
    return code ? code
                : below.clEnqueueCopyImage(queue, from, to, from_origin, to_origin, region,
                                           WAIT_ARGUMENTS);
}

static cl_int CL_API_CALL copy_from_image(cl_command_queue queue, cl_mem image, cl_mem buffer,
                                          const size_t *origin, const size_t *region, size_t offset,
                                          WAIT_PARAMETERS) {
    cl_int code = admit_image(image, origin, region, READ_BY_DEVICE);
    if (!code)
        code = admit(buffer, packed_pixels(image, offset, region), WRITTEN_BY_DEVICE);
    return code ? code
                : below.clEnqueueCopyImageToBuffer(queue, image, buffer, origin, region, offset,
                                                   WAIT_ARGUMENTS);
}

static cl_int CL_API_CALL copy_to_image(cl_command_queue queue, cl_mem buffer, cl_mem image,
                                        size_t offset, const size_t *origin, const size_t *region,
                                        WAIT_PARAMETERS) {
    cl_int code = admit(buffer, packed_pixels(image, offset, region), READ_BY_DEVICE);
    if (!code)
        code = admit_image(image, origin, region, WRITTEN_BY_DEVICE);
    return code ? code
                : below.clEnqueueCopyBufferToImage(queue, buffer, image, offset, origin, region,
                                                   WAIT_ARGUMENTS);
}

static cl_int CL_API_CALL fill_buffer(cl_command_queue queue, cl_mem buffer, const void *pattern,
                                      size_t pattern_bytes, size_t offset, size_t bytes,
                                      WAIT_PARAMETERS) {
    cl_int code = admit(buffer, line(offset, bytes), WRITTEN_BY_DEVICE);
    return code ? code
                : below.clEnqueueFillBuffer(queue, buffer, pattern, pattern_bytes, offset, bytes,
                                            WAIT_ARGUMENTS);
}

static cl_int CL_API_CALL fill_image(cl_command_queue queue, cl_mem image, const void *colour,
                                     const size_t *origin, const size_t *region, WAIT_PARAMETERS) {
    cl_int code = admit_image(image, origin, region, WRITTEN_BY_DEVICE);
    return code ? code
                : below.clEnqueueFillImage(queue, image, colour, origin, region, WAIT_ARGUMENTS);
}

void check_transfers(cl_icd_dispatch *table) {
    table->clEnqueueReadBuffer = read_buffer;
    table->clEnqueueWriteBuffer = write_buffer;
    table->clEnqueueReadBufferRect = read_box;
    table->clEnqueueWriteBufferRect = write_box;
    table->clEnqueueReadImage = read_image;
    table->clEnqueueWriteImage = write_image;
    table->clEnqueueCopyBuffer = copy_buffer;
    table->clEnqueueCopyBufferRect = copy_box;
    table->clEnqueueCopyImage = copy_image;
    table->clEnqueueCopyImageToBuffer = copy_from_image;
    table->clEnqueueCopyBufferToImage = copy_to_image;
    table->clEnqueueFillBuffer = fill_buffer;
    table->clEnqueueFillImage = fill_image;
}

/* The commands that read, write, copy, fill and map memory. Each is described to the policy as a
 * list of the memory that it uses. */
#include <stdlib.h>

#include "interpose/opencl/front.h"

/* From a box's first byte to its last. Empty for a box that the driver will refuse anyway. */
static span box_span(const size_t *origin, const size_t *region, size_t row, size_t slice) {
    if (!origin || !volume_of(region))
        return (span){0, 0};
    uint64_t row_bytes = row ? row : region[0];
    uint64_t slice_bytes = slice ? slice : multiply_or_max(row_bytes, region[1]);
    uint64_t start = add_or_max(add_or_max(origin[0], multiply_or_max(origin[1], row_bytes)),
                                multiply_or_max(origin[2], slice_bytes));
    uint64_t bytes = add_or_max(add_or_max(region[0], multiply_or_max(region[1] - 1, row_bytes)),
                                multiply_or_max(region[2] - 1, slice_bytes));
    return span_at(start, bytes);
}

static memory_use use_range(cl_mem buffer, unsigned access, size_t offset, size_t bytes) {
    return (memory_use){buffer, .access = access, .bytes = span_at(offset, bytes), .volume = bytes};
}

static memory_use use_box(cl_mem buffer, unsigned access, const size_t *origin,
                          const size_t *region, size_t row, size_t slice) {
    return (memory_use){buffer, .access = access, .bytes = box_span(origin, region, row, slice),
                        .volume = volume_of(region)};
}

static memory_use use_image(cl_mem image, unsigned access, const size_t *origin,
                            const size_t *region) {
    lock();
    const object *known = object_as(image, MEMORY);
    size_t pixel_bytes = known && known->stands_in ? 0 : image_size(image, CL_IMAGE_ELEMENT_SIZE);
    unlock();
    uint64_t volume = multiply_or_max(volume_of(region), pixel_bytes);
    return (memory_use){
        image,           .access = access, .is_image = true, .volume = volume, .origin = origin,
        .region = region};
}

static memory_use use_address(const void *address, unsigned access, size_t bytes) {
    return (memory_use){(void *)address, .access = access, .is_address = true, .volume = bytes};
}

static unsigned access_of_map(cl_map_flags flags) {
    return (flags & CL_MAP_READ ? USE_READS : 0) |
           (flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) ? USE_WRITES : 0);
}

static struct host_side host_range(const void *host, size_t bytes) {
    return (struct host_side){addresses_at(host, bytes), bytes};
}

static struct host_side host_box(const void *host, const size_t *origin, const size_t *region,
                                 size_t row, size_t slice) {
    span offsets = box_span(origin, region, row, slice);
    return (struct host_side){{(uintptr_t)host + offsets.begin, (uintptr_t)host + offsets.end},
                              region ? region[0] : 0};
}

static struct host_side host_pixels(const void *host, const memory_use *image, size_t row,
                                    size_t slice) {
    if (!image->volume)
        return host_range(host, 0);
    const size_t *pixels = image->region;
    size_t origin[3] = {0},
           region[3] = {image->volume / pixels[1] / pixels[2], pixels[1], pixels[2]};
    return host_box(host, origin, region, row, slice);
}

static cl_int CL_API_CALL read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                      size_t offset, size_t bytes, void *host, WAIT_PARAMETERS) {
    memory_use use = use_range(buffer, USE_READS, offset, bytes);
    submission call = {
        queue, &use, 1, OPERATION_TRANSFER, blocking, .host = host_range(host, bytes)};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueReadBuffer(queue, use.passed, blocking, offset, bytes, host,
                                               WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                       size_t offset, size_t bytes, const void *host,
                                       WAIT_PARAMETERS) {
    memory_use use = use_range(buffer, USE_WRITES, offset, bytes);
    submission call = {
        queue, &use, 1, OPERATION_TRANSFER, blocking, .host = host_range(host, bytes)};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueWriteBuffer(queue, use.passed, blocking, offset, bytes, host,
                                                WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL read_box(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                   const size_t *origin, const size_t *host_origin,
                                   const size_t *region, size_t row, size_t slice, size_t host_row,
                                   size_t host_slice, void *host, WAIT_PARAMETERS) {
    memory_use use = use_box(buffer, USE_READS, origin, region, row, slice);
    submission call = {queue,    &use,
                       1,        OPERATION_TRANSFER,
                       blocking, .host = host_box(host, host_origin, region, host_row, host_slice)};
    while (submission_attempt(&call))
        call.code =
            driver.clEnqueueReadBufferRect(queue, use.passed, blocking, origin, host_origin, region,
                                           row, slice, host_row, host_slice, host, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL write_box(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                    const size_t *origin, const size_t *host_origin,
                                    const size_t *region, size_t row, size_t slice, size_t host_row,
                                    size_t host_slice, const void *host, WAIT_PARAMETERS) {
    memory_use use = use_box(buffer, USE_WRITES, origin, region, row, slice);
    submission call = {queue,    &use,
                       1,        OPERATION_TRANSFER,
                       blocking, .host = host_box(host, host_origin, region, host_row, host_slice)};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueWriteBufferRect(queue, use.passed, blocking, origin,
                                                    host_origin, region, row, slice, host_row,
                                                    host_slice, host, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL read_image(cl_command_queue queue, cl_mem image, cl_bool blocking,
                                     const size_t *origin, const size_t *region, size_t row,
                                     size_t slice, void *host, WAIT_PARAMETERS) {
    memory_use use = use_image(image, USE_READS, origin, region);
    submission call = {
        queue, &use, 1, OPERATION_TRANSFER, blocking, .host = host_pixels(host, &use, row, slice)};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueReadImage(queue, use.passed, blocking, origin, region, row,
                                              slice, host, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL write_image(cl_command_queue queue, cl_mem image, cl_bool blocking,
                                      const size_t *origin, const size_t *region, size_t row,
                                      size_t slice, const void *host, WAIT_PARAMETERS) {
    memory_use use = use_image(image, USE_WRITES, origin, region);
    submission call = {
        queue, &use, 1, OPERATION_TRANSFER, blocking, .host = host_pixels(host, &use, row, slice)};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueWriteImage(queue, use.passed, blocking, origin, region, row,
                                               slice, host, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL copy_svm(cl_command_queue queue, cl_bool blocking, void *to,
                                   const void *from, size_t bytes, WAIT_PARAMETERS) {
    memory_use uses[] = {use_address(to, USE_WRITES, bytes), use_address(from, USE_READS, bytes)};
    submission call = {queue, uses, 2, OPERATION_TRANSFER, .is_blocking = blocking};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueSVMMemcpy(queue, blocking, to, from, bytes, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL copy_buffer(cl_command_queue queue, cl_mem from, cl_mem to,
                                      size_t from_offset, size_t to_offset, size_t bytes,
                                      WAIT_PARAMETERS) {
    memory_use uses[] = {use_range(from, USE_READS, from_offset, bytes),
                         use_range(to, USE_WRITES, to_offset, bytes)};
    submission call = {queue, uses, 2, .operation = OPERATION_COPY};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueCopyBuffer(queue, uses[0].passed, uses[1].passed, from_offset,
                                               to_offset, bytes, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL copy_box(cl_command_queue queue, cl_mem from, cl_mem to,
                                   const size_t *from_origin, const size_t *to_origin,
                                   const size_t *region, size_t from_row, size_t from_slice,
                                   size_t to_row, size_t to_slice, WAIT_PARAMETERS) {
    memory_use uses[] = {use_box(from, USE_READS, from_origin, region, from_row, from_slice),
                         use_box(to, USE_WRITES, to_origin, region, to_row, to_slice)};
    submission call = {queue, uses, 2, .operation = OPERATION_COPY};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueCopyBufferRect(queue, uses[0].passed, uses[1].passed,
                                                   from_origin, to_origin, region, from_row,
                                                   from_slice, to_row, to_slice, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL copy_image(cl_command_queue queue, cl_mem from, cl_mem to,
                                     const size_t *from_origin, const size_t *to_origin,
                                     const size_t *region, WAIT_PARAMETERS) {
    memory_use uses[] = {use_image(from, USE_READS, from_origin, region),
                         use_image(to, USE_WRITES, to_origin, region)};
    submission call = {queue, uses, 2, .operation = OPERATION_COPY};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueCopyImage(queue, uses[0].passed, uses[1].passed, from_origin,
                                              to_origin, region, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL copy_from_image(cl_command_queue queue, cl_mem image, cl_mem buffer,
                                          const size_t *origin, const size_t *region, size_t offset,
                                          WAIT_PARAMETERS) {
    memory_use pixels = use_image(image, USE_READS, origin, region);
    memory_use uses[] = {pixels, use_range(buffer, USE_WRITES, offset, pixels.volume)};
    submission call = {queue, uses, 2, .operation = OPERATION_COPY};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueCopyImageToBuffer(queue, uses[0].passed, uses[1].passed, origin,
                                                      region, offset, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL copy_to_image(cl_command_queue queue, cl_mem buffer, cl_mem image,
                                        size_t offset, const size_t *origin, const size_t *region,
                                        WAIT_PARAMETERS) {
    memory_use pixels = use_image(image, USE_WRITES, origin, region);
    memory_use uses[] = {use_range(buffer, USE_READS, offset, pixels.volume), pixels};
    submission call = {queue, uses, 2, .operation = OPERATION_COPY};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueCopyBufferToImage(queue, uses[0].passed, uses[1].passed, offset,
                                                      origin, region, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL fill_buffer(cl_command_queue queue, cl_mem buffer, const void *pattern,
                                      size_t pattern_bytes, size_t offset, size_t bytes,
                                      WAIT_PARAMETERS) {
    memory_use use = use_range(buffer, USE_WRITES, offset, bytes);
    submission call = {queue, &use, 1, .operation = OPERATION_COPY};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueFillBuffer(queue, use.passed, pattern, pattern_bytes, offset,
                                               bytes, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL fill_image(cl_command_queue queue, cl_mem image, const void *colour,
                                     const size_t *origin, const size_t *region, WAIT_PARAMETERS) {
    memory_use use = use_image(image, USE_WRITES, origin, region);
    submission call = {queue, &use, 1, .operation = OPERATION_COPY};
    while (submission_attempt(&call))
        call.code =
            driver.clEnqueueFillImage(queue, use.passed, colour, origin, region, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL fill_svm(cl_command_queue queue, void *to, const void *pattern,
                                   size_t pattern_bytes, size_t bytes, WAIT_PARAMETERS) {
    memory_use use = use_address(to, USE_WRITES, bytes);
    submission call = {queue, &use, 1, .operation = OPERATION_COPY};
    while (submission_attempt(&call))
        call.code =
            driver.clEnqueueSVMMemFill(queue, to, pattern, pattern_bytes, bytes, WAIT_ARGUMENTS);
    return call.code;
}

static void *CL_API_CALL map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                    cl_map_flags flags, size_t offset, size_t bytes,
                                    WAIT_PARAMETERS, cl_int *code) {
    memory_use use = use_range(buffer, access_of_map(flags), offset, bytes);
    submission call = {queue, &use, 1, OPERATION_MAP, .is_blocking = blocking};
    while (submission_attempt(&call))
        call.mapped = driver.clEnqueueMapBuffer(queue, use.passed, blocking, flags, offset, bytes,
                                                WAIT_ARGUMENTS, &call.code);
    return created(call.mapped, call.code, code);
}

static void *CL_API_CALL map_image(cl_command_queue queue, cl_mem image, cl_bool blocking,
                                   cl_map_flags flags, const size_t *origin, const size_t *region,
                                   size_t *row, size_t *slice, WAIT_PARAMETERS, cl_int *code) {
    memory_use use = use_image(image, access_of_map(flags), origin, region);
    submission call = {queue, &use, 1, OPERATION_MAP, .is_blocking = blocking};
    while (submission_attempt(&call))
        call.mapped = driver.clEnqueueMapImage(queue, use.passed, blocking, flags, origin, region,
                                               row, slice, WAIT_ARGUMENTS, &call.code);
    return created(call.mapped, call.code, code);
}

static cl_int CL_API_CALL map_svm(cl_command_queue queue, cl_bool blocking, cl_map_flags flags,
                                  void *address, size_t bytes, WAIT_PARAMETERS) {
    memory_use use = use_address(address, access_of_map(flags), bytes);
    submission call = {queue, &use, 1, OPERATION_MAP, blocking, .mapped = address};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueSVMMap(queue, blocking, flags, address, bytes, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL unmap(cl_command_queue queue, cl_mem memory, void *address,
                                WAIT_PARAMETERS) {
    memory_use use = {.handle = memory};
    submission call = {queue, &use, 1, OPERATION_UNMAP, .mapped = address};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueUnmapMemObject(queue, use.passed, address, WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL unmap_svm(cl_command_queue queue, void *address, WAIT_PARAMETERS) {
    memory_use use = use_address(address, 0, 0);
    submission call = {queue, &use, 1, OPERATION_UNMAP, .mapped = address};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueSVMUnmap(queue, address, WAIT_ARGUMENTS);
    return call.code;
}

/* A command on a list of objects, with the list that the driver gets. */
typedef struct list_submission {
    submission call;
    const cl_mem *handles;
    cl_mem *passed;
} list_submission;

/* Works like submission_attempt, and also allocates and frees the lists. */
static bool list_attempt(list_submission *self) {
    submission *call = &self->call;
    if (!self->handles)
        call->count = 0;
    if (!call->was_prepared && call->count) {
        call->uses = calloc(call->count, sizeof *call->uses);
        self->passed = calloc(call->count, sizeof(cl_mem));
        for (size_t i = 0; call->uses && i < call->count; i++)
            call->uses[i] = (memory_use){self->handles[i], .access = USE_READS | USE_WRITES};
    }
    if (call->count && (!call->uses || !self->passed)) {
        call->code = CL_OUT_OF_HOST_MEMORY;
    } else if (submission_attempt(call)) {
        for (size_t i = 0; i < call->count; i++)
            self->passed[i] = call->uses[i].passed;
        return true;
    }
    free(call->uses);
    free(self->passed);
    return false;
}

static cl_int CL_API_CALL migrate(cl_command_queue queue, cl_uint count, const cl_mem *handles,
                                  cl_mem_migration_flags flags, WAIT_PARAMETERS) {
    list_submission list = {{queue, NULL, count, .operation = OPERATION_PLACE}, .handles = handles};
    list.call.wants_device = !(flags & CL_MIGRATE_MEM_OBJECT_HOST);
    while (list_attempt(&list))
        list.call.code = driver.clEnqueueMigrateMemObjects(
            queue, count, count ? list.passed : handles, flags, WAIT_ARGUMENTS);
    return list.call.code;
}

/* The driver overwrites the handles inside `arguments` with addresses, going by the list. */
static cl_int CL_API_CALL run_native(cl_command_queue queue, void(CL_CALLBACK *function)(void *),
                                     void *arguments, size_t bytes, cl_uint count,
                                     const cl_mem *handles, const void **places, WAIT_PARAMETERS) {
    list_submission list = {{queue, NULL, count, .operation = OPERATION_HOST_FUNCTION},
                            .handles = handles};
    while (list_attempt(&list))
        list.call.code =
            driver.clEnqueueNativeKernel(queue, function, arguments, bytes, count,
                                         count ? list.passed : handles, places, WAIT_ARGUMENTS);
    return list.call.code;
}

void install_transfer_calls(void) {
    tracked.clEnqueueReadBuffer = read_buffer;
    tracked.clEnqueueWriteBuffer = write_buffer;
    tracked.clEnqueueReadBufferRect = read_box;
    tracked.clEnqueueWriteBufferRect = write_box;
    tracked.clEnqueueReadImage = read_image;
    tracked.clEnqueueWriteImage = write_image;
    tracked.clEnqueueSVMMemcpy = copy_svm;
    tracked.clEnqueueCopyBuffer = copy_buffer;
    tracked.clEnqueueCopyBufferRect = copy_box;
    tracked.clEnqueueCopyImage = copy_image;
    tracked.clEnqueueCopyImageToBuffer = copy_from_image;
    tracked.clEnqueueCopyBufferToImage = copy_to_image;
    tracked.clEnqueueFillBuffer = fill_buffer;
    tracked.clEnqueueFillImage = fill_image;
    tracked.clEnqueueSVMMemFill = fill_svm;
    tracked.clEnqueueMapBuffer = map_buffer;
    tracked.clEnqueueMapImage = map_image;
    tracked.clEnqueueSVMMap = map_svm;
    tracked.clEnqueueUnmapMemObject = unmap;
    tracked.clEnqueueSVMUnmap = unmap_svm;
    tracked.clEnqueueMigrateMemObjects = migrate;
    tracked.clEnqueueNativeKernel = run_native;
}

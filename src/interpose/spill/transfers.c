/* The commands that read, write, copy, fill and map memory objects. */
#include <stdlib.h>

#include "base/sizes.h"
#include "interpose/spill/commands.h"
#include "interpose/spill/install.h"

static uint64_t volume(const size_t *region) {
    return region ? multiply_or_max(multiply_or_max(region[0], region[1]), region[2]) : 0;
}

static uint64_t image_bytes(cl_mem image, const size_t *region) {
    size_t pixel_bytes = 0;
    lock();
    const allocation *known = ledger_find(image);
    if (known && !is_stand_in(known))
        (void)driver.clGetImageInfo(image, CL_IMAGE_ELEMENT_SIZE, sizeof pixel_bytes, &pixel_bytes,
                                    NULL);
    unlock();
    return multiply_or_max(volume(region), pixel_bytes);
}

static use mapping(cl_mem object, cl_map_flags flags, uint64_t bytes) {
    return (use){.handle = object,
                 .maps = 1,
                 .only_reads = flags == CL_MAP_READ,
                 .written_bytes = flags == CL_MAP_READ ? 0 : bytes,
                 .read_bytes = flags & CL_MAP_READ ? bytes : 0};
}

static cl_int CL_API_CALL read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                      size_t offset, size_t bytes, void *host, cl_uint wait_count,
                                      const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = buffer, .only_reads = true, .read_bytes = bytes}};
    command call = {.queue = queue, .uses = uses, .count = 1, .blocking = blocking};
    while (command_attempt(&call))
        call.code = driver.clEnqueueReadBuffer(queue, uses[0].object, blocking, offset, bytes, host,
                                               wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                       size_t offset, size_t bytes, const void *host,
                                       cl_uint wait_count, const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = buffer, .written_bytes = bytes}};
    command call = {.queue = queue, .uses = uses, .count = 1, .blocking = blocking};
    while (command_attempt(&call))
        call.code = driver.clEnqueueWriteBuffer(queue, uses[0].object, blocking, offset, bytes,
                                                host, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL read_rectangle(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                         const size_t *origin, const size_t *host_origin,
                                         const size_t *region, size_t row_pitch, size_t slice_pitch,
                                         size_t host_row_pitch, size_t host_slice_pitch, void *host,
                                         cl_uint wait_count, const cl_event *waits,
                                         cl_event *event) {
    use uses[] = {{.handle = buffer, .only_reads = true, .read_bytes = volume(region)}};
    command call = {.queue = queue, .uses = uses, .count = 1, .blocking = blocking};
    while (command_attempt(&call))
        call.code = driver.clEnqueueReadBufferRect(
            queue, uses[0].object, blocking, origin, host_origin, region, row_pitch, slice_pitch,
            host_row_pitch, host_slice_pitch, host, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL write_rectangle(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                          const size_t *origin, const size_t *host_origin,
                                          const size_t *region, size_t row_pitch,
                                          size_t slice_pitch, size_t host_row_pitch,
                                          size_t host_slice_pitch, const void *host,
                                          cl_uint wait_count, const cl_event *waits,
                                          cl_event *event) {
    use uses[] = {{.handle = buffer, .written_bytes = volume(region)}};
    command call = {.queue = queue, .uses = uses, .count = 1, .blocking = blocking};
    while (command_attempt(&call))
        call.code = driver.clEnqueueWriteBufferRect(
            queue, uses[0].object, blocking, origin, host_origin, region, row_pitch, slice_pitch,
            host_row_pitch, host_slice_pitch, host, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL fill_buffer(cl_command_queue queue, cl_mem buffer, const void *pattern,
                                      size_t pattern_bytes, size_t offset, size_t bytes,
                                      cl_uint wait_count, const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = buffer}};
    command call = {.queue = queue, .uses = uses, .count = 1};
    while (command_attempt(&call))
        call.code = driver.clEnqueueFillBuffer(queue, uses[0].object, pattern, pattern_bytes,
                                               offset, bytes, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL copy_buffer(cl_command_queue queue, cl_mem from, cl_mem to,
                                      size_t from_offset, size_t to_offset, size_t bytes,
                                      cl_uint wait_count, const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = from, .only_reads = true}, {.handle = to}};
    command call = {.queue = queue, .uses = uses, .count = 2};
    while (command_attempt(&call))
        call.code = driver.clEnqueueCopyBuffer(queue, uses[0].object, uses[1].object, from_offset,
                                               to_offset, bytes, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL copy_rectangle(cl_command_queue queue, cl_mem from, cl_mem to,
                                         const size_t *from_origin, const size_t *to_origin,
                                         const size_t *region, size_t from_row_pitch,
                                         size_t from_slice_pitch, size_t to_row_pitch,
                                         size_t to_slice_pitch, cl_uint wait_count,
                                         const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = from, .only_reads = true}, {.handle = to}};
    command call = {.queue = queue, .uses = uses, .count = 2};
    while (command_attempt(&call))
        call.code = driver.clEnqueueCopyBufferRect(
            queue, uses[0].object, uses[1].object, from_origin, to_origin, region, from_row_pitch,
            from_slice_pitch, to_row_pitch, to_slice_pitch, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL read_image(cl_command_queue queue, cl_mem image, cl_bool blocking,
                                     const size_t *origin, const size_t *region, size_t row_pitch,
                                     size_t slice_pitch, void *host, cl_uint wait_count,
                                     const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = image, .only_reads = true, .read_bytes = image_bytes(image, region)}};
    command call = {.queue = queue, .uses = uses, .count = 1, .blocking = blocking};
    while (command_attempt(&call))
        call.code =
            driver.clEnqueueReadImage(queue, uses[0].object, blocking, origin, region, row_pitch,
                                      slice_pitch, host, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL write_image(cl_command_queue queue, cl_mem image, cl_bool blocking,
                                      const size_t *origin, const size_t *region, size_t row_pitch,
                                      size_t slice_pitch, const void *host, cl_uint wait_count,
                                      const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = image, .written_bytes = image_bytes(image, region)}};
    command call = {.queue = queue, .uses = uses, .count = 1, .blocking = blocking};
    while (command_attempt(&call))
        call.code =
            driver.clEnqueueWriteImage(queue, uses[0].object, blocking, origin, region, row_pitch,
                                       slice_pitch, host, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL fill_image(cl_command_queue queue, cl_mem image, const void *colour,
                                     const size_t *origin, const size_t *region, cl_uint wait_count,
                                     const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = image}};
    command call = {.queue = queue, .uses = uses, .count = 1};
    while (command_attempt(&call))
        call.code = driver.clEnqueueFillImage(queue, uses[0].object, colour, origin, region,
                                              wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL copy_image(cl_command_queue queue, cl_mem from, cl_mem to,
                                     const size_t *from_origin, const size_t *to_origin,
                                     const size_t *region, cl_uint wait_count,
                                     const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = from, .only_reads = true}, {.handle = to}};
    command call = {.queue = queue, .uses = uses, .count = 2};
    while (command_attempt(&call))
        call.code = driver.clEnqueueCopyImage(queue, uses[0].object, uses[1].object, from_origin,
                                              to_origin, region, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL copy_image_to_buffer(cl_command_queue queue, cl_mem from, cl_mem to,
                                               const size_t *origin, const size_t *region,
                                               size_t offset, cl_uint wait_count,
                                               const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = from, .only_reads = true}, {.handle = to}};
    command call = {.queue = queue, .uses = uses, .count = 2};
    while (command_attempt(&call))
        call.code = driver.clEnqueueCopyImageToBuffer(queue, uses[0].object, uses[1].object, origin,
                                                      region, offset, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL copy_buffer_to_image(cl_command_queue queue, cl_mem from, cl_mem to,
                                               size_t offset, const size_t *origin,
                                               const size_t *region, cl_uint wait_count,
                                               const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = from, .only_reads = true}, {.handle = to}};
    command call = {.queue = queue, .uses = uses, .count = 2};
    while (command_attempt(&call))
        call.code = driver.clEnqueueCopyBufferToImage(queue, uses[0].object, uses[1].object, offset,
                                                      origin, region, wait_count, waits, event);
    return call.code;
}

static cl_int CL_API_CALL unmap(cl_command_queue queue, cl_mem object, void *address,
                                cl_uint wait_count, const cl_event *waits, cl_event *event) {
    use uses[] = {{.handle = object, .maps = -1, .only_reads = true}};
    command call = {.queue = queue, .uses = uses, .count = 1};
    while (command_attempt(&call))
        call.code = driver.clEnqueueUnmapMemObject(queue, uses[0].object, address, wait_count,
                                                   waits, event);
    return call.code;
}

static void *CL_API_CALL map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                    cl_map_flags flags, size_t offset, size_t bytes,
                                    cl_uint wait_count, const cl_event *waits, cl_event *event,
                                    cl_int *code) {
    use uses[] = {mapping(buffer, flags, bytes)};
    command call = {.queue = queue, .uses = uses, .count = 1, .blocking = blocking};
    void *address = NULL;
    while (command_attempt(&call))
        address = driver.clEnqueueMapBuffer(queue, uses[0].object, blocking, flags, offset, bytes,
                                            wait_count, waits, event, &call.code);
    return created(address, call.code, code);
}

static void *CL_API_CALL map_image(cl_command_queue queue, cl_mem image, cl_bool blocking,
                                   cl_map_flags flags, const size_t *origin, const size_t *region,
                                   size_t *row_pitch, size_t *slice_pitch, cl_uint wait_count,
                                   const cl_event *waits, cl_event *event, cl_int *code) {
    use uses[] = {mapping(image, flags, image_bytes(image, region))};
    command call = {.queue = queue, .uses = uses, .count = 1, .blocking = blocking};
    void *address = NULL;
    while (command_attempt(&call))
        address =
            driver.clEnqueueMapImage(queue, uses[0].object, blocking, flags, origin, region,
                                     row_pitch, slice_pitch, wait_count, waits, event, &call.code);
    return created(address, call.code, code);
}

/* A command on a list of objects, and room for the driver's own list. */
typedef struct list_command {
    command call;
    cl_mem *objects;
} list_command;

static bool list_command_init(list_command *self, cl_command_queue queue, const cl_mem *handles,
                              cl_uint count) {
    count = handles ? count : 0;
    *self = (list_command){.call = {.queue = queue, .count = count}};
    if (count == 0)
        return true;
    self->call.uses = calloc(count, sizeof(use));
    self->objects = calloc(count, sizeof(cl_mem));
    if (!self->call.uses || !self->objects) {
        self->call.code = CL_OUT_OF_HOST_MEMORY;
        return false;
    }
    for (cl_uint i = 0; i < count; i++)
        self->call.uses[i].handle = handles[i];
    return true;
}

static bool list_command_attempt(list_command *self) {
    bool again = command_attempt(&self->call);
    for (size_t i = 0; again && i < self->call.count; i++)
        self->objects[i] = self->call.uses[i].object;
    return again;
}

static cl_int list_command_finish(list_command *self) {
    free(self->call.uses);
    free(self->objects);
    return self->call.code;
}

static cl_int CL_API_CALL migrate(cl_command_queue queue, cl_uint count, const cl_mem *handles,
                                  cl_mem_migration_flags flags, cl_uint wait_count,
                                  const cl_event *waits, cl_event *event) {
    list_command list;
    bool ready = list_command_init(&list, queue, handles, count);
    list.call.wants_device = !(flags & CL_MIGRATE_MEM_OBJECT_HOST);
    while (ready && list_command_attempt(&list))
        list.call.code = driver.clEnqueueMigrateMemObjects(queue, count, list.objects, flags,
                                                           wait_count, waits, event);
    return list_command_finish(&list);
}

/* The driver overwrites the handles inside `arguments` with addresses, going by the list. */
static cl_int CL_API_CALL run_native(cl_command_queue queue, void(CL_CALLBACK *function)(void *),
                                     void *arguments, size_t bytes, cl_uint count,
                                     const cl_mem *handles, const void **places, cl_uint wait_count,
                                     const cl_event *waits, cl_event *event) {
    list_command list;
    bool ready = list_command_init(&list, queue, handles, count);
    while (ready && list_command_attempt(&list))
        list.call.code = driver.clEnqueueNativeKernel(queue, function, arguments, bytes, count,
                                                      count ? list.objects : handles, places,
                                                      wait_count, waits, event);
    return list_command_finish(&list);
}

void transfers_install(cl_icd_dispatch *table) {
    table->clEnqueueReadBuffer = read_buffer;
    table->clEnqueueWriteBuffer = write_buffer;
    table->clEnqueueReadBufferRect = read_rectangle;
    table->clEnqueueWriteBufferRect = write_rectangle;
    table->clEnqueueFillBuffer = fill_buffer;
    table->clEnqueueCopyBuffer = copy_buffer;
    table->clEnqueueCopyBufferRect = copy_rectangle;
    table->clEnqueueReadImage = read_image;
    table->clEnqueueWriteImage = write_image;
    table->clEnqueueFillImage = fill_image;
    table->clEnqueueCopyImage = copy_image;
    table->clEnqueueCopyImageToBuffer = copy_image_to_buffer;
    table->clEnqueueCopyBufferToImage = copy_buffer_to_image;
    table->clEnqueueUnmapMemObject = unmap;
    table->clEnqueueMapBuffer = map_buffer;
    table->clEnqueueMapImage = map_image;
    table->clEnqueueMigrateMemObjects = migrate;
    table->clEnqueueNativeKernel = run_native;
}

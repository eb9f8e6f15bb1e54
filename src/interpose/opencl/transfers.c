/* The commands that read, write, copy, fill and map memory. Each is described to the policy as a
 * list of the memory that it uses. Most descriptions stand in entries.def, beside the parameters.
 */
#include <stdlib.h>

#include "interpose/opencl/front.h"

/* A pitch of zero stands for rows, or slices, that follow one another without a gap. */
static box_pitches pitches_of(const size_t *region, size_t row, size_t slice) {
    if (!region)
        return (box_pitches){0};
    row = row ? row : region[0];
    return (box_pitches){row, slice ? slice : multiply_or_max(row, region[1])};
}

span box_span(const size_t *origin, const size_t *region, box_pitches pitches) {
    if (!origin || !volume_of(region))
        return (span){0, 0};
    uint64_t start = add_or_max(add_or_max(origin[0], multiply_or_max(origin[1], pitches.row)),
                                multiply_or_max(origin[2], pitches.slice));
    uint64_t bytes = add_or_max(add_or_max(region[0], multiply_or_max(region[1] - 1, pitches.row)),
                                multiply_or_max(region[2] - 1, pitches.slice));
    return span_at(start, bytes);
}

static memory_use use_range(cl_mem *buffer, unsigned access, size_t offset, size_t bytes) {
    return (memory_use){*buffer,        NULL, buffer, access, .bytes = span_at(offset, bytes),
                        .volume = bytes};
}

static memory_use use_box(cl_mem *buffer, unsigned access, const size_t *origin,
                          const size_t *region, size_t row, size_t slice) {
    box_pitches pitches = pitches_of(region, row, slice);
    return (memory_use){*buffer,
                        NULL,
                        buffer,
                        access,
                        .bytes = box_span(origin, region, pitches),
                        .volume = volume_of(region),
                        .origin = origin,
                        .region = region,
                        .pitches = pitches};
}

/* The loader finds a command's driver through the queue, but a query's driver through the image. So
 * a handle that is no object must not be queried: the command would merely have failed. */
static uint64_t image_bytes(cl_mem image, const size_t *region) {
    lock();
    const object *known = object_as(image, MEMORY);
    bool can_query = known ? !known->is_proxy : objects_escaped(MEMORY);
    size_t pixel_bytes = can_query ? image_size(image, CL_IMAGE_ELEMENT_SIZE) : 0;
    unlock();
    return multiply_or_max(volume_of(region), pixel_bytes);
}

static memory_use use_image(cl_mem *image, unsigned access, const size_t *origin,
                            const size_t *region) {
    memory_use use = {*image, NULL, image, access, .origin = origin, .region = region};
    use.is_image = true;
    use.volume = image_bytes(*image, region);
    return use;
}

static memory_use use_address(const void *address, unsigned access, size_t bytes) {
    return (memory_use){(void *)address, .access = access, .is_address = true, .volume = bytes};
}

static struct host_side host_range(const void *host, size_t bytes) {
    return (struct host_side){addresses_at(host, bytes), .row_bytes = bytes};
}

static struct host_side host_box(const void *host, const size_t *origin, const size_t *region,
                                 size_t row, size_t slice) {
    box_pitches pitches = pitches_of(region, row, slice);
    span offsets = box_span(host ? origin : NULL, region, pitches);
    return (struct host_side){{(uintptr_t)host + offsets.begin, (uintptr_t)host + offsets.end},
                              region ? region[0] : 0,
                              pitches};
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

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ITEMS_OF(...) __VA_ARGS__
#define MEMORY_ENTRY(version, type, name, parameters, arguments, used, ...)                        \
    static cl_int CL_API_CALL submit_##name parameters {                                           \
        memory_use uses[] = {ITEMS_OF used};                                                       \
        submission call = {queue, uses, COUNT_OF(uses), __VA_ARGS__};                              \
        while (submission_attempt(&call))                                                          \
            call.code = driver.name arguments;                                                     \
        return call.code;                                                                          \
    }
#include "interpose/opencl/entries.def"
// NOLINTEND(bugprone-macro-parentheses)

static void *CL_API_CALL map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                    cl_map_flags flags, size_t offset, size_t bytes,
                                    WAIT_PARAMETERS, cl_int *code) {
    memory_use use = use_range(&buffer, access_of_map(flags), offset, bytes);
    submission call = {queue, &use, 1, OPERATION_MAP, .is_blocking = blocking};
    while (submission_attempt(&call))
        call.mapped = driver.clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, bytes,
                                                WAIT_ARGUMENTS, &call.code);
    return created(call.mapped, call.code, code);
}

static void *CL_API_CALL map_image(cl_command_queue queue, cl_mem image, cl_bool blocking,
                                   cl_map_flags flags, const size_t *origin, const size_t *region,
                                   size_t *row, size_t *slice, WAIT_PARAMETERS, cl_int *code) {
    memory_use use = use_image(&image, access_of_map(flags), origin, region);
    submission call = {queue, &use, 1, OPERATION_MAP, .is_blocking = blocking};
    while (submission_attempt(&call))
        call.mapped = driver.clEnqueueMapImage(queue, image, blocking, flags, origin, region, row,
                                               slice, WAIT_ARGUMENTS, &call.code);
    return created(call.mapped, call.code, code);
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
        for (size_t i = 0; call->uses && self->passed && i < call->count; i++) {
            self->passed[i] = self->handles[i];
            call->uses[i] = use_range(&self->passed[i], USE_READS | USE_WRITES, 0, 0);
        }
    }
    if (call->count && (!call->uses || !self->passed))
        call->code = CL_OUT_OF_HOST_MEMORY;
    else if (submission_attempt(call))
        return true;
    free(call->uses);
    free(self->passed);
    return false;
}

static cl_int CL_API_CALL migrate(cl_command_queue queue, cl_uint count, const cl_mem *handles,
                                  cl_mem_migration_flags flags, WAIT_PARAMETERS) {
    list_submission list = {{queue, NULL, count, .operation = OPERATION_PLACE}, .handles = handles};
    list.call.order = (command_order){CL_COMMAND_MIGRATE_MEM_OBJECTS, WAIT_ARGUMENTS};
    list.call.wants_device = !(flags & CL_MIGRATE_MEM_OBJECT_HOST);
    while (list_attempt(&list))
        list.call.code = driver.clEnqueueMigrateMemObjects(
            queue, count, count ? list.passed : handles, flags, WAIT_ARGUMENTS);
    return list.call.code;
}

static void CL_CALLBACK on_native_end(cl_event event, cl_int status, void *user) {
    (void)event, (void)status, (void)user;
    host_function_ended();
}

/* The driver overwrites the handles inside `arguments` with addresses, going by the list. If the
 * callback never comes, as on PoCL after a cancelled command, the function counts as running for
 * good, so queues get only brief waits. The flush lets the function end while a call waits. */
static cl_int CL_API_CALL run_native(cl_command_queue queue, void(CL_CALLBACK *function)(void *),
                                     void *arguments, size_t bytes, cl_uint count,
                                     const cl_mem *handles, const void **places, WAIT_PARAMETERS) {
    list_submission list = {{queue, NULL, count, .operation = OPERATION_HOST_FUNCTION},
                            .handles = handles};
    cl_event own_event = NULL;
    event = event ? event : &own_event;
    while (list_attempt(&list)) {
        host_function_submitted();
        list.call.code =
            driver.clEnqueueNativeKernel(queue, function, arguments, bytes, count,
                                         count ? list.passed : handles, places, WAIT_ARGUMENTS);
        if (list.call.code != CL_SUCCESS)
            host_function_ended();
    }
    if (list.call.code != CL_SUCCESS)
        return list.call.code;
    (void)driver.clSetEventCallback(*event, CL_COMPLETE, on_native_end, NULL);
    (void)driver.clFlush(queue);
    if (own_event)
        (void)driver.clReleaseEvent(own_event);
    return CL_SUCCESS;
}

void install_transfer_calls(void) {
#define MEMORY_ENTRY(version, type, name, ...) tracked.name = submit_##name;
#include "interpose/opencl/entries.def"
    tracked.clEnqueueMapBuffer = map_buffer;
    tracked.clEnqueueMapImage = map_image;
    tracked.clEnqueueMigrateMemObjects = migrate;
    tracked.clEnqueueNativeKernel = run_native;
}

/* Launches: the arguments' state, the sizes, and the memory that a group needs. */
#include <stdio.h>

#include "base/sizes.h"
#include "interpose/check/calls.h"
#include "interpose/check/capturing.h"
#include "interpose/check/devices.h"
#include "interpose/check/memory.h"
#include "interpose/guard.h"

typedef struct shape_text {
    char text[72];
} shape_text;

/* Programs find a group size by trying: a refusal is excused if another size ran in its place. */
static struct attempt {
    const kernel *kernel;
    launch_shape shape;
    uint64_t local_bytes;
} last_refused, last_run;

/* The findings on the attempts since the last launch that ran. */
static struct {
    finding_record *refusals[16];
    size_t count;
} streak;

static shape_text spelled(const launch_shape *shape, const uint64_t sizes[3]) {
    shape_text result = {""};
    for (size_t d = 0, length = 0; d < shape->dimensions; d++) {
        (void)snprintf(result.text + length, sizeof result.text - length, "%s%" PRIu64,
                       d ? "x" : "", sizes[d]);
        length = strlen(result.text);
    }
    return result;
}

static uint64_t local_arguments_bytes(const kernel *self) {
    uint64_t bytes = 0;
    for (cl_uint i = 0; i < self->count; i++)
        if (self->arguments[i].state == HOLDS_LOCAL)
            bytes = add_or_max(bytes, self->arguments[i].bytes);
    return bytes;
}

static void study_on_device(kernel *self, cl_kernel handle, const device *target) {
    cl_ulong local_bytes = 0;
    self->device = target;
    if (driver.clGetKernelWorkGroupInfo(handle, target->handle, CL_KERNEL_WORK_GROUP_SIZE,
                                        sizeof self->most_items, &self->most_items, NULL))
        self->most_items = SIZE_MAX;
    if (driver.clGetKernelWorkGroupInfo(handle, target->handle, CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
                                        sizeof self->required, self->required, NULL))
        self->required[0] = 0;
    (void)driver.clGetKernelWorkGroupInfo(handle, target->handle, CL_KERNEL_LOCAL_MEM_SIZE,
                                          sizeof local_bytes, &local_bytes, NULL);
    self->own_local_bytes = subtract_or_zero(local_bytes, local_arguments_bytes(self));
}

static cl_int check_set(const kernel *self, cl_uint index) {
    const argument *given = &self->arguments[index];
    diagnosis about = {ARGUMENT, .kernel = self->name, .argument = given->name};
    if (given->state == SPOILED || (given->state == UNSET && self->misnumbered)) {
        blame(NULL);
        return CL_INVALID_KERNEL_ARGS;
    }
    if (given->state == UNSET) {
        about.fix = "Set every argument with clSetKernelArg before the launch.";
        report(&about, "%s: argument %u (%s) of %s was never set (CL_INVALID_KERNEL_ARGS)",
               current_call->entry->name, index, given->name, self->name);
        return CL_INVALID_KERNEL_ARGS;
    }
    const object *held = given->object;
    bool replaced = given->state == HOLDS_OBJECT && held->serial != given->serial;
    if (given->state != HOLDS_OBJECT || (!replaced && (held->references || held->lent)))
        return CL_SUCCESS;
    about.mistake = LIFETIME;
    about.fix =
        "Keep it until the last launch that uses it: a kernel does not retain its arguments.";
    about.other_site = replaced ? 0 : held->released_at;
    about.other_role = "released";
    report(&about, "%s: argument %u (%s) of %s was released after it was set",
           current_call->entry->name, index, given->name, self->name);
    return CL_INVALID_MEM_OBJECT;
}

static void check_memory_argument(const kernel *self, const argument *given) {
    const object *memory = argument_memory(given);
    const limit *most = &self->device->constant;
    if (!memory)
        return;
    const mapping *held = mapping_against(memory, memory_whole(memory), false);
    if (!held && argument_may_be_written(given) &&
        (held = mapping_against(memory, memory_whole(memory), true)) &&
        !source_may_write(self->source, self->name, given->name))
        held = NULL;
    if (held)
        report_mapped(held, self->name, self->name, given->name);
    if (given->constant && memory->memory.bytes > most->value)
        report(&(diagnosis){OVER_ALLOCATION, .kernel = self->name, .argument = given->name,
                            .fix = "Declare the parameter `global const`, or pass less."},
               "constant argument %s of %s has %" PRIu64 " bytes, but %s has %" PRIu64
               " bytes of constant memory",
               given->name, self->name, memory->memory.bytes, most->device, most->value);
}

static cl_int check_arguments(const kernel *self) {
    cl_int first = CL_SUCCESS;
    cl_uint constants = 0;
    for (cl_uint i = 0; i < self->count && first == CL_SUCCESS; i++)
        first = check_set(self, i);
    for (cl_uint i = 0; i < self->count && first == CL_SUCCESS; i++) {
        check_memory_argument(self, &self->arguments[i]);
        constants += self->arguments[i].constant;
    }
    if (self->device->constant_arguments && constants > self->device->constant_arguments)
        report(&(diagnosis){OVER_ALLOCATION, .kernel = self->name,
                            .fix = "Declare some of them `global const`."},
               "%s has %u constant arguments, but %s allows %" PRIu64, self->name, constants,
               self->device->name, self->device->constant_arguments);
    return first;
}

static cl_int refuse_shape(const kernel *self, const launch_shape *shape, cl_int code,
                           const char *problem, const char *fix) {
    report(&(diagnosis){LAUNCH_SIZE, .kernel = self->name, .fix = fix},
           "%s of %s with global size %s and local size %s: %s (%s)", current_call->entry->name,
           self->name, spelled(shape, shape->global).text,
           shape->local[0] ? spelled(shape, shape->local).text : "0", problem, code_name(code));
    return code;
}

static bool may_be_uneven(const kernel *self) {
    return self->device->uneven_groups &&
           (!self->source || (strstr(self->source->options, "-cl-std=CL") &&
                              !strstr(self->source->options, "-cl-std=CL1") &&
                              !strstr(self->source->options, "-cl-uniform-work-group-size")));
}

static cl_int check_dimension(const kernel *self, const launch_shape *shape, size_t d) {
    char problem[256];
    if (self->required[0] && shape->local[d] != self->required[d]) {
        (void)snprintf(problem, sizeof problem, "the kernel requires groups of %zux%zux%zu",
                       self->required[0], self->required[1], self->required[2]);
        return refuse_shape(self, shape, CL_INVALID_WORK_GROUP_SIZE, problem,
                            "Pass the local size that reqd_work_group_size names.");
    }
    if (shape->local[d] > self->device->items[d]) {
        (void)snprintf(problem, sizeof problem, "%s allows %zu in dimension %zu",
                       self->device->name, self->device->items[d], d);
        return refuse_shape(self, shape, CL_INVALID_WORK_ITEM_SIZE, problem,
                            "Keep within CL_DEVICE_MAX_WORK_ITEM_SIZES.");
    }
    if (shape->local[d] && (shape->global[d] % shape->local[d] == 0 || may_be_uneven(self)))
        return CL_SUCCESS;
    (void)snprintf(problem, sizeof problem,
                   "%" PRIu64 " does not divide %" PRIu64 " in dimension %zu", shape->local[d],
                   shape->global[d], d);
    return refuse_shape(self, shape, CL_INVALID_WORK_GROUP_SIZE, problem,
                        "Round the global size up to whole groups, and let the kernel skip the "
                        "surplus items; or pass NULL as the local size.");
}

static cl_int check_group(const kernel *self, const launch_shape *shape) {
    const limit *most = &self->device->group;
    uint64_t items =
        multiply_or_max(shape->local[0], multiply_or_max(shape->local[1], shape->local[2]));
    if (items > min_u64(most->value, self->most_items)) {
        char problem[256];
        (void)snprintf(problem, sizeof problem,
                       "a group has %" PRIu64 " items, but %s allows this kernel %" PRIu64, items,
                       most->device, min_u64(most->value, self->most_items));
        return refuse_shape(
            self, shape, CL_INVALID_WORK_GROUP_SIZE, problem,
            "Keep the product of the local sizes within CL_KERNEL_WORK_GROUP_SIZE.");
    }
    cl_int code = CL_SUCCESS;
    for (size_t d = 0; d < 3 && code == CL_SUCCESS; d++)
        code = check_dimension(self, shape, d);
    return code;
}

static cl_int check_local_memory(const kernel *self) {
    const limit *most = &self->device->local;
    uint64_t passed = local_arguments_bytes(self), all = add_or_max(passed, self->own_local_bytes);
    if (all <= most->value)
        return CL_SUCCESS;
    const argument *largest = NULL;
    for (cl_uint i = 0; i < self->count; i++)
        if (self->arguments[i].state == HOLDS_LOCAL &&
            (!largest || self->arguments[i].bytes > largest->bytes))
            largest = &self->arguments[i];
    report(&(diagnosis){LOCAL_MEMORY, .kernel = self->name,
                        .argument = largest ? largest->name : NULL,
                        .fix = "Size local memory for one work-group, not for the whole problem; "
                               "use smaller groups or tiles."},
           "%s needs %" PRIu64 " bytes of local memory (%" PRIu64 " in arguments, %" PRIu64
           " of its own), but %s has %" PRIu64,
           self->name, all, passed, self->own_local_bytes, most->device, most->value);
    return CL_OUT_OF_RESOURCES;
}

static struct attempt attempt_of(const launch *self) {
    return (struct attempt){self->kernel, self->shape, local_arguments_bytes(self->kernel)};
}

static bool is_alternative(const struct attempt *a, const struct attempt *b) {
    bool same_groups = memcmp(a->shape.local, b->shape.local, sizeof a->shape.local) == 0;
    return a->kernel == b->kernel && (!same_groups || a->local_bytes != b->local_bytes) &&
           memcmp(a->shape.global, b->shape.global, sizeof a->shape.global) == 0;
}

static void note_refusal(const launch *self) {
    finding_record *refusal = current_call->explanation;
    if (!refusal || (refusal->mistake != LAUNCH_SIZE && refusal->mistake != LOCAL_MEMORY))
        return;
    struct attempt refused = attempt_of(self);
    if (!is_alternative(&refused, &last_refused))
        streak.count = 0;
    bool listed = streak.count && streak.refusals[streak.count - 1] == refusal;
    if (!listed && streak.count < COUNT_OF(streak.refusals))
        streak.refusals[streak.count++] = refusal;
    last_refused = refused;
    if (is_alternative(&last_refused, &last_run))
        refusal->certainty = SUSPECT;
}

static void note_run(const launch *self) {
    last_run = attempt_of(self);
    for (size_t i = 0; i < streak.count && is_alternative(&last_refused, &last_run); i++)
        streak.refusals[i]->certainty = SUSPECT;
    streak.count = 0;
    objects_note_work();
}

/* Also after a refusal: reading what it failed to write would only follow from that. */
static void mark_outputs(const kernel *self) {
    for (cl_uint i = 0; i < self->count; i++) {
        object *memory = argument_memory(&self->arguments[i]);
        if (memory && memory->references && !self->arguments[i].read_only)
            memory_mark_written(memory, memory_whole(memory));
    }
}

static cl_int check_launch(const launch *self, bool has_local) {
    cl_int code = check_arguments(self->kernel);
    if (code == CL_SUCCESS && has_local)
        code = check_group(self->kernel, &self->shape);
    return code ? code : check_local_memory(self->kernel);
}

static cl_int begin(launch *self, cl_kernel handle, bool has_local) {
    lock();
    const object *queue = current_call->position.queue;
    self->kernel = queue && queue->queue_device ? kernel_of(handle) : NULL;
    if (self->kernel && self->kernel->device != queue->queue_device)
        study_on_device(self->kernel, handle, queue->queue_device);
    cl_int code = self->kernel ? check_launch(self, has_local) : CL_SUCCESS;
    unlock();
    if (self->kernel && code == CL_SUCCESS && !self->kernel->misnumbered)
        capture_launch(self);
    return code;
}

static cl_int end(const launch *self, cl_int code) {
    if (!self->kernel)
        return code;
    lock();
    if (!current_call->explained && code <= CL_INVALID_WORK_DIMENSION &&
        (code >= CL_INVALID_GLOBAL_OFFSET || code == CL_INVALID_GLOBAL_WORK_SIZE))
        (void)refuse_shape(self->kernel, &self->shape, code, "the driver refuses these sizes",
                           "Pass sizes above zero, and the local size that the kernel requires.");
    if (code == CL_SUCCESS)
        note_run(self);
    else
        note_refusal(self);
    mark_outputs(self->kernel);
    unlock();
    return code;
}

static cl_int refuse_dimensions(cl_kernel handle, cl_uint dimensions, const size_t *global) {
    lock();
    const kernel *known = kernel_of(handle);
    report(&(diagnosis){LAUNCH_SIZE, .kernel = known ? known->name : NULL,
                        .fix = "Pass 1, 2 or 3 dimensions, and a global size for each."},
           "clEnqueueNDRangeKernel of %s has %u dimensions%s", known ? known->name : "a kernel",
           dimensions, global ? "" : " and no global size");
    unlock();
    return global ? CL_INVALID_WORK_DIMENSION : CL_INVALID_GLOBAL_WORK_SIZE;
}

static cl_int CL_API_CALL enqueue_range(cl_command_queue queue, cl_kernel handle,
                                        cl_uint dimensions, const size_t *offset,
                                        const size_t *global, const size_t *local,
                                        cl_uint wait_count, const cl_event *waits,
                                        cl_event *event) {
    if (dimensions < 1 || dimensions > 3 || !global)
        return refuse_dimensions(handle, dimensions, global);
    launch self = {
        .queue = queue, .wait_count = wait_count, .waits = waits, .shape.dimensions = dimensions};
    for (size_t d = 0; d < 3; d++) {
        self.shape.offset[d] = d < dimensions && offset ? offset[d] : 0;
        self.shape.global[d] = d < dimensions ? global[d] : 1;
        self.shape.local[d] = !local ? 0 : d < dimensions ? local[d] : 1;
    }
    cl_int code = begin(&self, handle, local != NULL);
    if (code == CL_SUCCESS)
        code = below.clEnqueueNDRangeKernel(queue, handle, dimensions, offset, global, local,
                                            wait_count, waits, event);
    return end(&self, code);
}

static cl_int CL_API_CALL enqueue_task(cl_command_queue queue, cl_kernel handle, cl_uint wait_count,
                                       const cl_event *waits, cl_event *event) {
    launch self = {.queue = queue,
                   .wait_count = wait_count,
                   .waits = waits,
                   .shape = {.dimensions = 1, .global = {1, 1, 1}, .local = {1, 1, 1}}};
    cl_int code = begin(&self, handle, true);
    if (code == CL_SUCCESS)
        code = below.clEnqueueTask(queue, handle, wait_count, waits, event);
    return end(&self, code);
}

static cl_int CL_API_CALL enqueue_native(cl_command_queue queue,
                                         void(CL_CALLBACK *function)(void *), void *block,
                                         size_t block_bytes, cl_uint count, const cl_mem *buffers,
                                         const void **places, cl_uint wait_count,
                                         const cl_event *waits, cl_event *event) {
    lock();
    for (cl_uint i = 0; buffers && i < count; i++) {
        object *memory = object_as(buffers[i], MEMORY);
        if (memory)
            memory_mark_written(memory, memory_whole(memory));
    }
    unlock();
    return below.clEnqueueNativeKernel(queue, function, block, block_bytes, count, buffers, places,
                                       wait_count, waits, event);
}

void check_launches(cl_icd_dispatch *table) {
    capturing_start();
    table->clEnqueueNDRangeKernel = enqueue_range;
    table->clEnqueueTask = enqueue_task;
    table->clEnqueueNativeKernel = enqueue_native;
}

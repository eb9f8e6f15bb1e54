/* Launches: the arguments' state, the sizes, and the memory that a group needs. */
#include <stdio.h>
#include <stdlib.h>

#include "interpose/check/examination.h"

typedef struct shape_text {
    char text[72];
} shape_text;

/* Programs find a group size by trying: a refusal is excused if another size ran in its place. */
typedef struct launch_attempt {
    const tracked_kernel *kernel;
    launch_shape shape;
    uint64_t local_bytes;
} launch_attempt;

static launch_attempt last_refused, last_run;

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

static uint64_t local_arguments_bytes(const tracked_kernel *self) {
    uint64_t bytes = 0;
    for (cl_uint i = 0; i < self->count; i++)
        if (self->arguments[i].state == HOLDS_LOCAL)
            bytes = add_or_max(bytes, self->arguments[i].bytes);
    return bytes;
}

static void study_on_device(const checked_launch *self) {
    cl_kernel kernel = self->call->kernel->handle;
    cl_device_id device = self->device->handle;
    checked_kernel *facts = self->facts;
    cl_ulong local_bytes = 0;
    if (driver.clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_WORK_GROUP_SIZE,
                                        sizeof facts->most_items, &facts->most_items, NULL))
        facts->most_items = SIZE_MAX;
    if (driver.clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
                                        sizeof facts->required, facts->required, NULL))
        facts->required[0] = 0;
    (void)driver.clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_LOCAL_MEM_SIZE,
                                          sizeof local_bytes, &local_bytes, NULL);
    facts->own_local_bytes = subtract_or_zero(local_bytes, local_arguments_bytes(self->kernel));
}

static cl_int check_set(const checked_launch *self, cl_uint index) {
    const kernel_argument *given = &self->kernel->arguments[index];
    diagnosis about = {ARGUMENT, .kernel = self->kernel->name, .argument = given->name};
    if (given->state == HOLDS_REFUSED ||
        (given->state == HOLDS_NOTHING && self->facts->misnumbered)) {
        blame(NULL);
        return CL_INVALID_KERNEL_ARGS;
    }
    if (given->state == HOLDS_NOTHING) {
        about.fix = "Set every argument with clSetKernelArg before the launch.";
        report(&about, "%s: argument %u (%s) of %s was never set (CL_INVALID_KERNEL_ARGS)",
               current_call->name, index, given->name, self->kernel->name);
        return CL_INVALID_KERNEL_ARGS;
    }
    const object *held = given->object;
    if (!held || (held->handle && (held->references || held->is_borrowed)))
        return CL_SUCCESS;
    about.mistake = LIFETIME;
    about.fix =
        "Keep it until the last launch that uses it: a kernel does not retain its arguments.";
    about.other_site = held->handle ? checked(held)->released_at : 0;
    about.other_role = "released";
    report(&about, "%s: argument %u (%s) of %s was released after it was set", current_call->name,
           index, given->name, self->kernel->name);
    return CL_INVALID_MEM_OBJECT;
}

static void check_memory_argument(const checked_launch *self, cl_uint index) {
    const kernel_argument *given = &self->kernel->arguments[index];
    const object *memory = argument_memory(given);
    const device_limit *most = &self->device->constant;
    if (!memory)
        return;
    const writing writes = argument_writing(self, index);
    const memory_mapping *held = mapping_against(memory, memory_whole(memory), writes != NO_WRITES);
    if (held)
        report_mapped(held, held->writes || writes == WRITES ? PROVEN : SUSPECT, self->kernel->name,
                      self->kernel->name, given->name);
    if (given->is_constant && memory->memory.bytes > most->value)
        report(&(diagnosis){OVER_ALLOCATION, .kernel = self->kernel->name, .argument = given->name,
                            .fix = "Declare the parameter `global const`, or pass less."},
               "constant argument %s of %s has %" PRIu64 " bytes, but %s has %" PRIu64
               " bytes of constant memory",
               given->name, self->kernel->name, memory->memory.bytes, most->device, most->value);
}

static cl_int check_arguments(checked_launch *self) {
    cl_int first = CL_SUCCESS;
    cl_uint constants = 0;
    for (cl_uint i = 0; i < self->kernel->count && first == CL_SUCCESS; i++)
        first = check_set(self, i);
    if (first == CL_SUCCESS)
        self->examined = examine_kernel(self);
    for (cl_uint i = 0; i < self->kernel->count && first == CL_SUCCESS; i++) {
        first = argument_admit_layout(self, i);
        check_memory_argument(self, i);
        constants += self->kernel->arguments[i].is_constant;
    }
    if (self->device->constant_arguments && constants > self->device->constant_arguments)
        report(&(diagnosis){OVER_ALLOCATION, .kernel = self->kernel->name,
                            .fix = "Declare some of them `global const`."},
               "%s has %u constant arguments, but %s allows %" PRIu64, self->kernel->name,
               constants, self->device->name, self->device->constant_arguments);
    return first;
}

static cl_int refuse_shape(const checked_launch *self, cl_int code, const char *problem,
                           const char *fix) {
    const launch_shape *shape = &self->shape;
    report(&(diagnosis){LAUNCH_SIZE, .kernel = self->kernel->name, .fix = fix},
           "%s of %s with global size %s and local size %s: %s (%s)", current_call->name,
           self->kernel->name, spelled(shape, shape->global).text,
           shape->local[0] ? spelled(shape, shape->local).text : "0", problem, code_name(code));
    return code;
}

static bool may_be_uneven(const checked_launch *self) {
    return self->device->uneven_groups &&
           (!self->source || (strstr(self->source->options, "-cl-std=CL") &&
                              !strstr(self->source->options, "-cl-std=CL1") &&
                              !strstr(self->source->options, "-cl-uniform-work-group-size")));
}

static cl_int check_dimension(const checked_launch *self, size_t d) {
    const launch_shape *shape = &self->shape;
    const size_t *required = self->facts->required;
    char problem[256];
    if (required[0] && shape->local[d] != required[d]) {
        (void)snprintf(problem, sizeof problem, "the kernel requires groups of %zux%zux%zu",
                       required[0], required[1], required[2]);
        return refuse_shape(self, CL_INVALID_WORK_GROUP_SIZE, problem,
                            "Pass the local size that reqd_work_group_size names.");
    }
    if (shape->local[d] > self->device->items[d]) {
        (void)snprintf(problem, sizeof problem, "%s allows %zu in dimension %zu",
                       self->device->name, self->device->items[d], d);
        return refuse_shape(self, CL_INVALID_WORK_ITEM_SIZE, problem,
                            "Keep within CL_DEVICE_MAX_WORK_ITEM_SIZES.");
    }
    if (shape->local[d] && (shape->global[d] % shape->local[d] == 0 || may_be_uneven(self)))
        return CL_SUCCESS;
    (void)snprintf(problem, sizeof problem,
                   "%" PRIu64 " does not divide %" PRIu64 " in dimension %zu", shape->local[d],
                   shape->global[d], d);
    return refuse_shape(self, CL_INVALID_WORK_GROUP_SIZE, problem,
                        "Round the global size up to whole groups, and let the kernel skip the "
                        "surplus items; or pass NULL as the local size.");
}

static cl_int check_group(const checked_launch *self) {
    const device_limit *most = &self->device->group;
    const uint64_t *local = self->shape.local;
    uint64_t items = product_or_max(local);
    uint64_t allowed = min_u64(most->value, self->facts->most_items);
    if (items > allowed) {
        char problem[256];
        (void)snprintf(problem, sizeof problem,
                       "a group has %" PRIu64 " items, but %s allows this kernel %" PRIu64, items,
                       most->device, allowed);
        return refuse_shape(
            self, CL_INVALID_WORK_GROUP_SIZE, problem,
            "Keep the product of the local sizes within CL_KERNEL_WORK_GROUP_SIZE.");
    }
    cl_int code = CL_SUCCESS;
    for (size_t d = 0; d < 3 && code == CL_SUCCESS; d++)
        code = check_dimension(self, d);
    return code;
}

static cl_int check_local_memory(const checked_launch *self) {
    const device_limit *most = &self->device->local;
    uint64_t passed = local_arguments_bytes(self->kernel),
             all = add_or_max(passed, self->facts->own_local_bytes);
    if (all <= most->value)
        return CL_SUCCESS;
    const kernel_argument *largest = NULL;
    for (cl_uint i = 0; i < self->kernel->count; i++)
        if (self->kernel->arguments[i].state == HOLDS_LOCAL &&
            (!largest || self->kernel->arguments[i].bytes > largest->bytes))
            largest = &self->kernel->arguments[i];
    report(&(diagnosis){LOCAL_MEMORY, .kernel = self->kernel->name,
                        .argument = largest ? largest->name : NULL,
                        .fix = "Size local memory for one work-group, not for the whole problem; "
                               "use smaller groups or tiles."},
           "%s needs %" PRIu64 " bytes of local memory (%" PRIu64 " in arguments, %" PRIu64
           " of its own), but %s has %" PRIu64,
           self->kernel->name, all, passed, self->facts->own_local_bytes, most->device,
           most->value);
    return CL_OUT_OF_RESOURCES;
}

static bool is_alternative(const launch_attempt *a, const launch_attempt *b) {
    bool same_groups = memcmp(a->shape.local, b->shape.local, sizeof a->shape.local) == 0;
    return a->kernel == b->kernel && (!same_groups || a->local_bytes != b->local_bytes) &&
           memcmp(a->shape.global, b->shape.global, sizeof a->shape.global) == 0;
}

static void note_refusal(const launch_attempt *refused) {
    finding_record *refusal = current_call->explanation;
    if (!refusal || (refusal->mistake != LAUNCH_SIZE && refusal->mistake != LOCAL_MEMORY))
        return;
    if (!is_alternative(refused, &last_refused))
        streak.count = 0;
    bool listed = streak.count && streak.refusals[streak.count - 1] == refusal;
    if (!listed && streak.count < COUNT_OF(streak.refusals))
        streak.refusals[streak.count++] = refusal;
    last_refused = *refused;
    if (is_alternative(&last_refused, &last_run))
        refusal->certainty = SUSPECT;
}

static void note_run(const launch_attempt *run) {
    last_run = *run;
    for (size_t i = 0; i < streak.count && is_alternative(&last_refused, &last_run); i++)
        streak.refusals[i]->certainty = SUSPECT;
    streak.count = 0;
    objects_note_work();
}

static bool has_sizes(const launch_request *request) {
    return request->dimensions >= 1 && request->dimensions <= 3 && request->global;
}

/* False if the launch cannot be checked, because its kernel or its queue is unknown. */
static bool describe_launch(const submission *call, checked_launch *self) {
    const launch_request *request = call->launch;
    checked_device *device = device_of_queue(call->queue);
    if (!device || !call->kernel)
        return false;
    checked_object *state = checked(call->kernel);
    *self = (checked_launch){call,           &call->kernel->kernel,
                             &state->kernel, state->source,
                             device,         .shape.dimensions = request->dimensions};
    for (size_t d = 0; d < 3; d++) {
        bool is_given = d < request->dimensions;
        self->shape.offset[d] = is_given && request->offset ? request->offset[d] : 0;
        self->shape.global[d] = is_given ? request->global[d] : 1;
        self->shape.local[d] = !request->local ? 0 : is_given ? request->local[d] : 1;
    }
    if (state->device != device)
        study_on_device(self);
    state->device = device;
    return true;
}

/* The checks that look into the kernel. */
static void check_code(checked_launch *self) {
    const api_call before = *current_call;
    if (self->examined)
        images_check(self);
    examined_launch *examined = examine_launch(self);
    if (examined)
        self->strays = bounds_check(self, examined);
    /* Memory that is still mapped has been reported, and would also count as a race. */
    if (before.explained)
        free(examined);
    else
        races_add_launch(self, examined);
    capture_launch(self);
    /* None of these findings would explain a refusal by the driver. */
    current_call->explained = before.explained;
    current_call->explanation = before.explanation;
}

cl_int launch_admit(const submission *call) {
    const launch_request *request = call->launch;
    if (!has_sizes(request)) {
        const char *name = call->kernel ? call->kernel->kernel.name : NULL;
        report(&(diagnosis){LAUNCH_SIZE, .kernel = name,
                            .fix = "Pass 1, 2 or 3 dimensions, and a global size for each."},
               "clEnqueueNDRangeKernel of %s has %u dimensions%s", name ? name : "a kernel",
               request->dimensions, request->global ? "" : " and no global size");
        return request->global ? CL_INVALID_WORK_DIMENSION : CL_INVALID_GLOBAL_WORK_SIZE;
    }
    checked_launch self;
    if (!describe_launch(call, &self))
        return CL_SUCCESS;
    cl_int code = check_arguments(&self);
    if (code || (request->local && (code = check_group(&self))) ||
        (code = check_local_memory(&self)))
        return code;
    if (!self.facts->misnumbered)
        check_code(&self);
    return CL_SUCCESS;
}

void launch_conclude(const submission *call) {
    checked_launch self;
    cl_int code = call->code;
    if (!has_sizes(call->launch) || !describe_launch(call, &self))
        return;
    if (!current_call->explained && code <= CL_INVALID_WORK_DIMENSION &&
        (code >= CL_INVALID_GLOBAL_OFFSET || code == CL_INVALID_GLOBAL_WORK_SIZE))
        (void)refuse_shape(&self, code, "the driver refuses these sizes",
                           "Pass sizes above zero, and the local size that the kernel requires.");
    launch_attempt attempt = {self.kernel, self.shape, local_arguments_bytes(self.kernel)};
    if (code == CL_SUCCESS)
        note_run(&attempt);
    else
        note_refusal(&attempt);
    /* The outputs of a refused launch count as written too, or reading them would be reported. */
    for (cl_uint i = 0; i < self.kernel->count; i++) {
        const object *memory = argument_memory(&self.kernel->arguments[i]);
        if (memory && memory->references && !self.kernel->arguments[i].is_read_only)
            memory_mark_written(memory, memory_whole(memory));
    }
}

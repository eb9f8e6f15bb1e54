/* Kernels: their parameters, the arguments that the program sets, and their launches. */
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "interpose/opencl/front.h"

/* The size of a scalar or vector type, or of what a pointer to one points at. Zero for others. */
static size_t size_of_type(const char *type) {
    static const struct {
        const char *name;
        size_t bytes;
    } scalars[] = {{"char", 1}, {"short", 2}, {"int", 4},   {"long", 8},
                   {"half", 2}, {"float", 4}, {"double", 8}};
    type += starts_with(type, "unsigned ") ? strlen("unsigned ") : *type == 'u';
    for (size_t i = 0; i < COUNT_OF(scalars); i++) {
        if (!starts_with(type, scalars[i].name))
            continue;
        char *rest;
        size_t width = strtoul(type + strlen(scalars[i].name), &rest, 10);
        bool is_vector = width == 2 || width == 3 || width == 4 || width == 8 || width == 16;
        if ((!*rest || same_string(rest, "*")) && (is_vector || width == 0))
            return scalars[i].bytes * (width == 3 ? 4 : max_u64(width, 1));
    }
    return 0;
}

static parameter_kind kind_taken(const char *type, cl_uint space, cl_uint access) {
    if (same_string(type, "sampler_t"))
        return TAKES_SAMPLER;
    if (starts_with(type, "image") && ends_with(type, "_t"))
        return TAKES_IMAGE;
    if (space == CL_KERNEL_ARG_ADDRESS_LOCAL)
        return TAKES_LOCAL;
    if (access != CL_KERNEL_ARG_ACCESS_NONE || same_string(type, "queue_t"))
        return TAKES_UNKNOWN;
    return space == CL_KERNEL_ARG_ADDRESS_PRIVATE ? TAKES_VALUE : TAKES_BUFFER;
}

static bool ask(cl_kernel handle, cl_uint index, cl_uint name, size_t capacity, void *value) {
    return driver.clGetKernelArgInfo(handle, index, name, capacity, value, NULL) == CL_SUCCESS;
}

static void describe_parameter(cl_kernel handle, cl_uint index, kernel_argument *self) {
    cl_uint space, access;
    cl_kernel_arg_type_qualifier qualifiers;
    if (!ask(handle, index, CL_KERNEL_ARG_NAME, sizeof self->name, self->name) || !*self->name)
        (void)snprintf(self->name, sizeof self->name, "#%u", index);
    if (!ask(handle, index, CL_KERNEL_ARG_TYPE_NAME, sizeof self->type, self->type) ||
        !ask(handle, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space, &space) ||
        !ask(handle, index, CL_KERNEL_ARG_ACCESS_QUALIFIER, sizeof access, &access) ||
        !ask(handle, index, CL_KERNEL_ARG_TYPE_QUALIFIER, sizeof qualifiers, &qualifiers))
        return;
    self->takes = kind_taken(self->type, space, access);
    self->is_constant = space == CL_KERNEL_ARG_ADDRESS_CONSTANT;
    self->is_read_only = self->is_constant || qualifiers & CL_KERNEL_ARG_TYPE_CONST ||
                         access == CL_KERNEL_ARG_ACCESS_READ_ONLY;
    self->element_bytes = size_of_type(self->type);
}

cl_int describe_kernel(cl_kernel handle, tracked_kernel *self) {
    cl_uint count;
    size_t bytes;
    cl_int code = driver.clGetKernelInfo(handle, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    if (code || (code = driver.clGetKernelInfo(handle, CL_KERNEL_FUNCTION_NAME, 0, NULL, &bytes)))
        return code;
    self->name = calloc(add_or_max(bytes, 1), 1);
    self->arguments = calloc(max_u64(count, 1), sizeof *self->arguments);
    if (!self->name || !self->arguments)
        return CL_OUT_OF_HOST_MEMORY;
    self->count = count;
    for (cl_uint i = 0; active_policy->wants_details && i < count; i++)
        describe_parameter(handle, i, &self->arguments[i]);
    return driver.clGetKernelInfo(handle, CL_KERNEL_FUNCTION_NAME, bytes, self->name, NULL);
}

static kernel_argument *argument_at(const object *kernel, cl_uint index) {
    return kernel && index < kernel->kernel.count ? &kernel->kernel.arguments[index] : NULL;
}

/* A proxy without a driver object is set as NULL, which still has the driver check the index. */
static cl_int set_proxy(cl_kernel handle, cl_uint index, object *memory, kernel_argument *noted) {
    void *passed = NULL;
    cl_int code = memory->has_ended ? CL_SUCCESS : active_policy->resolve(memory, &passed);
    if (code || (code = driver.clSetKernelArg(handle, index, sizeof passed, &passed)))
        return code;
    if (noted)
        noted->generation = passed ? memory->memory.root->memory.generation : 0;
    return CL_SUCCESS;
}

cl_int refresh_arguments(object *kernel) {
    cl_int code = CL_SUCCESS;
    for (cl_uint i = 0; code == CL_SUCCESS && i < kernel->kernel.count; i++) {
        kernel_argument *given = &kernel->kernel.arguments[i];
        object *held = given->object;
        if (held && held->is_proxy && given->generation != held->memory.root->memory.generation)
            code = set_proxy(kernel->handle, i, held, given);
    }
    return code;
}

static cl_int set_value(cl_kernel handle, const argument_change *change) {
    kernel_argument *noted = change->argument;
    parameter_kind takes = noted ? noted->takes : TAKES_UNKNOWN;
    void *bits = handle_in(change->bytes, change->value);
    /* Where the parameter is not described, a value is taken for memory if its bits match. */
    object *held = object_as(bits, takes == TAKES_SAMPLER ? SAMPLER : MEMORY);
    cl_int code = held && held->is_proxy
                      ? set_proxy(handle, change->index, held, noted)
                      : driver.clSetKernelArg(handle, change->index, change->bytes, change->value);
    if (code != CL_SUCCESS || !noted)
        return code;
    if (held)
        argument_set(noted, HOLDS_OBJECT, 0, NULL, held);
    else if (takes == TAKES_VALUE || takes == TAKES_LOCAL || takes == TAKES_UNKNOWN)
        argument_set(noted, change->value ? HOLDS_BYTES : HOLDS_LOCAL, change->bytes, change->value,
                     NULL);
    else
        argument_set(noted, bits ? HOLDS_FOREIGN : HOLDS_NULL, change->bytes, NULL, NULL);
    return CL_SUCCESS;
}

static cl_int set_address(cl_kernel handle, const argument_change *change) {
    cl_int code = driver.clSetKernelArgSVMPointer(handle, change->index, change->value);
    if (code != CL_SUCCESS || !change->argument)
        return code;
    object *held = svm_holding(change->value);
    if (held)
        argument_set(change->argument, HOLDS_OBJECT, svm_part(held, change->value, 0).begin, NULL,
                     held);
    else
        argument_set(change->argument, change->value ? HOLDS_FOREIGN : HOLDS_NULL, 0, NULL, NULL);
    return CL_SUCCESS;
}

static cl_int change_argument(cl_kernel handle, argument_change *change) {
    lock();
    cl_int code = find_or_adopt(handle, KERNEL, &change->kernel);
    change->argument = argument_at(change->kernel, change->index);
    if (change->kernel && active_policy->admit_argument)
        code = active_policy->admit_argument(change);
    if (code == CL_SUCCESS)
        code = change->is_address ? set_address(handle, change) : set_value(handle, change);
    if (code != CL_SUCCESS && change->kernel && active_policy->argument_refused)
        active_policy->argument_refused(change, code);
    unlock();
    return code;
}

static cl_int CL_API_CALL set_argument(cl_kernel handle, cl_uint index, size_t bytes,
                                       const void *value) {
    return change_argument(handle,
                           &(argument_change){.index = index, .bytes = bytes, .value = value});
}

static cl_int CL_API_CALL set_svm_argument(cl_kernel handle, cl_uint index, const void *address) {
    return change_argument(
        handle, &(argument_change){.index = index, .value = address, .is_address = true});
}

static cl_int CL_API_CALL set_execution_info(cl_kernel handle, cl_kernel_exec_info name,
                                             size_t bytes, const void *value) {
    lock();
    object *self = object_as(handle, KERNEL);
    if (self)
        self->kernel.follows_pointers = true;
    unlock();
    return driver.clSetKernelExecInfo(handle, name, bytes, value);
}

/* The driver reads the arguments when it clones, so they are refreshed first. The lock keeps the
 * buffers in place meanwhile. */
static cl_kernel CL_API_CALL clone_kernel(cl_kernel handle, cl_int *code_out) {
    lock();
    object *original = object_as(handle, KERNEL);
    cl_int code = original ? refresh_arguments(original) : CL_SUCCESS;
    cl_kernel made = code == CL_SUCCESS ? driver.clCloneKernel(handle, &code) : NULL;
    object *clone = track(KERNEL, made, handle, MADE_BY_CORE_API);
    if (made && !clone) {
        (void)driver.clReleaseKernel(made);
        code = CL_OUT_OF_HOST_MEMORY;
    }
    kernel_argument *from, *to;
    for (cl_uint i = 0; (from = argument_at(original, i)) && (to = argument_at(clone, i)); i++) {
        argument_set(to, from->state, from->bytes, from->value, from->object);
        to->generation = from->generation;
        to->refusal = from->refusal;
        clone->kernel.follows_pointers = original->kernel.follows_pointers;
    }
    unlock();
    return created(made, code, code_out);
}

static cl_int CL_API_CALL create_all_kernels(cl_program program, cl_uint capacity,
                                             cl_kernel *kernels, cl_uint *count) {
    cl_uint own_count = 0;
    count = count ? count : &own_count;
    cl_int code = driver.clCreateKernelsInProgram(program, capacity, kernels, count);
    for (size_t i = 0; code == CL_SUCCESS && kernels && i < min_u64(capacity, *count); i++)
        (void)track(KERNEL, kernels[i], program, MADE_BY_CORE_API);
    return code;
}

/* Both kinds of launch refuse a NULL kernel themselves, since some drivers crash on it. */
static cl_int CL_API_CALL launch_range(cl_command_queue queue, cl_kernel handle, cl_uint dimensions,
                                       const size_t *offset, const size_t *global,
                                       const size_t *local, WAIT_PARAMETERS) {
    if (!handle)
        return CL_INVALID_KERNEL;
    memory_use uses[FEW_USES];
    launch_request request = {handle, dimensions, offset, global, local, 0};
    submission call = {queue, uses, .operation = OPERATION_LAUNCH,
                       ORDER_AS(CL_COMMAND_NDRANGE_KERNEL), .launch = &request};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueNDRangeKernel(queue, handle, dimensions, offset, global, local,
                                                  WAIT_ARGUMENTS);
    return call.code;
}

static cl_int CL_API_CALL launch_task(cl_command_queue queue, cl_kernel handle, WAIT_PARAMETERS) {
    static const size_t one = 1;
    if (!handle)
        return CL_INVALID_KERNEL;
    memory_use uses[FEW_USES];
    launch_request request = {handle, 1, NULL, &one, &one, 0};
    submission call = {queue, uses, .operation = OPERATION_LAUNCH, ORDER_AS(CL_COMMAND_TASK),
                       .launch = &request};
    while (submission_attempt(&call))
        call.code = driver.clEnqueueTask(queue, handle, WAIT_ARGUMENTS);
    return call.code;
}

char *program_text(cl_program program, cl_device_id target, cl_uint name) {
    size_t bytes = 0;
    cl_int code = target ? driver.clGetProgramBuildInfo(program, target, name, 0, NULL, &bytes)
                         : driver.clGetProgramInfo(program, name, 0, NULL, &bytes);
    char *found = code == CL_SUCCESS && bytes > 1 ? calloc(1, bytes + 1) : NULL;
    if (!found)
        return NULL;
    code = target ? driver.clGetProgramBuildInfo(program, target, name, bytes, found, NULL)
                  : driver.clGetProgramInfo(program, name, bytes, found, NULL);
    if (code == CL_SUCCESS)
        return found;
    free(found);
    return NULL;
}

void install_kernel_calls(void) {
    tracked.clSetKernelArg = set_argument;
    tracked.clSetKernelArgSVMPointer = set_svm_argument;
    tracked.clSetKernelExecInfo = set_execution_info;
    tracked.clCloneKernel = clone_kernel;
    tracked.clCreateKernelsInProgram = create_all_kernels;
    tracked.clEnqueueNDRangeKernel = launch_range;
    tracked.clEnqueueTask = launch_task;
}

#include "interpose/check/kernels.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "interpose/check/arguments.h"
#include "interpose/check/calls.h"
#include "interpose/check/memory.h"
#include "interpose/guard.h"

/* Of a scalar or a vector, or a pointer to one. Zero for any other type. */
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
        size_t lanes = strtoul(type + strlen(scalars[i].name), &rest, 10);
        bool is_vector = lanes == 2 || lanes == 3 || lanes == 4 || lanes == 8 || lanes == 16;
        if ((!*rest || strcmp(rest, "*") == 0) && (is_vector || lanes == 0))
            return scalars[i].bytes * (lanes == 3 ? 4 : max_u64(lanes, 1));
    }
    return 0;
}

static parameter_kind kind_taken(const char *type, cl_uint space, cl_uint access) {
    if (strcmp(type, "sampler_t") == 0)
        return TAKES_SAMPLER;
    if (starts_with(type, "image") && ends_with(type, "_t"))
        return TAKES_IMAGE;
    if (space == CL_KERNEL_ARG_ADDRESS_LOCAL)
        return TAKES_LOCAL;
    if (access != CL_KERNEL_ARG_ACCESS_NONE || strcmp(type, "queue_t") == 0)
        return TAKES_UNKNOWN;
    return space == CL_KERNEL_ARG_ADDRESS_PRIVATE ? TAKES_VALUE : TAKES_BUFFER;
}

static bool ask(cl_kernel handle, cl_uint index, cl_uint name, size_t capacity, void *value) {
    return driver.clGetKernelArgInfo(handle, index, name, capacity, value, NULL) == CL_SUCCESS;
}

static void study_parameter(cl_kernel handle, cl_uint index, argument *self) {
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
    self->constant = space == CL_KERNEL_ARG_ADDRESS_CONSTANT;
    self->read_only = self->constant || qualifiers & CL_KERNEL_ARG_TYPE_CONST ||
                      access == CL_KERNEL_ARG_ACCESS_READ_ONLY;
    self->element_bytes = size_of_type(self->type);
}

static const source *source_of(cl_kernel handle) {
    cl_program program = NULL;
    (void)driver.clGetKernelInfo(handle, CL_KERNEL_PROGRAM, sizeof(cl_program), &program, NULL);
    const object *known = object_find(program);
    return known && known->kind == PROGRAM ? known->program.source : NULL;
}

void kernel_adopt(object *owner) {
    cl_uint count;
    if (driver.clGetKernelInfo(owner->handle, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL))
        return;
    kernel *self = owner->kernel = calloc(1, sizeof *self + count * sizeof(argument));
    if (!self)
        return;
    if (driver.clGetKernelInfo(owner->handle, CL_KERNEL_FUNCTION_NAME, sizeof self->name,
                               self->name, NULL) != CL_SUCCESS)
        copy_string(self->name, sizeof self->name, "a kernel");
    self->count = count;
    self->source = source_of(owner->handle);
    for (cl_uint i = 0; i < count; i++)
        study_parameter(owner->handle, i, &self->arguments[i]);
}

void kernel_forget(object *owner) {
    for (cl_uint i = 0; owner->kernel && i < owner->kernel->count; i++)
        free(owner->kernel->arguments[i].value);
    free(owner->kernel);
    owner->kernel = NULL;
}

kernel *kernel_of(cl_kernel handle) {
    const object *owner = object_as(handle, KERNEL);
    return owner ? owner->kernel : NULL;
}

object *argument_memory(const argument *self) {
    bool holds = self->state == HOLDS_OBJECT && self->object->serial == self->serial;
    return holds && (self->object->kind == MEMORY || self->object->kind == SVM) ? self->object
                                                                                : NULL;
}

bool argument_may_be_written(const argument *self) {
    const object *memory = argument_memory(self);
    return memory && !self->read_only && !(memory->memory.flags & CL_MEM_READ_ONLY);
}

static void hold_object(argument *self, object *held) {
    self->state = HOLDS_OBJECT;
    self->object = held;
    self->serial = held->serial;
}

static void hold_bytes(argument *self, size_t bytes, const void *value) {
    void *room =
        self->value && self->bytes == bytes ? self->value : realloc(self->value, bytes + 1);
    self->state = room ? HOLDS_BYTES : HOLDS_FOREIGN;
    if (room)
        self->value = memcpy(room, value, bytes);
}

static void hold(argument *self, size_t bytes, const void *value) {
    void *handle = handle_in(bytes, value);
    object *held = object_as(handle, self->takes == TAKES_SAMPLER ? SAMPLER : MEMORY);
    if (self->takes == TAKES_VALUE || (self->takes == TAKES_UNKNOWN && value && !held)) {
        hold_bytes(self, bytes, value);
    } else {
        free(self->value);
        self->value = NULL;
        if (held)
            hold_object(self, held);
        else if (self->takes == TAKES_LOCAL || self->takes == TAKES_UNKNOWN)
            self->state = HOLDS_LOCAL;
        else
            self->state = handle ? HOLDS_FOREIGN : HOLDS_NULL;
    }
    self->bytes = held ? 0 : bytes;
}

static void spoil(kernel *self, cl_uint index) {
    if (index < self->count) {
        self->arguments[index].state = SPOILED;
        self->arguments[index].finding = current_call->explanation;
    }
}

static cl_int CL_API_CALL set_argument(cl_kernel handle, cl_uint index, size_t bytes,
                                       const void *value) {
    lock();
    kernel *self = kernel_of(handle);
    cl_int code = self ? check_argument(self, index, bytes, value) : CL_SUCCESS;
    if (code == CL_SUCCESS)
        code = below.clSetKernelArg(handle, index, bytes, value);
    if (self && code != CL_SUCCESS && !current_call->explained)
        report_refused_argument(self, index, bytes, code);
    if (self && code == CL_SUCCESS)
        hold(&self->arguments[index], bytes, value);
    else if (self)
        spoil(self, index);
    unlock();
    return code;
}

static cl_int CL_API_CALL set_shared_argument(cl_kernel handle, cl_uint index,
                                              const void *pointer) {
    lock();
    kernel *self = kernel_of(handle);
    cl_int code = self ? check_shared_argument(self, index, pointer) : CL_SUCCESS;
    if (code == CL_SUCCESS)
        code = below.clSetKernelArgSVMPointer(handle, index, pointer);
    object *allocation = svm_holding(pointer);
    if (self && code != CL_SUCCESS) {
        spoil(self, index);
    } else if (self && allocation) {
        hold_object(&self->arguments[index], allocation);
        self->arguments[index].bytes = (uintptr_t)pointer - (uintptr_t)allocation->handle;
    } else if (self) {
        self->arguments[index].state = pointer ? HOLDS_FOREIGN : HOLDS_NULL;
    }
    unlock();
    return code;
}

static cl_int CL_API_CALL set_execution_info(cl_kernel handle, cl_kernel_exec_info name,
                                             size_t bytes, const void *value) {
    lock();
    kernel *self = kernel_of(handle);
    if (self)
        self->follows_pointers = true;
    unlock();
    return below.clSetKernelExecInfo(handle, name, bytes, value);
}

static cl_kernel CL_API_CALL clone_kernel(cl_kernel handle, cl_int *code) {
    cl_kernel clone = below.clCloneKernel(handle, code);
    if (!clone || !object_add(KERNEL, clone))
        return clone;
    lock();
    kernel *from = kernel_of(handle), *to = kernel_of(clone);
    for (cl_uint i = 0; from && to && i < to->count; i++) {
        to->follows_pointers = from->follows_pointers;
        to->arguments[i] = from->arguments[i];
        to->arguments[i].value = NULL;
        if (from->arguments[i].state == HOLDS_BYTES)
            hold_bytes(&to->arguments[i], from->arguments[i].bytes, from->arguments[i].value);
    }
    unlock();
    return clone;
}

void check_kernels(cl_icd_dispatch *table) {
    table->clSetKernelArg = set_argument;
    table->clSetKernelArgSVMPointer = set_shared_argument;
    table->clSetKernelExecInfo = set_execution_info;
    table->clCloneKernel = clone_kernel;
}

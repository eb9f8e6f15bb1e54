/* A program's kernel as a kernel of the engine. Only a launch's values show which of its arguments
 * are pointers, so a kernel has a variant for each set of pointers that it has been given. */
#include <stdlib.h>

#include "interpose/cuda/kernels.h"

enum {
    /* Each costs a compilation, and unused words of a struct may hold anything. */
    MOST_VARIANTS = 16
};

static int find_variable(const cuda_kernel *kernel, const char *symbol, cuda_pointer *address,
                         size_t *bytes) {
    const object *program = kernel->program;
    return image_of(program)->is_library
               ? driver.cuLibraryGetGlobal(address, bytes, program->handle, symbol)
               : cu.cuModuleGetGlobal(address, bytes, program->handle, symbol);
}

static bool has_variable(void *kernel, const char *symbol) {
    cuda_pointer address;
    size_t bytes;
    return find_variable(kernel, symbol, &address, &bytes) == 0;
}

static spw_status find_ptx(const cuda_kernel *kernel, text *ptx) {
    int architecture = 0;
    spw_status status = CUDA_CALL(cuFuncGetAttribute, &architecture, FUNCTION_PTX_ARCHITECTURE,
                                  kernel_function(kernel));
    return status ? status
                  : image_ptx(&image_of(kernel->program)->image, kernel->self->kernel.name,
                              architecture, ptx);
}

static spw_status add_to_engine(kernel_variant *self, cuda_kernel *kernel, const text *ptx) {
    const binary_request request = {.ptx = ptx,
                                    .entry = kernel->self->kernel.name,
                                    .pointers = self->places,
                                    .pointer_count = self->pointer_count,
                                    .most_registers = registers_for_block(kernel->most_threads),
                                    .has_variable = has_variable,
                                    .user = kernel};
    streamer *owner = self->context->streamer;
    kernel_description description = {0};
    device *target;
    spw_status status = engine_device(owner->engine, LANGUAGE_CUDA, &target);
    if (!status)
        status = binary_describe(target, &request, &description);
    if (!status)
        status = streamer_add_kernel(owner, &description, &self->described);
    description_finish(&description);
    if (status)
        return status;
    size_t count = engine_description(self->described)->parameter_count;
    if (!(self->call = object_create(KERNEL, NULL)) ||
        !(self->call->kernel.arguments = calloc(count + 1, sizeof(kernel_argument))))
        return fail_no_memory();
    self->call->kernel.count = (uint32_t)count;
    return SPW_OK;
}

/* A kernel without PTX is turned away before the streamer is opened, which takes time and threads.
 */
static spw_status create_variant(tracked_context *context, const cuda_launch *launch,
                                 kernel_variant **created) {
    cuda_kernel *kernel = launch->kernel;
    size_t place_bytes = launch->pointer_count * sizeof *launch->places;
    text ptx = {0};
    spw_status status = find_ptx(kernel, &ptx);
    if (status == SPW_ERROR_SOURCE)
        failure_keep(&kernel->refusal, status);
    if (!status)
        status = open_streamer(context);
    kernel_variant *self = status ? NULL : calloc(1, sizeof *self + place_bytes);
    if (self) {
        self->context = context;
        self->pointer_count = launch->pointer_count;
        memcpy(self->places, launch->places, place_bytes);
        LIST_INSERT_HEAD(&kernel->variants, self, in_kernel);
        LIST_INSERT_HEAD(&context->variants, self, in_context);
        failure_keep(&self->refusal, add_to_engine(self, kernel, &ptx));
        *created = self;
    }
    text_free(&ptx);
    return self || status ? status : fail_no_memory();
}

spw_status variant_for(tracked_context *context, const cuda_launch *launch,
                       kernel_variant **result) {
    if (launch->kernel->refusal.status)
        return failure_repeat(&launch->kernel->refusal);
    if (launch->has_more_pointers)
        return fail(SPW_ERROR_ARGUMENT, "it has more than %d pointers", MOST_POINTERS);
    size_t count = 0;
    kernel_variant *found;
    LIST_FOREACH (found, &launch->kernel->variants, in_kernel) {
        if (found->context == context && found->pointer_count == launch->pointer_count &&
            !memcmp(found->places, launch->places, found->pointer_count * sizeof *found->places))
            break;
        count += found->context == context;
    }
    if (!found && count >= MOST_VARIANTS)
        return fail(SPW_ERROR_ARGUMENT,
                    "its launches keep differing in which arguments are pointers");
    spw_status status = found ? SPW_OK : create_variant(context, launch, &found);
    if (!status && !(status = failure_repeat(&found->refusal)))
        *result = found;
    return status;
}

static spw_status set_value(kernel_argument *argument, const void *value, size_t bytes) {
    argument_set(argument, HOLDS_BYTES, bytes, value, NULL);
    return argument->state == HOLDS_BYTES ? SPW_OK : fail_no_memory();
}

static spw_status read_variable(const kernel_variant *self, const cuda_kernel *kernel,
                                const spw_parameter *variable, kernel_argument *argument) {
    cuda_pointer address;
    size_t bytes = 0;
    int code = find_variable(kernel, variable->name, &address, &bytes);
    char *value = code ? NULL : malloc(bytes + 1);
    if (!code && !value)
        return fail_no_memory();
    code = code ? code : settle();
    code = code ? code : context_copy(self->context, (uintptr_t)value, address, bytes);
    spw_status status = cuda_check(code, "reading one of its variables");
    if (!status)
        status = set_value(argument, value, bytes);
    free(value);
    return status;
}

/* Only the driver's commands write variables, so their values hold until it gets another. */
spw_status variant_bind(kernel_variant *self, const cuda_launch *launch) {
    const kernel_description *description = engine_description(self->described);
    const cuda_kernel *kernel = launch->kernel;
    kernel_argument *arguments = self->call->kernel.arguments;
    size_t at = 0;
    if (description->parameter_count < kernel->parameter_count + launch->pointer_count)
        return fail(SPW_ERROR_SOURCE, "its PTX has other parameters than its code");
    spw_status status = SPW_OK;
    for (; !status && at < kernel->parameter_count; at++)
        status = set_value(&arguments[at], argument_at(launch, at), kernel->parameters[at].bytes);
    for (size_t i = 0; !status && i < launch->pointer_count; i++, at++) {
        argument_set(&arguments[at], HOLDS_OBJECT, 0, NULL, launch->targets[i]->self);
        arguments[at].start = pointer_at(launch, launch->places[i]) - launch->targets[i]->address;
    }
    if (self->variables_read_at == work.given + 1)
        return status;
    for (; !status && at < description->parameter_count; at++)
        status = read_variable(self, kernel, &description->parameters[at].info, &arguments[at]);
    self->variables_read_at = status ? 0 : work.given + 1;
    return status;
}

void variant_destroy(kernel_variant *self) {
    LIST_REMOVE(self, in_kernel);
    LIST_REMOVE(self, in_context);
    spw_kernel_destroy(self->described);
    if (self->call)
        object_release(self->call);
    failure_clear(&self->refusal);
    free(self);
}

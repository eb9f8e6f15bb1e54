#include "runtime/calls.h"

#include "plan/grid.h"

static spw_status check_bound(const spw_kernel *kernel, bool with_arrays) {
    text missing = {0};
    bool complete = true;
    for (size_t i = 0; i < kernel->signature.parameter_count; i++) {
        const spw_parameter *parameter = kernel->parameters[i];
        if (kernel->bindings[i].is_set || (!with_arrays && parameter->kind == SPW_PARAMETER_ARRAY))
            continue;
        text_printf(&missing, "%s%s (%s%s)", complete ? "" : ", ", parameter->name,
                    parameter->type_name, parameter->kind == SPW_PARAMETER_SCALAR ? "" : " *");
        complete = false;
    }
    if (!complete)
        set_message("%s needs a value for %s", kernel->signature.name, text_string(&missing));
    text_free(&missing);
    return complete ? SPW_OK : SPW_ERROR_ARGUMENT;
}

spw_status bound_call_init(bound_call *self, const spw_kernel *kernel,
                           const spw_launch_options *options, bool with_arrays) {
    spw_status status = options_read(options, &self->options, sizeof self->options);
    if (!status)
        status = check_bound(kernel, with_arrays);
    if (status)
        return status;
    for (size_t i = 0; i < kernel->signature.parameter_count; i++) {
        spw_array *array = kernel->bindings[i].array;
        self->arrays[i] = array ? &array->storage.place : NULL;
    }
    self->call = (call){&kernel->kernel, kernel->values, self->arrays, &self->options};
    return grid_choose(&self->call, &kernel->context->device->facts, &self->grid);
}

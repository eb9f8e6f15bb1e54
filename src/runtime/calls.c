#include "runtime/calls.h"

#include "launch/grid.h"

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

static spw_status open_table(bound_call *self, const spw_kernel *kernel, size_t index) {
    const char *name = kernel->parameters[index]->name;
    spw_array *array = kernel->bindings[index].array;
    if (!array)
        return fail(SPW_ERROR_ARGUMENT, "%s needs an array for %s, which gives bounds",
                    kernel->signature.name, name);
    for (size_t i = 0; i < kernel->signature.parameter_count; i++)
        if (kernel->bindings[i].array == array && kernel->parameters[i]->written)
            return fail(SPW_ERROR_ARGUMENT,
                        "%s gives bounds, so %s must only read it; declare it `read`", name,
                        kernel->signature.name);
    return table_open(array, name, &self->tables[index]);
}

spw_status bound_call_init(bound_call *self, const spw_kernel *kernel,
                           const spw_launch_options *options, bool with_arrays) {
    self->call = (call){&kernel->description, kernel->values, self->arrays,
                        &self->options,       self->tables,   self->layouts};
    size_t count = kernel->signature.parameter_count;
    for (size_t i = 0; i < count; i++) {
        spw_array *array = kernel->bindings[i].array;
        self->arrays[i] = array ? &array->storage.place : NULL;
        self->layouts[i] = array ? &array->layout : NULL;
        self->tables[i] = (table){0};
    }
    spw_status status = options_read(options, &self->options, sizeof self->options);
    if (!status)
        status = check_bound(kernel, with_arrays);
    for (size_t i = 0; !status && i < count; i++)
        if (access_looks_up(&kernel->description.access, i))
            status = open_table(self, kernel, i);
    return status ? status : grid_choose(&self->call, &kernel->context->device->facts, &self->grid);
}

void bound_call_finish(bound_call *self) {
    for (size_t i = 0; i < self->call.kernel->parameter_count; i++)
        if (self->tables[i].entries)
            storage_close_view(storage_of(self->arrays[i]));
}

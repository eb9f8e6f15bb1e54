/* Checking a launch and recording it. */
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "launch/grid.h"
#include "runtime/calls.h"
#include "runtime/fitting.h"
#include "runtime/hazards.h"

static spw_status check_array(const spw_kernel *kernel, size_t index) {
    const spw_array *array = kernel->bindings[index].array;
    const parameter *parameter = &kernel->description.parameters[index];
    const spw_device_info *device = kernel->context->report.device;
    if (array->acquired)
        return fail(SPW_ERROR_ARGUMENT,
                    "the array for %s is acquired; release it before the launch",
                    parameter->info.name);
    if (parameter->is_constant && array->layout.bytes > device->constant_bytes)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s has %s, but %s has %s of constant memory; make it a `global const` pointer",
                    parameter->info.name, sized(array->layout.bytes).text, device->id,
                    sized(device->constant_bytes).text);
    return array_check_contents(array);
}

static spw_status choose_program(spw_kernel *kernel, const bound_call *call,
                                 const program **result) {
    uint64_t local_bytes = call->options.shared_bytes;
    if (local_bytes && kernel->description.language != LANGUAGE_CUDA)
        return fail(SPW_ERROR_ARGUMENT, "%s is for CUDA kernels; in OpenCL, %s",
                    setting_name(SETTING_SHARED), setting_name(ADVICE_BIND_LOCAL));
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < kernel->signature.parameter_count; i++) {
        local_bytes = add_or_max(local_bytes, kernel->bindings[i].local_bytes);
        if (kernel->bindings[i].array)
            status = check_array(kernel, i);
    }
    if (!status)
        status = description_program(&kernel->description, kernel->description.device,
                                     grid_is_empty(&call->grid) ? 0 : call->grid.guarded, result);
    return status ? status
                  : grid_check_program(&call->grid, &kernel->context->device->facts,
                                       &(*result)->facts, local_bytes);
}

static spw_status copy_arguments(record *self) {
    const spw_kernel *kernel = self->kernel;
    launch *launch = &self->launch;
    launch->argument_count = kernel->signature.parameter_count;
    launch->arguments = calloc(launch->argument_count + 1, sizeof *launch->arguments);
    self->scalars = malloc(kernel->scalar_bytes + 1);
    if (!launch->arguments || !self->scalars)
        return fail_no_memory();
    memcpy(self->scalars, kernel->scalars, kernel->scalar_bytes);
    for (size_t i = 0; i < launch->argument_count; i++) {
        const spw_parameter *parameter = kernel->parameters[i];
        device_argument *argument = &launch->arguments[i];
        *argument = (device_argument){parameter->kind, .bytes = kernel->bindings[i].local_bytes};
        if (parameter->kind == SPW_PARAMETER_ARRAY) {
            argument->shift = (int64_t)kernel->bindings[i].array->first_byte;
            argument->value = kernel->bindings[i].array->shared_memory;
        }
        if (parameter->kind == SPW_PARAMETER_SCALAR) {
            argument->bytes = parameter->element_bytes;
            argument->value = self->scalars + kernel->bindings[i].offset;
        }
    }
    return SPW_OK;
}

static void note_uncut(spw_kernel *kernel, const launch *launch) {
    bool found = false;
    for (size_t i = 0; !kernel->noted_conflict && i < launch->use_count; i++) {
        const use *use = &launch->uses[i];
        if (use->conflicts)
            note(&kernel->context->notes,
                 "groups of %s may write parts of %s that other groups touch, so it is kept whole, "
                 "as %s[*]",
                 launch->name, use->name, use->name);
        else if (use->may_be_padded)
            note(&kernel->context->notes,
                 "the layers of %s do not add up to its array, so they may have padding between "
                 "them, and %s runs uncut; an array of exactly the declared size would be streamed",
                 use->name, launch->name);
        found |= use->conflicts || use->may_be_padded;
    }
    kernel->noted_conflict |= found;
}

static spw_status fill_record(record *self, const bound_call *call) {
    const program *program;
    spw_status status = choose_program(self->kernel, call, &program);
    const context_observer *observer = &self->kernel->context->observer;
    if (!status && observer->on_launch)
        status = observer->on_launch(self->kernel, call, program);
    if (!status)
        status = launch_init(&self->launch, &call->call, &call->grid);
    if (status || grid_is_empty(&call->grid))
        return status;
    self->launch.program = program->handle;
    self->launch.shared_bytes = call->options.shared_bytes;
    note_uncut(self->kernel, &self->launch);
    hazards_note_grid_stride(self->kernel, &self->launch);
    hazards_note_rows(self->kernel, &call->call);
    if (!call->options.allow_narrow_indices)
        status = hazards_check_indices(self->kernel, &self->launch);
    return status ? status : copy_arguments(self);
}

/* Plans read a recorded launch's tables on the host, so they must not change before it has run. */
static spw_status protect_tables(spw_kernel *kernel) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < kernel->signature.parameter_count; i++) {
        const spw_array *array = kernel->bindings[i].array;
        if (array && kernel->parameters[i]->written && array->storage.view_count)
            status = chain_run(kernel->context,
                               chain_needed_for(kernel->context, array, SPW_ACCESS_WRITE));
    }
    return status;
}

spw_status record_create(spw_kernel *kernel, const bound_call *call, record **result) {
    record *record = calloc(1, sizeof *record);
    if (!record)
        return fail_no_memory();
    record->kernel = kernel;
    spw_status status = fill_record(record, call);
    if (status)
        record_free(record);
    else
        *result = record;
    return status;
}

static spw_status record_call(spw_kernel *kernel, bound_call *call) {
    record *record;
    spw_status status = record_create(kernel, call, &record);
    if (status)
        return status;
    if (!grid_is_empty(&call->grid))
        status = fitting_check(kernel->context, &record->launch, NULL);
    if (!status)
        status = protect_tables(kernel);
    if (status) {
        record_free(record);
        return status;
    }
    /* The record closes their views. */
    if (!grid_is_empty(&call->grid))
        memset(call->tables, 0, kernel->signature.parameter_count * sizeof *call->tables);
    hazards_note_repeat(record);
    if (kernel->context->delegate.launch && !grid_is_empty(&call->grid))
        return delegate_launch(kernel->context, record);
    return chain_append(kernel->context, record);
}

spw_status spw_launch(spw_kernel *kernel, const spw_launch_options *options) {
    if (!kernel)
        return fail(SPW_ERROR_ARGUMENT, "spw_launch needs a kernel");
    if (kernel->context->broken.status)
        return failure_repeat(&kernel->context->broken);
    bound_call call;
    spw_status status = bound_call_init(&call, kernel, options, true);
    if (!status)
        status = record_call(kernel, &call);
    bound_call_finish(&call);
    return status;
}

spw_status spw_least_budget(spw_kernel *kernel, const spw_launch_options *options, bool verifies,
                            uint64_t *bytes) {
    if (!kernel || !bytes)
        return fail(SPW_ERROR_ARGUMENT, "spw_least_budget needs a kernel and room for a size");
    if (kernel->context->broken.status)
        return failure_repeat(&kernel->context->broken);
    bound_call call;
    record *record = NULL;
    uint64_t least = 0;
    spw_status status = bound_call_init(&call, kernel, options, true);
    if (!status)
        status = record_create(kernel, &call, &record);
    if (!status && !grid_is_empty(&call.grid))
        status = fitting_least_budget(kernel->context, &record->launch,
                                      verifies ? &call.call : NULL, &least);
    if (record)
        record_free(record);
    bound_call_finish(&call);
    if (!status)
        *bytes = least;
    return status;
}

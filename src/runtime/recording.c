/* Recording a launch: its arguments become a call, the call is checked and copied into a record,
 * and the record joins the chain. Finding the least budget and verifying take the same first steps,
 * but drop the record. */
#include "runtime/recording.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "base/system.h"
#include "base/types.h"
#include "launch/grid.h"

static const spw_parameter *parameter_of(const bound_call *call, size_t index) {
    return &call->call.kernel->parameters[index].info;
}

/* ---- Tables: arrays in which bounds look entries up, such as the row starts of a sparse matrix */

static spw_status check_sorted(void *job, uint64_t first, uint64_t count) {
    const table *self = job;
    int64_t previous = table_entry(self, (int64_t)first - 1);
    for (uint64_t i = first; i < first + count; i++) {
        int64_t entry = table_entry(self, (int64_t)i);
        if (entry < previous)
            return fail(SPW_ERROR_ARGUMENT,
                        "falls from %" PRId64 " to %" PRId64 " at element %" PRIu64, previous,
                        entry, i);
        previous = entry;
    }
    return SPW_OK;
}

static spw_status check_table(const bound_call *call, size_t index) {
    const kernel_description *kernel = call->call.kernel;
    const char *name = parameter_of(call, index)->name;
    const spw_array *array = call->arguments[index].array;
    if (!array)
        return fail(SPW_ERROR_ARGUMENT, "%s needs an array for %s, which gives bounds",
                    kernel->name, name);
    for (size_t i = 0; i < kernel->parameter_count; i++)
        if (call->arguments[i].array == array && parameter_of(call, i)->written)
            return fail(SPW_ERROR_ARGUMENT,
                        "%s gives bounds, so %s must only read it; declare it `read`", name,
                        kernel->name);
    if (array->acquired || array->layout.items == 0)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s gives bounds, so its array must be neither empty nor acquired", name);
    if (array->region)
        return fail(SPW_ERROR_ARGUMENT, "%s gives bounds, so it needs an array, not a region",
                    name);
    return SPW_OK;
}

/* Brings the array's values to the host, and opens a view of them if they are sorted. */
static spw_status open_table(spw_array *array, const char *name, table *result) {
    array_state *state = &array->state;
    void *entries;
    spw_status status = array_settle(array, SPW_ACCESS_READ);
    if (!status && state->was_written && !context_has_values(array->context))
        return fail(SPW_ERROR_ARGUMENT,
                    "a plan needs the values of %s, which gives bounds, but does not compute or "
                    "convert them; bind a file that holds them in the parameter's type",
                    name);
    if (!status)
        status = array_state_open_view(state, SPW_ACCESS_READ, &entries);
    if (status)
        return status;
    table opened = {entries, array->layout.type, array->layout.items};
    if (!state->known_sorted &&
        workers_run(state->tier->workers, check_sorted, &opened, opened.count, MIB)) {
        array_state_close_view(state);
        return fail(SPW_ERROR_ARGUMENT, "%s gives bounds, so it must never decrease, but it %s",
                    name, current_message());
    }
    state->known_sorted = true;
    *result = opened;
    return SPW_OK;
}

/* Plans read a recorded launch's tables on the host. So before a launch that writes a table is
 * recorded, the launches that read the table must run. */
static spw_status protect_tables(const bound_call *call) {
    spw_status status = SPW_OK;
    const access_model *access = call->call.access;
    for (size_t i = 0; !status && i < access->count; i++) {
        spw_array *array = call->arguments[access->clauses[i].parameter].array;
        if (access_writes(access->clauses[i].mode) && array->state.view_count)
            status = chain_run_for(array, SPW_ACCESS_WRITE);
    }
    return status;
}

/* ---- From arguments to a call */

static spw_status check_complete(const bound_call *call, bool with_arrays) {
    text missing = {0};
    size_t count = 0;
    for (size_t i = 0; i < call->call.kernel->parameter_count; i++) {
        const spw_parameter *parameter = parameter_of(call, i);
        const engine_argument *given = &call->arguments[i];
        if (!given->array && !given->value && !given->local_bytes &&
            (with_arrays || parameter->kind != SPW_PARAMETER_ARRAY))
            text_printf(&missing, "%s%s (%s%s)", count++ ? ", " : "", parameter->name,
                        parameter->type_name, parameter->kind == SPW_PARAMETER_SCALAR ? "" : " *");
    }
    if (count == 0)
        return SPW_OK;
    set_message("%s needs a value for %s", call->call.kernel->name, text_string(&missing));
    text_free(&missing);
    return SPW_ERROR_ARGUMENT;
}

/* An argument's value in the bounds of the access model, where only integers can appear. */
static int64_t value_in_bounds(const spw_parameter *parameter, const void *scalar) {
    if (!scalar || !type_is_integer(parameter->type))
        return 0;
    number value = number_load(parameter->type, scalar);
    return value.kind == NUMBER_SIGNED ? value.as_signed
                                       : (int64_t)min_u64(value.as_unsigned, INT64_MAX);
}

void bound_call_init(bound_call *self, spw_kernel *kernel, const engine_argument *arguments) {
    const kernel_description *description = &kernel->description;
    self->call = (call){.kernel = description,
                        .access = &description->access,
                        .values = self->values,
                        .arrays = self->arrays,
                        .options = &self->options,
                        .tables = self->tables,
                        .layouts = self->layouts,
                        .starts = self->starts};
    self->kernel = kernel;
    self->arguments = arguments;
    self->corrections = CORRECT_ALL;
    self->wants_panels = false;
    self->model = NULL;
    self->record = NULL;
    for (size_t i = 0; i < description->parameter_count; i++) {
        spw_array *array = arguments[i].array;
        self->values[i] = value_in_bounds(parameter_of(self, i), arguments[i].value);
        self->arrays[i] = array ? &array->state.place : NULL;
        self->layouts[i] = array ? &array->layout : NULL;
        self->tables[i] = (table){0};
        self->starts[i] = arguments[i].start;
    }
}

spw_status bound_call_from_bindings(bound_call *self, spw_kernel *kernel,
                                    const spw_launch_options *given) {
    bound_call_init(self, kernel, kernel->bindings);
    return options_read(given, &self->options, sizeof self->options);
}

/* Chooses the grid and the model, in place of any that the call has. */
static spw_status choose_model(bound_call *self) {
    spw_kernel *kernel = self->kernel;
    const device_facts *device = &kernel->context->device->facts;
    call_model_release(self->model);
    self->model = NULL;
    self->call.access = &kernel->description.access;
    if (!kernel->inference)
        return grid_choose(&self->call, device, &self->grid);
    const void *scalars[MAX_ARGUMENTS];
    bool is_region[MAX_ARGUMENTS];
    for (size_t i = 0; i < kernel->description.parameter_count; i++) {
        scalars[i] = self->arguments[i].value;
        is_region[i] = self->arguments[i].array && self->arguments[i].array->region;
    }
    const inference_request request = {&self->call,
                                       scalars,
                                       is_region,
                                       device,
                                       self->corrections,
                                       .may_map_layers = !kernel->context->delegate.launch,
                                       .wants_panels = self->wants_panels};
    double start = system_seconds();
    spw_status status = inference_find_model(kernel->inference, &request, &self->model);
    context_count_analysis(kernel->context, start);
    if (status)
        return status;
    self->call.access = &self->model->access;
    self->grid = self->model->grid;
    return SPW_OK;
}

spw_status bound_call_resolve(bound_call *self, bool with_arrays) {
    const kernel_description *description = self->call.kernel;
    spw_status status = check_complete(self, with_arrays);
    for (size_t i = 0; !status && i < description->parameter_count; i++) {
        if (access_looks_up(&description->access, i)) {
            status = check_table(self, i);
            if (!status)
                status = open_table(self->arguments[i].array, parameter_of(self, i)->name,
                                    &self->tables[i]);
        }
    }
    return status ? status : choose_model(self);
}

void bound_call_finish(bound_call *self) {
    record_free(self->record);
    call_model_release(self->model);
    for (size_t i = 0; i < self->call.kernel->parameter_count; i++)
        if (self->tables[i].entries)
            array_state_close_view(array_state_of(self->arrays[i]));
}

/* ---- From a call to a record */

static spw_status check_array(const engine_argument *argument, const parameter *parameter) {
    const spw_array *array = argument->array;
    const spw_device_info *device = array->context->report.device;
    if (array->acquired)
        return fail(SPW_ERROR_ARGUMENT,
                    "the array for %s is acquired; release it before the launch",
                    parameter->info.name);
    if (parameter->is_constant && argument->start)
        return fail(SPW_ERROR_ARGUMENT, "%s points to constant memory, and into a larger buffer",
                    parameter->info.name);
    if (parameter->is_constant && array->layout.bytes > device->constant_bytes)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s has %s, but %s has %s of constant memory; make it a `global const` pointer",
                    parameter->info.name, sized(array->layout.bytes).text, device->id,
                    sized(device->constant_bytes).text);
    return array_check_contents(array);
}

/* Checks the arguments against the device, and finds the program that suits the grid. */
static spw_status choose_program(const bound_call *call, const program **result) {
    kernel_description *kernel = &call->kernel->description;
    uint64_t local_bytes = call->options.shared_bytes;
    if (local_bytes && kernel->language != LANGUAGE_CUDA)
        return fail(SPW_ERROR_ARGUMENT, "%s is for CUDA kernels; in OpenCL, %s",
                    setting_name(SETTING_SHARED), setting_name(ADVICE_BIND_LOCAL));
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < kernel->parameter_count; i++) {
        local_bytes = add_or_max(local_bytes, call->arguments[i].local_bytes);
        if (call->arguments[i].array)
            status = check_array(&call->arguments[i], &kernel->parameters[i]);
    }
    /* An empty launch runs nothing, so the program that was built at loading will do. */
    bool is_empty = grid_is_empty(&call->grid);
    if (!status)
        status = description_program(kernel, kernel->device,
                                     is_empty ? description_likely_cut(kernel) : call->grid.cut,
                                     is_empty ? 0 : grid_variant(&call->grid), result);
    return status ? status
                  : grid_check_program(&call->grid, &call->kernel->context->device->facts,
                                       &(*result)->facts, local_bytes);
}

static void copy_arguments(record *self, const bound_call *call) {
    launch *launch = &self->launch;
    launch->argument_count = call->call.kernel->parameter_count;
    launch->arguments = (void *)(self->scalars + kernel_scalar_bytes(self->kernel));
    for (size_t i = 0; i < launch->argument_count; i++) {
        const spw_parameter *parameter = parameter_of(call, i);
        const engine_argument *given = &call->arguments[i];
        device_argument *copy = &launch->arguments[i];
        *copy = (device_argument){parameter->kind, .bytes = given->local_bytes};
        if (parameter->kind == SPW_PARAMETER_ARRAY) {
            copy->shift = (int64_t)(given->array->first_byte + given->start);
            copy->value = given->array->shared_memory;
        } else if (parameter->kind == SPW_PARAMETER_SCALAR) {
            copy->bytes = parameter->element_bytes;
            copy->value =
                memcpy(self->scalars + self->kernel->scalar_offsets[i], given->value, copy->bytes);
        }
    }
}

spw_status bound_call_make_record(bound_call *call, const program **program) {
    spw_kernel *kernel = call->kernel;
    record_free(call->record);
    record *self = call->record =
        calloc(1, sizeof *self + kernel_scalar_bytes(kernel) +
                      kernel->description.parameter_count * sizeof(device_argument));
    if (!self)
        return fail_no_memory();
    self->kernel = kernel;
    if ((self->model = call->model))
        self->model->references++;
    spw_status status = choose_program(call, program);
    if (!status)
        status = launch_init(&self->launch, &call->call, &call->grid);
    if (status || grid_is_empty(&call->grid))
        return status;
    self->launch.program = (*program)->handle;
    self->launch.shared_bytes = call->options.shared_bytes;
    copy_arguments(self, call);
    return SPW_OK;
}

static spw_status remake_record(bound_call *call, bool wants_panels, const program **program) {
    call->wants_panels = wants_panels;
    spw_status status = choose_model(call);
    return status ? status : bound_call_make_record(call, program);
}

/* Makes the record, and cuts it into panels if it does not fit otherwise. Inference may choose
 * another cut for panels, which must not stay if there are none. */
static spw_status make_record(bound_call *call, const program **program) {
    panel_need need = PANELS_NOT_NEEDED;
    spw_status status = bound_call_make_record(call, program);
    if (!status && !grid_is_empty(&call->grid))
        status = panels_check_need(call, &need);
    if (status || !need)
        return status;
    const unsigned plain_cut = call->grid.cut;
    status = remake_record(call, true, program);
    if (!status && panels_are_possible(call))
        status = panels_cut(call, need);
    if (status || call->record->panels || call->grid.cut == plain_cut)
        return status;
    const uint64_t least = call->record->least_in_panels;
    status = remake_record(call, false, program);
    if (!status)
        call->record->least_in_panels = least;
    return status;
}

/* Finds a write that the kernel's parameters do not announce, to an array that cannot take it. A
 * caller may have lent memory that is read-only, and plans read a table on the host. */
static const clause *find_forbidden_write(const bound_call *call) {
    const access_model *access = call->call.access;
    for (const clause *each = access->clauses; each < access->clauses + access->count; each++)
        if (access_writes(each->mode) && !parameter_of(call, each->parameter)->written &&
            (call->arguments[each->parameter].array->state.wrapped ||
             call->tables[each->parameter].entries))
            return each;
    return NULL;
}

/* The analysis may be too cautious, so a declaration that alone lets the launch run is kept, and
 * then sampled. */
static spw_status check_corrections(bound_call *call, const program **program) {
    uint64_t needed = 1;
    spw_status status =
        call->model->overflows || find_forbidden_write(call)
            ? SPW_OK
            : budget_least_for(call->kernel->context, &call->record->launch, NULL, &needed);
    if (status || !needed)
        return status;
    call->corrections = CORRECT_OVERWRITES;
    call->wants_panels = false;
    status = choose_model(call);
    return status ? status : make_record(call, program);
}

static spw_status check_model(bound_call *call, const program **program) {
    spw_status status = call->model->overrules ? check_corrections(call, program) : SPW_OK;
    const clause *forbidden = status ? NULL : find_forbidden_write(call);
    if (!forbidden)
        return status;
    return fail(SPW_ERROR_ARGUMENT,
                "%s writes %s through a pointer to const, so its array was taken for read-only; "
                "remove the const",
                call->call.kernel->name, parameter_of(call, forbidden->parameter)->name);
}

/* Checks everything but the budget, and makes the call's record. */
static spw_status record_create(bound_call *call) {
    spw_context *context = call->kernel->context;
    const program *program;
    spw_status status = failure_repeat(&context->broken);
    if (!status)
        status = bound_call_resolve(call, true);
    if (!status && call->call.kernel->traits.has_guessed_pointers)
        status = call->model
                     ? inference_check_shifting(call->kernel->inference, &call->call, call->model)
                     : fail(SPW_ERROR_ARGUMENT, "it could not be analysed");
    if (!status)
        status = make_record(call, &program);
    if (!status && call->model)
        status = check_model(call, &program);
    if (!status && context->dry.on_launch)
        status = context->dry.on_launch(call->kernel, call, program);
    if (!status && !grid_is_empty(&call->grid))
        hazards_note(call);
    return status;
}

/* ---- Launching, finding the least budget and verifying */

static void bound_call_set_range(bound_call *self, const spw_launch_options *grid,
                                 const uint64_t *offset) {
    self->options = *grid;
    if (offset)
        memcpy(self->call.offset, offset, sizeof self->call.offset);
}

spw_status engine_check_streaming(spw_kernel *kernel, const engine_argument *arguments,
                                  const spw_launch_options *grid, const uint64_t *offset,
                                  uint64_t budget) {
    bound_call call;
    bound_call_init(&call, kernel, arguments);
    bound_call_set_range(&call, grid, offset);
    spw_status status = record_create(&call);
    if (!status)
        status = budget_check_streaming(kernel->context, &call.record->launch, budget);
    bound_call_finish(&call);
    return status;
}

spw_status engine_check_reach(spw_kernel *kernel, const engine_argument *arguments,
                              const spw_launch_options *grid) {
    bound_call call;
    bound_call_init(&call, kernel, arguments);
    bound_call_set_range(&call, grid, NULL);
    spw_status status = bound_call_resolve(&call, true);
    if (!status && (!call.model || call.model->strays))
        status = fail(SPW_ERROR_ARGUMENT, "%s",
                      call.model ? call.model->strays : "it could not be analysed");
    bound_call_finish(&call);
    return status;
}

spw_status engine_launch(spw_kernel *kernel, const engine_argument *arguments,
                         const spw_launch_options *grid, const uint64_t *offset) {
    spw_context *context = kernel->context;
    bound_call call;
    bound_call_init(&call, kernel, arguments);
    bound_call_set_range(&call, grid, offset);
    spw_status status = record_create(&call);
    bool has_work = !status && !grid_is_empty(&call.grid);
    if (has_work)
        status = budget_check_launch(context, &call.record->launch, NULL);
    if (!status)
        status = protect_tables(&call);
    if (!status && has_work)
        status = sampling_admit(&call);
    if (status) {
        bound_call_finish(&call);
        return status;
    }
    /* A launch that will run keeps the call's tables open, and its record closes them. */
    record *record = call.record;
    call.record = NULL;
    if (has_work)
        call_model_release(call.model);
    else
        bound_call_finish(&call);
    for (size_t u = 0; has_work && u < record->launch.use_count; u++)
        array_of(record->launch.uses[u].array)->is_written |= record->launch.uses[u].writes;
    hazards_note_repeat(record);
    return has_work && context->delegate.launch ? delegate_launch(context, record)
                                                : chain_append(context, record);
}

spw_status spw_least_budget(spw_kernel *kernel, const spw_launch_options *given, bool verifies,
                            uint64_t *bytes) {
    if (!kernel || !bytes)
        return fail(SPW_ERROR_ARGUMENT, "spw_least_budget needs a kernel and room for a size");
    bound_call call;
    spw_status status = bound_call_from_bindings(&call, kernel, given);
    call.corrections = verifies ? CORRECT_NOTHING : CORRECT_ALL;
    if (!status)
        status = record_create(&call);
    if (!status && grid_is_empty(&call.grid))
        *bytes = 0;
    else if (!status)
        status = verifies ? sampling_least_budget(&call, bytes)
                          : budget_least_for(kernel->context, &call.record->launch, NULL, bytes);
    bound_call_finish(&call);
    return status;
}

spw_status spw_verify(spw_kernel *kernel, const spw_launch_options *given) {
    if (!kernel)
        return fail(SPW_ERROR_ARGUMENT, "spw_verify needs a kernel");
    bound_call call;
    spw_status status = bound_call_from_bindings(&call, kernel, given);
    call.corrections = CORRECT_NOTHING;
    if (!status && !context_has_values(kernel->context))
        status = fail(SPW_ERROR_ARGUMENT, "a dry run has no results to verify; use a real context");
    if (!status)
        status = record_create(&call);
    if (!status && !grid_is_empty(&call.grid))
        status = sampling_verify(&call);
    bound_call_finish(&call);
    return status;
}

/* Bringing a program's kernels and launches to the analysis. */
#include "interpose/check/examination.h"

#include <stdlib.h>

#include "interpose/check/causes.h"
#include "interpose/opencl/recipes.h"

/* In the units of a footprint set's `work`: a few seconds, and some ten microseconds. */
#define FIRST_CREDIT (UINT64_C(300) * 1000 * 1000)
#define COMMAND_CREDIT 2000

#define NOT_ANALYSED "not analysed: "

static spw_status analyse(examined_kernel *self) {
    kernel_description *description = &self->description;
    if (description->traits.keeps_state)
        return fail(SPW_ERROR_SOURCE, "it uses a variable that outlives a launch");
    kernel_ptx code = {0};
    spw_status status = description->hooks->compile_ptx(description, &code);
    if (!status)
        status = analysis_create(&code, description->parameters, description->parameter_count,
                                 &self->analysis);
    if (!status && !analysis_facts(self->analysis)->is_complete) {
        analysis_destroy(self->analysis);
        self->analysis = NULL;
        status = fail(SPW_ERROR_SOURCE, "it is too large or too tangled for the analysis");
    }
    text_free(&code.code);
    text_free(&code.symbols);
    return status;
}

/* The device is closed again at once, since its queues would keep the program's context alive. */
static spw_status examine(const checked_launch *launch, const foreign_context *context,
                          examined_kernel *self) {
    kernel_description *description = &self->description;
    spw_report counts = {0};
    device *opened;
    spw_status status = device_adopt(context, (device_tracer){0}, &opened);
    if (status)
        return status;
    status = recipe_examine(&launch->source->recipe, launch->kernel->name,
                            (compiler){opened, &counts}, description);
    if (!status && description->parameter_count != launch->kernel->count)
        status = fail(SPW_ERROR_SOURCE, "its source has other parameters than its code");
    if (!status)
        status = images_find_calls(description->code, &self->images);
    if (status) {
        description_finish(description);
        self->images.count = 0;
    } else {
        status = analyse(self);
        description->hooks->destroy(description->code);
        description->code = NULL;
    }
    opened->hooks->close(opened);
    return status;
}

static void report_unanalysed(const char *kernel, const char *reason) {
    text note = {0};
    text_printf(&note, NOT_ANALYSED "%.*s", (int)strcspn(reason, "\n"), reason);
    report_gap(kernel, text_string(&note));
    text_free(&note);
}

/* Two threads may examine one kernel at once, which only wastes some work. */
examined_kernel *examine_kernel(const checked_launch *launch) {
    const char *name = launch->kernel->name;
    const object *context = launch->call->kernel->context;
    if (!launch->source || !context) {
        report_gap(name, NOT_ANALYSED "its program was not built from source");
        return NULL;
    }
    if (checked(launch->call->kernel)->source_is_inexact) {
        report_gap(name, NOT_ANALYSED "its parts or its devices were built with different macros");
        return NULL;
    }
    for (examined_kernel *each = launch->source->kernels; each; each = each->next)
        if (each->device == launch->device && same_string(each->description.name, name))
            return each;
    if (inside_callback()) {
        report_gap(name, NOT_ANALYSED "compiling it in a callback might have hung the driver");
        return NULL;
    }
    examined_kernel *self = calloc(1, sizeof *self);
    const foreign_context foreign = {&opencl_backend, context->handle, launch->device->handle,
                                     driver_entry};
    unlock();
    spw_status status = self ? examine(launch, &foreign, self) : fail_no_memory();
    lock();
    if (status)
        report_unanalysed(name, current_message());
    if (!self || (!self->description.name && !(self->description.name = strdup(name)))) {
        free(self);
        return NULL;
    }
    self->account.kernel = self->description.name;
    self->device = launch->device;
    self->next = launch->source->kernels;
    return launch->source->kernels = self;
}

/* Where the groups do not matter, groups of one work-item stand for whatever the driver chooses. */
static bool find_grid(const checked_launch *launch, grid *result) {
    const launch_shape *shape = &launch->shape;
    const bool uses_groups = launch->examined->description.traits.uses_groups;
    *result = (grid){.dimensions = (unsigned)shape->dimensions};
    for (size_t d = 0; d < 3; d++) {
        uint64_t local = shape->local[0] ? shape->local[d] : launch->facts->required[d];
        if (!uses_groups && (!local || shape->global[d] % local != 0))
            local = 1;
        if (!local || shape->global[d] % local != 0)
            return false;
        result->global[d] = shape->global[d];
        result->local[d] = local;
        result->groups[d] = shape->global[d] / local;
        result->offset[d] = shape->offset[d];
    }
    return true;
}

static const char *find_obstacle(const checked_launch *launch, grid *grid) {
    const parameter *parameters = launch->examined->description.parameters;
    for (size_t i = 0; i < launch->kernel->count; i++) {
        const kernel_argument *given = &launch->kernel->arguments[i];
        const spw_parameter *info = &parameters[i].info;
        if (info->kind == SPW_PARAMETER_ARRAY && !argument_memory(given))
            return NOT_ANALYSED "a pointer argument is null, or comes from an extension";
        if (info->kind == SPW_PARAMETER_SCALAR && !parameters[i].is_object &&
            (given->state != HOLDS_BYTES || given->bytes != info->element_bytes))
            return NOT_ANALYSED "an argument does not suit its parameter";
    }
    return find_grid(launch, grid) ? NULL
                                   : NOT_ANALYSED
               "it depends on the size of its work-groups, which "
               "is uneven or left to the driver";
}

examined_launch *examine_launch(const checked_launch *launch) {
    const tracked_kernel *kernel = launch->kernel;
    const uint64_t items = product_or_max(launch->shape.global);
    if (!launch->examined || !launch->examined->analysis || !items || items > INT64_MAX)
        return NULL;
    grid grid;
    const char *obstacle = find_obstacle(launch, &grid);
    size_t bytes = sizeof(examined_launch) + kernel->count * sizeof(void *), next = bytes;
    for (size_t i = 0; i < kernel->count; i++)
        bytes += kernel->arguments[i].state == HOLDS_BYTES ? kernel->arguments[i].bytes : 0;
    examined_launch *self = obstacle ? NULL : calloc(1, bytes);
    if (!self) {
        report_gap(kernel->name, obstacle ? obstacle : NOT_ANALYSED "out of memory");
        return NULL;
    }
    *self = (examined_launch){
        launch->examined, {launch->examined->analysis, self->scalars, &self->grid}, .grid = grid};
    for (size_t i = 0; i < kernel->count; i++) {
        const kernel_argument *given = &kernel->arguments[i];
        if (given->state != HOLDS_BYTES)
            continue;
        self->scalars[i] = memcpy((char *)self + next, given->value, given->bytes);
        next += given->bytes;
    }
    launch->examined->account.commands++;
    return self;
}

bool account_has_credit(const work_account *self) {
    if (self->work < FIRST_CREDIT + COMMAND_CREDIT * self->commands)
        return true;
    report_gap(self->kernel, "some commands were not analysed, since that took too long");
    return false;
}

const parameter_facts *argument_facts(const checked_launch *launch, size_t index) {
    const examined_kernel *kernel = launch->examined;
    return kernel && kernel->analysis && !kernel->description.parameters[index].is_object
               ? &analysis_facts(kernel->analysis)->parameters[index]
               : NULL;
}

writing argument_writing(const checked_launch *launch, size_t index) {
    const kernel_argument *given = &launch->kernel->arguments[index];
    const object *memory = argument_memory(given);
    const parameter_facts *facts = argument_facts(launch, index);
    if (facts && analysis_facts(launch->examined->analysis)->is_confined)
        return facts->writes ? WRITES : NO_WRITES;
    if (!memory || given->is_read_only || memory->memory.flags & CL_MEM_READ_ONLY)
        return NO_WRITES;
    return given->takes == TAKES_IMAGE || memory->memory.flags & CL_MEM_WRITE_ONLY ? WRITES
                                                                                   : MAY_WRITE;
}

size_t argument_element_bytes(const checked_launch *launch, size_t index) {
    const parameter *parameters =
        launch->examined ? launch->examined->description.parameters : NULL;
    return parameters ? parameters[index].info.element_bytes
                      : launch->kernel->arguments[index].element_bytes;
}

void diagnosis_set_line(diagnosis *self, const program_source *source, unsigned line) {
    self->line = line;
    self->source_line = program_line(source->code, line);
}

/* The program's launches as launches of the engine, and the record of how each kernel ran. */
#include <stdio.h>
#include <stdlib.h>

#include "interpose/journal.h"
#include "interpose/stream/streamer.h"

/* ---- Records */

kernel_record *kernel_record_named(const char *name) {
    static handles by_name;
    record_id id = journal_text(name);
    kernel_record *self = handles_find(&by_name, as_pointer(id));
    if (self || !id || !(self = journal_add(RECORD_KERNEL, sizeof *self)))
        return self;
    self->name = id;
    /* Without memory, the name merely gets a further record next time. */
    (void)handles_put(&by_name, as_pointer(id), self);
    return self;
}

/* The source is a string inside the program, so its made-up path would tell the user nothing. */
void kernel_record_explain(kernel_record *self, const char *path, const char *source) {
    if (self->line)
        return;
    const char *message = current_message(), *end = message + strcspn(message, "\n");
    const char *place = source ? strstr(message, path) : NULL, *rest = message;
    char *behind = NULL;
    if (place && place < end && place[strlen(path)] == ':')
        self->line = (uint32_t)strtoul(place + strlen(path) + 1, &behind, 10);
    if (self->reason && !self->line)
        return;
    if (self->line) {
        self->code = journal_line(line_at(source, self->line));
        rest = behind + strspn(behind, DIGITS ":");
        rest += *rest == ' ';
    }
    text reason = {0};
    text_printf(&reason, "%.*s%.*s", self->line ? (int)(place - message) : 0, message,
                (int)(end - rest), rest);
    self->reason = journal_text(text_string(&reason));
    text_free(&reason);
}

/* ---- Launches */

/* The library takes `const` for a promise of the kernel's author. Nobody has promised anything
 * here, and a cast may remove it. */
spw_status streamer_add_kernel(streamer *self, kernel_description *description,
                               spw_kernel **kernel) {
    for (parameter *each = description->parameters;
         each < description->parameters + description->parameter_count; each++) {
        each->is_const = each->is_constant;
        each->info.written = each->info.kind == SPW_PARAMETER_ARRAY && !each->is_constant;
    }
    spw_kernel *added = NULL;
    spw_status status = engine_add_kernel(self->engine, description, &added);
    if (!status)
        status = engine_check_analysis(added);
    if (status)
        spw_kernel_destroy(added);
    else
        *kernel = added;
    return status;
}

typedef struct engine_call {
    engine_argument arguments[MAX_ARGUMENTS];
    spw_launch_options grid;
    uint64_t offset[3];
} engine_call;

/* The analysis takes every pointer to lead into a buffer of its own. */
static spw_status convert_argument(const streamer *self, const kernel_argument *given,
                                   const spw_parameter *parameter, engine_argument *result) {
    const object *memory = argument_memory(given);
    *result = (engine_argument){0};
    if (parameter->kind == SPW_PARAMETER_ARRAY && memory) {
        result->array = self->owner.buffer_of(memory->memory.root)->array;
        result->start = memory->memory.origin + given->start;
    } else if (parameter->kind == SPW_PARAMETER_ARRAY) {
        return fail(SPW_ERROR_ARGUMENT, "%s is null, or is no plain buffer", parameter->name);
    } else if (parameter->kind == SPW_PARAMETER_LOCAL && given->state == HOLDS_LOCAL) {
        result->local_bytes = given->bytes;
    } else if (parameter->kind == SPW_PARAMETER_SCALAR && given->state == HOLDS_BYTES &&
               given->bytes == parameter->element_bytes) {
        result->value = given->value;
    } else {
        return fail(SPW_ERROR_ARGUMENT, "the argument for %s does not suit its type",
                    parameter->name);
    }
    return SPW_OK;
}

static spw_status convert(const streamer *self, const submission *call, const spw_kernel *kernel,
                          engine_call *result) {
    const kernel_description *description = engine_description(kernel);
    const tracked_kernel *given = &call->kernel->kernel;
    const launch_request *request = call->launch;
    if (given->count != description->parameter_count)
        return fail(SPW_ERROR_ARGUMENT, "its source has other parameters than its code");
    if (!request->local && (description->traits.uses_groups || description->facts.fixed_local[0]))
        return fail(
            SPW_ERROR_ARGUMENT,
            "its result may depend on the size of its groups, which the launch leaves open");
    result->grid = (spw_launch_options){sizeof result->grid, .dimensions = request->dimensions,
                                        .shared_bytes = request->shared_bytes};
    result->grid.allow_narrow_indices = description->traits.has_guessed_pointers;
    memset(result->offset, 0, sizeof result->offset);
    for (uint32_t d = 0; d < request->dimensions; d++) {
        result->grid.global[d] = request->global[d];
        result->grid.local[d] = request->local ? request->local[d] : 0;
        result->offset[d] = request->offset ? request->offset[d] : 0;
    }
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < given->count; i++)
        status = convert_argument(self, &given->arguments[i], &description->parameters[i].info,
                                  &result->arguments[i]);
    return status;
}

/* Only the sizes of the arrays count for the check. So a buffer that is not attached stays where it
 * is, and an array of zeros, which takes no memory, stands in for it. */
static spw_status check(streamer *self, const submission *call, spw_kernel *kernel,
                        const uint64_t *budget) {
    spw_status status = SPW_OK;
    for (const memory_use *use = call->uses; !status && use < call->uses + call->count; use++) {
        const object *root = use->memory->memory.root;
        streamed_buffer *buffer = self->owner.buffer_of(root);
        if (!buffer->array)
            status = spw_array_create(self->engine, SPW_TYPE_UINT8, 1, &root->memory.bytes,
                                      &buffer->array);
    }
    engine_call converted;
    if (!status)
        status = convert(self, call, kernel, &converted);
    if (!status)
        status = budget ? engine_check_streaming(kernel, converted.arguments, &converted.grid,
                                                 converted.offset, *budget)
                        : engine_check_reach(kernel, converted.arguments, &converted.grid);
    for (const memory_use *use = call->uses; use < call->uses + call->count; use++) {
        streamed_buffer *buffer = self->owner.buffer_of(use->memory->memory.root);
        if (!buffer->record) {
            (void)spw_array_destroy(buffer->array);
            buffer->array = NULL;
        }
    }
    return status;
}

spw_status streamer_check_launch(streamer *self, const submission *call, spw_kernel *kernel,
                                 uint64_t budget) {
    return check(self, call, kernel, &budget);
}

spw_status streamer_check_reach(streamer *self, const submission *call, spw_kernel *kernel) {
    return check(self, call, kernel, NULL);
}

spw_status streamer_launch(streamer *self, const submission *call, spw_kernel *kernel,
                           bool *is_recorded) {
    uint64_t last_launch = engine_last_launch(self->engine);
    engine_call converted;
    streamer_begin_work(self);
    spw_status status = convert(self, call, kernel, &converted);
    if (!status)
        status = engine_launch(kernel, converted.arguments, &converted.grid, converted.offset);
    *is_recorded = engine_last_launch(self->engine) > last_launch;
    if (status == SPW_ERROR_DEVICE_MEMORY && !*is_recorded)
        set_message("the device has too little memory left for its windows");
    for (const memory_use *use = call->uses; use < call->uses + call->count; use++) {
        const tracked_memory *root = &use->memory->memory.root->memory;
        streamed_buffer *buffer = self->owner.buffer_of(root->root);
        if (root->host_pointer && !buffer->is_changed)
            buffer->is_changed =
                engine_part_is_pending(buffer->array, span_at(0, root->bytes), SPW_ACCESS_READ);
    }
    if (!status && engine_description(kernel)->traits.prints)
        status = spw_finish(self->engine);
    (void)streamer_end_work(self, *is_recorded ? status : SPW_OK);
    return status;
}

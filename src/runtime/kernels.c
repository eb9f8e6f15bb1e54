/* Making kernel handles from descriptions, and freeing them. This is the runtime's one use of
 * users' source text. */
#include <stdlib.h>

#include "base/system.h"
#include "runtime/team/team.h"
#include "source/generated.h"
#include "source/kernel.h"

enum {
    MOST_GENERATED_KERNELS = 64
};

static spw_status lay_out_scalars(spw_kernel *self) {
    const kernel_description *description = &self->description;
    size_t *offsets = self->scalar_offsets =
        calloc(description->parameter_count + 1, sizeof *offsets);
    for (size_t i = 0; offsets && i < description->parameter_count; i++) {
        const spw_parameter *each = &description->parameters[i].info;
        size_t bytes = each->kind == SPW_PARAMETER_SCALAR ? each->element_bytes : 0;
        offsets[i + 1] = offsets[i] + round_up(bytes, _Alignof(max_align_t));
    }
    return offsets ? SPW_OK : fail_no_memory();
}

/* Without an extent, a pointer that is not declared only costs speed. With an extent, ids start
 * anew in each tile, but such a pointer does not move with them. */
static void note_undeclared_pointers(const spw_kernel *self) {
    const access_model *declared = &self->description.access;
    for (size_t i = 0; declared->has_extent && i < declared->count; i++) {
        const char *name = self->description.parameters[declared->clauses[i].parameter].info.name;
        if (declared->clauses[i].implied)
            note(
                &self->context->notes,
                "%s is not declared, so every tile of %s sees all of it, with ids that start at 0; "
                "if it is indexed by position, results will be wrong unless it has a range. "
                "Declaring %s[*] ends this note",
                name, self->description.name, name);
    }
}

spw_status kernel_analyse(spw_kernel *self) {
    kernel_ptx code = {0};
    spw_status status = self->description.hooks->compile_ptx(&self->description, &code);
    double start = system_seconds();
    if (!status)
        status = inference_create(&self->description, &code, &self->inference);
    context_count_analysis(self->context, start);
    text_free(&code.code);
    text_free(&code.symbols);
    return status;
}

const kernel_description *engine_description(const spw_kernel *kernel) {
    return &kernel->description;
}

spw_status engine_check_analysis(spw_kernel *kernel) {
    return kernel->inference ? SPW_OK : kernel_analyse(kernel);
}

/* Without PTX a kernel still runs, by its declaration or with whole arrays. */
static spw_status analyse_or_note(spw_kernel *self) {
    spw_status status = self->description.hooks->compile_ptx ? kernel_analyse(self) : SPW_OK;
    if (status != SPW_ERROR_SOURCE)
        return status;
    set_message("without an analysis, declarations are only sampled and other arrays are kept "
                "whole: %s",
                current_message());
    return context_note_once(self->context);
}

static compiler compiler_of(spw_context *context) {
    return (compiler){device_for_programs(context->device), &context->report};
}

spw_status engine_add_kernel(spw_context *context, kernel_description *description,
                             spw_kernel **kernel) {
    if (description->parameter_count > MAX_ARGUMENTS)
        return fail(SPW_ERROR_ARGUMENT, "%s has more than %d parameters", description->name,
                    MAX_ARGUMENTS);
    spw_kernel *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    *self = (spw_kernel){*description, context, .next = context->kernels};
    *description = (kernel_description){0};
    context->kernels = self;
    spw_status status = lay_out_scalars(self);
    if (!status)
        status = analyse_or_note(self);
    if (!status)
        status = bindings_init(self);
    if (!status)
        status = team_adopt_kernel(self);
    if (status) {
        kernel_free(self);
        return status;
    }
    note_undeclared_pointers(self);
    *kernel = self;
    return SPW_OK;
}

/* A search that fails also makes room for a new kernel. The context lists the newest first. */
static spw_kernel *find_generated(const spw_context *context, const generated_kernel *written) {
    spw_kernel *oldest = NULL;
    size_t kept = 0;
    for (spw_kernel *each = context->kernels; each; each = each->next) {
        if (!each->description.traits.generated || each->destroyed)
            continue;
        if (generated_matches(written, &each->description))
            return each;
        oldest = each;
        kept++;
    }
    if (kept >= MOST_GENERATED_KERNELS)
        spw_kernel_destroy(oldest);
    return NULL;
}

spw_status kernel_generate(spw_context *context, generated_kernel *written, spw_kernel **kernel) {
    spw_status status = SPW_OK;
    if (!(*kernel = find_generated(context, written))) {
        const compiler compiler = compiler_of(context);
        kernel_description description;
        status = generated_describe(written, &compiler, &context->device->facts, &description);
        if (!status)
            status = engine_add_kernel(context, &description, kernel);
        if (!status)
            (*kernel)->rounds_exactly = written->rounds_exactly;
        description_finish(&description);
    }
    generated_finish(written);
    return status;
}

spw_status engine_describe_source(spw_context *engine, const char *path, const char *name,
                                  const spw_kernel_options *options, kernel_description *result) {
    language language;
    device *device;
    *result = (kernel_description){0};
    spw_status status = language_of_path(path, &language);
    if (!status)
        status = engine_device(engine, language, &device);
    return status
               ? status
               : source_describe(compiler_of(engine), path, name, options, &engine->notes, result);
}

spw_status spw_kernel_load(spw_context *context, const char *path, const char *name,
                           const spw_kernel_options *given, spw_kernel **kernel) {
    if (!context || !path || !kernel)
        return fail(SPW_ERROR_ARGUMENT,
                    "spw_kernel_load needs a context, a path and room for the kernel");
    spw_kernel_options options;
    spw_status status = options_read(given, &options, sizeof options);
    if (status)
        return status;
    kernel_description description;
    status = engine_describe_source(context, path, name, &options, &description);
    if (!status)
        status = engine_add_kernel(context, &description, kernel);
    if (!status)
        (*kernel)->sampling.is_waived = options.trust;
    if (!status && (*kernel)->description.traits.keeps_state)
        note(
            &context->notes,
            "%s may write a global or static variable, of which each kernel has a copy of its own; "
            "to share a value, make it a pointer parameter",
            (*kernel)->description.name);
    description_finish(&description);
    return status;
}

void kernel_free(spw_kernel *self) {
    spw_kernel **link = &self->context->kernels;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    free(self->on_team);
    inference_destroy(self->inference);
    text_free(&self->inferred_comment);
    failure_clear(&self->sampling.refusal);
    description_finish(&self->description);
    free(self->parameters);
    free(self->bindings);
    free(self->scalars);
    free(self->scalar_offsets);
    free(self);
}

void kernel_release(spw_kernel *self) {
    if (--self->pending == 0 && self->destroyed)
        kernel_free(self);
}

void spw_kernel_destroy(spw_kernel *self) {
    if (!self)
        return;
    self->destroyed = true;
    if (!self->pending)
        kernel_free(self);
}

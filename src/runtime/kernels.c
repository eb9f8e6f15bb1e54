/* Loading kernels, and giving them up. */
#include <stdlib.h>

#include "base/settings.h"
#include "runtime/dry_run.h"
#include "runtime/team/team.h"

static spw_status prepare_bindings(spw_kernel *self) {
    const signature *signature = &self->kernel.signature;
    size_t count = signature->count, macro_count = self->kernel.declaration.macro_count;
    self->parameters = calloc(count + 1, sizeof(const spw_parameter *));
    self->bindings = calloc(count + 1, sizeof *self->bindings);
    self->values = calloc(count + macro_count + 1, sizeof *self->values);
    if (!self->parameters || !self->bindings || !self->values)
        return fail_no_memory();
    for (size_t i = 0; i < count; i++) {
        self->parameters[i] = &signature->parameters[i].info;
        self->bindings[i].offset = self->scalar_bytes;
        if (self->parameters[i]->kind == SPW_PARAMETER_SCALAR)
            self->scalar_bytes += round_up(self->parameters[i]->element_bytes, sizeof(max_align_t));
    }
    for (size_t i = 0; i < macro_count; i++)
        self->values[count + i] = self->kernel.macro_values[i];
    self->signature = (spw_signature){signature->name, count, self->parameters};
    self->scalars = calloc(self->scalar_bytes + 1, 1);
    return self->scalars ? SPW_OK : fail_no_memory();
}

/* A __constant__ variable with an initialiser starts out bound to it. */
static spw_status bind_initial_values(spw_kernel *self) {
    const program_facts *facts = &self->kernel.programs[0].facts;
    size_t offset = 0;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->signature.parameter_count; i++) {
        const spw_parameter *each = self->parameters[i];
        if (!self->kernel.signature.parameters[i].variable)
            continue;
        if (each->element_bytes > facts->initial_bytes - offset)
            return fail(SPW_ERROR_DEVICE, "the driver and the compiler disagree on the size of %s",
                        each->name);
        if (each->optional)
            status = spw_bind_bytes(self, each->name, facts->initial_values + offset,
                                    each->element_bytes);
        offset += each->element_bytes;
    }
    if (!status && offset != facts->initial_bytes)
        return fail(SPW_ERROR_DEVICE, "the driver and the compiler disagree on the variables of %s",
                    self->signature.name);
    return status;
}

static void note_missing_headers(const spw_kernel *self) {
    const text *names = &self->kernel.source.missing_headers;
    if (names->length)
        note(&self->context->notes,
             "taken for the host's and left out, since they were not found: %s; if %s needs their "
             "macros, add their folder with %s",
             names->bytes, self->signature.name, setting_name(SETTING_INCLUDE_DIRS));
}

/* The compiler's own headers, pasted names, and a template's arguments can use a macro unseen. */
static void note_unused_defines(const spw_kernel *self, const spw_kernel_options *options) {
    const source *source = &self->kernel.source;
    if (source->has_unseen_header || *self->kernel.signature.template_arguments ||
        source_mentions(source, "##"))
        return;
    for (const char *const *define = options->defines; define && *define; define++) {
        const token name = {.text = *define, .length = strcspn(*define, "=(")};
        size_t mentions = options->access &&
                          memmem(options->access, strlen(options->access), name.text, name.length);
        for (const source_file *file = source->files; file < source->files + source->file_count;
             file++)
            for (const char *at = file->content.bytes;
                 mentions < 2 && (at = memmem(at, strlen(at), name.text, name.length)); at++)
                mentions++;
        /* The first mention is the definition itself. */
        if (mentions < 2)
            note(&self->context->notes, "the macro %.*s is given with %s, but %s never mentions it",
                 TOKEN_TEXT(&name), setting_name(SETTING_DEFINES), source->files[SOURCE_MAIN].path);
    }
}

/* Without an extent a forgotten pointer is only slow. With one, it is not moved as ids start anew.
 */
static void note_undeclared_pointers(const spw_kernel *self) {
    const declaration *declared = &self->kernel.declaration;
    for (size_t i = 0; declared->has_extent && i < declared->count; i++) {
        const char *name = self->parameters[declared->clauses[i].parameter]->name;
        if (declared->clauses[i].implied)
            note(
                &self->context->notes,
                "%s is not declared, so every tile of %s sees all of it, with ids that start at 0; "
                "if it is indexed by position, results will be wrong unless it has a range. "
                "Declaring %s[*] ends this note",
                name, self->signature.name, name);
    }
}

static spw_status make_kernel(spw_context *context, const char *path, const char *name,
                              const spw_kernel_options *options, spw_kernel **kernel) {
    spw_kernel *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory();
    self->context = context;
    self->next = context->kernels;
    context->kernels = self;
    compiler compiler = {context->dry ? dry_run_compiler(context) : context->device,
                         &context->report};
    spw_status status = kernel_init(&self->kernel, compiler, path, name, options);
    if (!status)
        status = prepare_bindings(self);
    if (!status)
        status = bind_initial_values(self);
    if (!status)
        status = team_adopt_kernel(self, path, name, options);
    if (status) {
        kernel_free(self);
        return status;
    }
    if (self->kernel.remark.length)
        note(&context->notes, "%s", self->kernel.remark.bytes);
    note_missing_headers(self);
    note_unused_defines(self, options);
    note_undeclared_pointers(self);
    *kernel = self;
    return SPW_OK;
}

spw_status spw_kernel_load(spw_context *context, const char *path, const char *name,
                           const spw_kernel_options *given, spw_kernel **kernel) {
    if (!context || !path || !kernel)
        return fail(SPW_ERROR_ARGUMENT,
                    "spw_kernel_load needs a context, a path and room for the kernel");
    spw_kernel_options options;
    language language;
    spw_status status = options_read(given, &options, sizeof options);
    if (!status)
        status = language_of_path(path, &language);
    if (!status)
        status = context_need_device(context, language);
    return status ? status : make_kernel(context, path, name, &options, kernel);
}

void kernel_free(spw_kernel *self) {
    spw_kernel **link = &self->context->kernels;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    team_release_kernel(self);
    kernel_finish(&self->kernel);
    free(self->parameters);
    free(self->bindings);
    free(self->scalars);
    free(self->values);
    text_free(&self->generated);
    free(self);
}

void kernel_tidy(spw_kernel *self) {
    if (self->destroyed && !self->pending)
        kernel_free(self);
}

void spw_kernel_destroy(spw_kernel *self) {
    if (!self)
        return;
    self->destroyed = true;
    kernel_tidy(self);
}

const spw_signature *spw_kernel_signature(const spw_kernel *self) {
    return self ? &self->signature : NULL;
}

void kernels_unbind(spw_context *context, const spw_array *array) {
    for (spw_kernel *kernel = context->kernels; kernel; kernel = kernel->next)
        for (size_t i = 0; i < kernel->signature.parameter_count; i++)
            if (kernel->bindings[i].array == array)
                kernel->bindings[i] = (binding){0};
}

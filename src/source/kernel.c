/* The steps of the source front end, in order. The other files of this folder each do one. */
#include "source/kernel.h"

#include <stdlib.h>

#include "access/parser.h"
#include "base/settings.h"
#include "source/portable.h"
#include "source/steps.h"
#include "source/to_ptx.h"

/* If the source does not compile as it was written, the compiler's log explains more than a failure
 * that followed from the same fault. */
static spw_status prefer_compile_error(const source_kernel *self, spw_status status) {
    if (status != SPW_ERROR_SOURCE)
        return status;
    failure first = {0};
    failure_keep(&first, status);
    /* Without an outline, the depth of what was read has not been checked yet. */
    const source *source = &self->source;
    bool may_compile = self->outline.source || !source->raw.first ||
                       (!depth_check_conditions(source) && !depth_check_code(source, NULL));
    status = may_compile ? compiler_check(&self->compiler, &self->source, &self->outline) : SPW_OK;
    if (status != SPW_ERROR_SOURCE)
        status = failure_repeat(&first);
    failure_clear(&first);
    return status;
}

/* ---- The declaration */

static bool is_mentioned(void *user, const char *name) {
    const source_kernel *self = user;
    return source_mentions(&self->source, name);
}

/* Each name is used as an array's size, which rules out floats and variables. */
static spw_status ask_for_constants(const source_kernel *self, named_constant *constants,
                                    size_t count) {
    text questions = {0};
    for (const named_constant *each = constants; each < constants + count; each++)
        text_printf(&questions, "sizeof(char[((%s) & 1) + 1]) ? (%s) : 0\n", each->name,
                    each->name);
    int64_t *answers = calloc(count + 1, sizeof *answers);
    spw_status status = answers ? compiler_ask(&self->compiler, &self->outline, &self->signature,
                                               &questions, answers, count)
                                : fail_no_memory();
    for (size_t i = 0; !status && i < count; i++)
        constants[i].value = answers[i];
    free(answers);
    text_free(&questions);
    return status;
}

/* If the questions do not compile but the source does, asking one at a time finds the culprit. */
static spw_status evaluate_constants(void *user, named_constant *constants, size_t count) {
    const source_kernel *self = user;
    spw_status status = ask_for_constants(self, constants, count);
    if (status != SPW_ERROR_SOURCE)
        return status;
    status = compiler_check(&self->compiler, &self->source, &self->outline);
    for (size_t i = 0; !status && i < count; i++)
        if (ask_for_constants(self, &constants[i], 1))
            status = failure_repeat(&constants[i].if_unknown);
    return status;
}

static spw_status read_declaration(source_kernel *self, const comment *found,
                                   kernel_description *result) {
    const declaration written = {
        .parsed = text_string(&found->copy),
        .shown = self->access ? self->access : found->file->content.bytes,
        .shown_name = self->access ? setting_name(SETTING_ACCESS) : found->file->path,
        .syntax_error = self->access ? SPW_ERROR_ARGUMENT : SPW_ERROR_SOURCE,
        .may_be_constant = is_mentioned,
        .evaluate = evaluate_constants,
        .user = self};
    source_place stray = {0};
    spw_status status = access_parse(&written, result);
    /* A comment with an informal marker may be prose, so failing to parse it only gives a note. */
    if (status == SPW_ERROR_SOURCE && found->is_informal) {
        text_printf(&self->remark,
                    "the comment above %s is taken for prose, since it is no valid declaration: %s",
                    self->signature.name, current_message());
        status = SPW_OK;
    } else if (!status && !self->access) {
        status = comment_find_stray(&self->outline, &self->signature, found, &stray);
    }
    if (!status && stray.file) {
        set_message(
            "this looks like a declaration, but is not read; that of %s is a comment directly "
            "above it, which starts with `spillway:`",
            self->signature.name);
        point_at(stray.file->path, stray.file->content.bytes, stray.at);
        text_printf(&self->remark, "%s", current_message());
    }
    return status ? status : text_status(&self->remark);
}

/* ---- From source to description */

static spw_status find_kernel(source_kernel *self) {
    spw_status status = preprocess(&self->compiler, &self->source);
    if (!status)
        status = outline_init(&self->outline, &self->source);
    if (!status && depth_check_code(&self->source, &self->outline))
        return SPW_ERROR_SOURCE;
    if (!status)
        status = signature_read(&self->outline, self->name, self->is_examined, &self->signature);
    /* A refused parameter says more than a compile error would, unless the parameter may be written
     * with the macros of a header that was not found. */
    bool lacks_header = self->source.language == LANGUAGE_OPENCL && self->source.has_unseen_header;
    return self->signature.entity && !lacks_header ? status : prefer_compile_error(self, status);
}

static spw_status describe_signature(source_kernel *self, kernel_description *result) {
    signature *signature = &self->signature;
    spw_status status = dependencies_add_variables(&self->outline, signature);
    if (!status)
        status = prefer_compile_error(
            self, parameter_types_resolve(&self->compiler, &self->outline, signature));
    for (size_t i = 0; !status && i < signature->count; i++) {
        const source_parameter *each = &signature->parameters[i];
        const parameter added = {each->info,
                                 each->is_const,
                                 each->is_constant,
                                 .is_variable = each->variable != NULL,
                                 .is_object = each->is_object,
                                 .gives_index = true};
        status = description_add_parameter(result, &added);
    }
    if (!status && !(result->name = strdup(signature->name)))
        return fail_no_memory();
    return status;
}

static spw_status describe(source_kernel *self, kernel_description *result) {
    comment found = {0};
    spw_status status = find_kernel(self);
    if (!status)
        status = self->access ? comment_copy_access(self->access, &found.copy)
                              : comment_extract(&self->source, &self->signature, &found);
    if (!status)
        status = dependencies_mark(&self->outline, &self->signature, text_string(&found.copy));
    if (!status)
        status = traits_find(&self->outline, &self->signature, &result->traits);
    if (!status)
        status = describe_signature(self, result);
    if (!status)
        status = read_declaration(self, &found, result);
    text_free(&found.copy);
    result->language = self->source.language;
    return status;
}

static void destroy(void *code) {
    for (source_kernel *self = code, *next; self; self = next) {
        next = self->next;
        text_free(&self->remark);
        signature_finish(&self->signature);
        outline_finish(&self->outline);
        source_finish(&self->source);
        free(self->name);
        free(self->access);
        free(self);
    }
}

/* Returns NULL if there is no memory. The source is left for the caller to start. */
static source_kernel *create(compiler compiler, const char *name, const char *access) {
    source_kernel *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->compiler = compiler;
    self->name = name ? strdup(name) : NULL;
    self->access = access ? strdup(access) : NULL;
    if ((!name || self->name) && (!access || self->access))
        return self;
    destroy(self);
    return NULL;
}

/* ---- Programs for tiles */

static spw_status compile_for_tiles(const kernel_description *kernel, const source_kernel *self,
                                    unsigned cut, unsigned variant, program *result) {
    result->differs = self->differs;
    translation tiled = translation_for(&self->source);
    rewrite_for_tiles(&self->outline, &self->signature, cut, variant, &tiled);
    return prefer_compile_error(self,
                                compiler_build(&self->compiler, kernel->name, &tiled, result));
}

static spw_status compare_code(const source_kernel *first, source_kernel *other) {
    const device_facts *own = &first->compiler.device->facts, *its = &other->compiler.device->facts;
    bool is_same = false;
    spw_status status = portable_compare(&first->outline, &other->outline, &is_same);
    other->differs = !is_same || own->info.address_bits != its->info.address_bits;
    return status;
}

static spw_status build(const kernel_description *kernel, device *device, unsigned cut,
                        unsigned variant, program *result) {
    source_kernel *first = kernel->code;
    const compiler wanted = {device, first->compiler.report};
    for (const source_kernel *each = first; each; each = each->next)
        if (each->compiler.device == device)
            return compile_for_tiles(kernel, each, cut, variant, result);
    /* Each compiler has macros of its own, so a source can mean something else on another device.
     * It is therefore read again, and the two descriptions are compared. */
    source_kernel *self = create(wanted, first->name, first->access);
    kernel_description seen = {.hooks = kernel->hooks, .code = self};
    spw_status status = self ? source_init_like(&self->source, &first->source) : fail_no_memory();
    if (!status)
        status = describe(self, &seen);
    if (!status)
        status = description_add_implied(&seen);
    if (!status)
        status = compare_code(first, self);
    if (!status)
        status = compile_for_tiles(&seen, self, cut, variant, result);
    if (!status && (!descriptions_agree(kernel, &seen) ||
                    memcmp(kernel->facts.fixed_local, result->facts.fixed_local,
                           sizeof result->facts.fixed_local) != 0)) {
        device->hooks->unload(device, result->handle);
        *result = (program){0};
        status = fail(SPW_ERROR_SOURCE, "its compiler sees other parameters or declarations");
    }
    if (!status) {
        self->next = first->next;
        first->next = self;
        seen.code = NULL;
    }
    description_finish(&seen);
    return status;
}

static spw_status compile_ptx(const kernel_description *kernel, kernel_ptx *result) {
    const source_kernel *self = kernel->code;
    return source_to_ptx(&self->compiler, &self->outline, &self->signature, result);
}

/* ---- Loading */

/* The compiler's own headers, names that are pasted with ##, and a template's arguments can each
 * use a macro unseen, so there is no note in those cases. */
static void note_unused_defines(const source_kernel *self, const spw_kernel_options *options,
                                const notes *notes) {
    const source *source = &self->source;
    if (source->has_unseen_header || *self->signature.template_arguments ||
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
            note(notes, "the macro %.*s is given with %s, but %s never mentions it",
                 TOKEN_TEXT(&name), setting_name(SETTING_DEFINES), source->files[SOURCE_MAIN].path);
    }
}

static const program_hooks hooks = {build, compile_ptx, destroy};

static spw_status read_source(source_kernel *self, const char *path,
                              const spw_kernel_options *options, kernel_description *result) {
    *result = (kernel_description){.hooks = &hooks, .code = self};
    spw_status status = self ? source_init(&self->source, path, options) : fail_no_memory();
    return status ? status : describe(self, result);
}

spw_status source_examine(compiler compiler, const char *path, const char *name,
                          const spw_kernel_options *options, kernel_description *result) {
    source_kernel *self = create(compiler, name, options->access);
    if (self)
        self->is_examined = true;
    return read_source(self, path, options, result);
}

spw_status source_describe(compiler compiler, const char *path, const char *name,
                           const spw_kernel_options *options, const notes *notes,
                           kernel_description *result) {
    source_kernel *self = create(compiler, name, options->access);
    spw_status status = read_source(self, path, options, result);
    if (self && status != SPW_ERROR_HOST_MEMORY && !signature_list_kernels(&self->outline, options))
        status = fail_no_memory();
    if (!status)
        status = description_complete(result, compiler.device);
    if (status)
        return status;
    if (self->remark.length)
        note(notes, "%s", self->remark.bytes);
    if (self->source.missing_headers.length)
        note(notes,
             "taken for the host's and left out, since they were not found: %s; if %s needs their "
             "macros, add their folder with %s",
             self->source.missing_headers.bytes, result->name, setting_name(SETTING_INCLUDE_DIRS));
    note_unused_defines(self, options, notes);
    const source_file *files = self->source.files;
    for (size_t i = 0; options->read && i < self->source.file_count; i++)
        if (i != SOURCE_DEFINES)
            options->read(options->user, files[i].path, text_string(&files[i].content));
    return SPW_OK;
}

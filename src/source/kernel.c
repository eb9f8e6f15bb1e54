#include "source/kernel.h"

#include <stdlib.h>

#include "base/types.h"
#include "source/comment.h"
#include "source/depth.h"
#include "source/parameter_types.h"
#include "source/preprocess.h"
#include "source/reach.h"
#include "source/variables.h"

/* A fault in the user's own text explains more than whatever it made go wrong afterwards. */
static spw_status prefer_compile_error(const kernel *self, spw_status status) {
    if (status != SPW_ERROR_SOURCE)
        return status;
    failure first = {0};
    failure_keep(&first, status);
    bool may_compile = self->outline.source || depth_is_safe(&self->source);
    status = may_compile ? compiler_check(&self->compiler, &self->source, &self->outline) : SPW_OK;
    if (status != SPW_ERROR_SOURCE)
        status = failure_repeat(&first);
    failure_clear(&first);
    return status;
}

/* An array's size must be an integer constant, which rules out floats and variables. */
static spw_status ask_for_macros(kernel *self, size_t first, size_t count) {
    text questions = {0};
    for (size_t i = 0; i < count; i++) {
        const char *name = self->declaration.macros[first + i].name;
        text_printf(&questions, "sizeof(char[((%s) & 1) + 1]) ? (%s) : 0\n", name, name);
    }
    spw_status status = compiler_ask(&self->compiler, &self->outline, &self->signature, &questions,
                                     self->macro_values + first, count);
    text_free(&questions);
    return status;
}

static spw_status resolve_macros(kernel *self) {
    size_t count = self->declaration.macro_count;
    if (count == 0)
        return SPW_OK;
    self->macro_values = calloc(count, sizeof *self->macro_values);
    spw_status status = self->macro_values ? ask_for_macros(self, 0, count) : fail_no_memory();
    if (status != SPW_ERROR_SOURCE)
        return status;
    status = compiler_check(&self->compiler, &self->source, &self->outline);
    for (size_t i = 0; !status && i < count; i++)
        if (ask_for_macros(self, i, 1))
            status = failure_repeat(&self->declaration.macros[i].if_unknown);
    return status;
}

static void describe_accesses(kernel *self) {
    for (size_t i = 0; i < self->signature.count; i++)
        self->signature.parameters[i].info.cut =
            self->signature.parameters[i].info.kind == SPW_PARAMETER_ARRAY;
    for (size_t i = 0; i < self->declaration.count; i++) {
        const clause *each = &self->declaration.clauses[i];
        spw_parameter *info = &self->signature.parameters[each->parameter].info;
        info->written |= each->mode != ACCESS_READ;
        info->cut &= !each->whole;
    }
}

static spw_status find_needed_code(kernel *self, const char *access) {
    comment found = {0};
    spw_status status = access ? comment_copy_access(access, &found.copy)
                               : comment_extract(&self->source, &self->signature, &found);
    if (!status)
        status = reach_from_kernel(&self->outline, &self->signature, text_string(&found.copy));
    text_free(&found.copy);
    return status;
}

static spw_status declare(kernel *self, const char *access) {
    spw_status status =
        declaration_read(&self->source, &self->signature, access, &self->declaration);
    return status ? status : resolve_macros(self);
}

static spw_status remark_on_stray(kernel *self, const comment *taken) {
    source_place stray;
    spw_status status = comment_find_stray(&self->outline, &self->signature, taken, &stray);
    if (status || !stray.file)
        return status;
    set_message("this looks like a declaration, but is not read; that of %s is a comment directly "
                "above it, which starts with `spillway:`",
                self->signature.name);
    point_at(stray.file->path, stray.file->content.bytes, stray.at);
    text_printf(&self->remark, "%s", current_message());
    return SPW_OK;
}

/* A comment with an informal marker may be prose, so failing to read it only gives a note. */
static spw_status declare_by_comment(kernel *self) {
    comment found;
    spw_status status = comment_extract(&self->source, &self->signature, &found);
    if (!status)
        status = declare(self, NULL);
    if (status == SPW_ERROR_SOURCE && found.is_informal) {
        text_printf(&self->remark,
                    "the comment above %s is taken for prose, since it is no valid declaration: %s",
                    self->signature.name, current_message());
        declaration_finish(&self->declaration);
        free(self->macro_values);
        self->macro_values = NULL;
        status = declare(self, "");
    } else if (!status) {
        status = remark_on_stray(self, &found);
    }
    text_free(&found.copy);
    return status ? status : text_status(&self->remark);
}

static bool lacks_header(const source *source) {
    return source->language == LANGUAGE_OPENCL && source->has_unseen_header;
}

/* CUDA code that is refused here may not compile either, and then the refusal says more. */
static spw_status read_code(kernel *self, const char *name, const char *access) {
    spw_status status = preprocess(&self->compiler, &self->source);
    if (!status)
        status = outline_init(&self->outline, &self->source);
    if (!status && depth_check_code(&self->outline))
        return SPW_ERROR_SOURCE;
    if (!status)
        status = signature_read(&self->outline, name, &self->signature);
    /* A header that was not found may hold the macros that the parameters are written with. */
    bool is_refusal = self->signature.entity && !lacks_header(&self->source);
    if (status)
        return is_refusal ? status : prefer_compile_error(self, status);
    status = find_needed_code(self, access);
    if (!status)
        status = traits_find(&self->outline, &self->signature, &self->traits);
    if (!status)
        status = variables_add(&self->outline, &self->signature);
    return status
               ? status
               : prefer_compile_error(self, parameter_types_resolve(&self->compiler, &self->outline,
                                                                    &self->signature));
}

spw_status kernel_init(kernel *self, compiler compiler, const char *path, const char *name,
                       const spw_kernel_options *options) {
    *self = (kernel){.compiler = compiler};
    spw_status status = source_init(&self->source, path, options);
    if (!status)
        status = read_code(self, name, options->access);
    if (!status)
        status = options->access ? declare(self, options->access) : declare_by_comment(self);
    if (!status)
        status = indices_read(&self->outline, &self->signature, self->declaration.dimension,
                              &self->indices);
    if (status)
        return status;
    describe_accesses(self);
    const program *unguarded;
    return kernel_program(self, 0, &unguarded);
}

void kernel_finish(kernel *self) {
    device *device = self->compiler.device;
    for (size_t i = 0; i < sizeof self->programs / sizeof *self->programs; i++)
        if (self->programs[i].handle)
            device->hooks->unload(device, self->programs[i].handle);
    free(self->macro_values);
    text_free(&self->remark);
    declaration_finish(&self->declaration);
    signature_finish(&self->signature);
    outline_finish(&self->outline);
    source_finish(&self->source);
}

spw_status kernel_program(kernel *self, unsigned guarded, const program **result) {
    program *wanted = &self->programs[guarded];
    if (!wanted->handle) {
        translation tiled = {0};
        rewrite_for_tiles(&self->outline, &self->signature, &self->traits,
                          self->declaration.dimension, guarded, &tiled);
        spw_status status = compiler_build(&self->compiler, &self->source, &tiled, wanted);
        text_free(&tiled.code);
        if (status)
            return prefer_compile_error(self, fail(status, "cannot prepare %s for tiles: %s",
                                                   self->signature.name, current_message()));
    }
    *result = wanted;
    return SPW_OK;
}

spw_type kernel_accumulator_type(const kernel *self, size_t parameter) {
    spw_type type = self->signature.parameters[parameter].info.type;
    return self->traits.swaps && type_is_integer(type) ? SPW_TYPE_STRUCT : type;
}

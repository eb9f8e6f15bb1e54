#include "kernel/signature.h"

#include <stdlib.h>

static const char attributes[] =
    "__attribute__ __attribute __launch_bounds__ __cluster_dims__ __maxnreg__";
static const char qualifiers[] =
    "const __const volatile restrict __restrict __restrict__ register __grid_constant__";
static const char address_spaces[] =
    "global __global local __local constant __constant private __private";

static bool is_kernel_keyword(const token *at, language language) {
    return !at->directive &&
           token_among(at, language == LANGUAGE_CUDA ? "__global__" : "kernel __kernel");
}

static const token *behind_brackets(const token *opening) {
    const token *closing = token_partner(opening);
    return closing + (closing->kind != TOKEN_END);
}

/* Goes back over what may precede the keyword in a kernel's definition. */
static const token *find_start(const token *keyword) {
    for (const token *start = keyword;;) {
        const token *before = start - 1;
        const token *opening = token_is(before, ")") ? token_partner(before) : NULL;
        if (before->directive)
            return start;
        if (opening && opening->kind && token_among(opening - 1, attributes))
            start = opening - 1;
        else if (before->kind == TOKEN_STRING || token_among(before, "extern static inline void"))
            start = before;
        else
            return start;
    }
}

/* Fills in the tokens if a definition, rather than a prototype, follows the keyword. */
static bool outline(const token *keyword, signature *found) {
    const token *at = keyword + 1, *name = NULL;
    while (at->kind && (at->directive || !token_among(at, "{ ;"))) {
        if (at->directive || !token_is(at, "(")) {
            at++;
            continue;
        }
        if (at[-1].kind == TOKEN_NAME && !token_among(at - 1, attributes))
            name = at - 1;
        at = behind_brackets(at);
    }
    if (!name || !token_is(at, "{"))
        return false;
    *found = (signature){.start = find_start(keyword),
                         .name_token = name,
                         .list_start = name + 1,
                         .list_end = token_partner(name + 1),
                         .body_start = at,
                         .body_end = token_partner(at)};
    return true;
}

static spw_status judge_matches(const source *source, const char *name, size_t matches,
                                const text *present, const signature *last) {
    const char *path = source->files[SOURCE_MAIN].path;
    if (matches == 1)
        return SPW_OK;
    if (present->length == 0)
        return fail(
            SPW_ERROR_SOURCE,
            "%s defines no kernel; one must be spelt out in this file as `%s void NAME(...)`", path,
            source->language == LANGUAGE_CUDA ? "__global__" : "kernel");
    if (!name)
        return fail(SPW_ERROR_ARGUMENT, "%s has several kernels (%s); choose with %s:NAME", path,
                    present->bytes, path);
    if (matches == 0)
        return fail(SPW_ERROR_ARGUMENT, "%s has no kernel '%s'; it has %s", path, name,
                    present->bytes);
    set_message("'%s' is defined more than once; keep one definition, or give each its own name",
                name);
    return source_blame(source, last->name_token);
}

static spw_status find_kernel(const source *source, const char *name, signature *result) {
    text present = {0};
    size_t matches = 0;
    for (const token *at = source->files[SOURCE_MAIN].tokens.first; at->kind; at++) {
        signature found;
        if (!is_kernel_keyword(at, source->language) || !outline(at, &found))
            continue;
        text_printf(&present, "%s%.*s", present.length ? ", " : "", TOKEN_TEXT(found.name_token));
        if (!name || token_is(found.name_token, name)) {
            *result = found;
            matches++;
        }
        at = found.body_start;
    }
    spw_status status = text_status(&present);
    if (!status)
        status = judge_matches(source, name, matches, &present, result);
    text_free(&present);
    return status;
}

/* What one pass over a parameter's tokens finds. */
typedef struct parameter_parts {
    text type; /* all words but the last, which is the name */
    const token *name, *address_space, *stray;
    unsigned indirections;
} parameter_parts;

static void add_word(parameter_parts *parts, const token *word) {
    if (parts->name)
        text_printf(&parts->type, "%s%.*s", parts->type.length ? " " : "", TOKEN_TEXT(parts->name));
    parts->name = word;
}

static void take_apart(const token *end, language language, parameter *result,
                       parameter_parts *parts) {
    for (const token *at = result->first; at < end && !token_is(at, "="); at++) {
        if (token_among(at, attributes) && token_is(at + 1, "(")) {
            at = token_partner(at + 1);
        } else if (token_is(at, "[")) {
            parts->indirections++;
            at = token_partner(at);
        } else if (token_is(at, "*")) {
            parts->indirections++;
        } else if (token_among(at, "const __const") && parts->indirections) {
            result->own_const = at;
        } else if (token_among(at, qualifiers)) {
            result->is_const |= token_among(at, "const __const");
        } else if (language == LANGUAGE_OPENCL && token_among(at, address_spaces)) {
            parts->address_space = parts->indirections ? parts->address_space : at;
        } else if (token_among(at, "( &") || at->directive) {
            parts->stray = parts->stray ? parts->stray : at;
        } else {
            add_word(parts, at);
        }
    }
}

static const char *find_objection(language language, const parameter_parts *parts) {
    const token first_word = {.text = text_string(&parts->type), .length = parts->type.length};
    if (parts->stray && parts->stray->directive)
        return "a parameter list cannot hold preprocessor lines";
    if (parts->stray || !parts->type.length || parts->name->kind != TOKEN_NAME)
        return "cannot read this parameter; write it as TYPE NAME or TYPE *NAME, without macros "
               "for its name";
    if (parts->indirections > 1)
        return "a pointer to pointers or to arrays cannot be streamed; pass one flat array";
    if (token_among(&first_word, "read_only* write_only* read_write* __read_* __write_* image1d* "
                                 "image2d* image3d* sampler_t pipe queue_t cudaTextureObject_t "
                                 "cudaSurfaceObject_t"))
        return "images, samplers and pipes cannot be streamed; pass the data as a plain array";
    if (language == LANGUAGE_OPENCL && parts->indirections && !parts->address_space)
        return "a pointer parameter must say global, constant or local itself, not through a macro";
    return NULL;
}

static spw_status read_parameter(const source *source, const token *end, parameter *result) {
    parameter_parts parts = {0};
    take_apart(end, source->language, result, &parts);
    result->info.type_name = parts.type.bytes;
    if (parts.type.failed)
        return fail_no_memory();
    const char *objection = find_objection(source->language, &parts);
    if (objection) {
        set_message("%s", objection);
        return source_blame(source, parts.stray ? parts.stray : result->first);
    }
    const token *space = parts.address_space;
    result->name = parts.name;
    result->info.kind = !parts.indirections                            ? SPW_PARAMETER_SCALAR
                        : space && token_among(space, "local __local") ? SPW_PARAMETER_LOCAL
                                                                       : SPW_PARAMETER_ARRAY;
    result->is_constant = parts.indirections && space && token_among(space, "constant __constant");
    result->is_const |= result->is_constant;
    result->info.name = strndup(parts.name->text, parts.name->length);
    return result->info.name ? SPW_OK : fail_no_memory();
}

static const token *end_of_parameter(const token *at, const token *list_end) {
    for (int angles = 0; at < list_end && (angles > 0 || !token_is(at, ","));) {
        angles += token_is(at, "<") - token_is(at, ">");
        at = token_among(at, "( [ {") ? behind_brackets(at) : at + 1;
    }
    return at < list_end ? at : list_end;
}

static spw_status read_parameters(const source *source, signature *self) {
    const token *at = self->list_start + 1;
    self->parameters = calloc(MAX_ARGUMENTS, sizeof *self->parameters);
    if (!self->parameters)
        return fail_no_memory();
    if (at + 1 == self->list_end && token_is(at, "void"))
        return SPW_OK;
    spw_status status = SPW_OK;
    while (!status && at < self->list_end) {
        if (self->count == MAX_ARGUMENTS)
            return fail(SPW_ERROR_SOURCE, "a kernel may have at most %d parameters", MAX_ARGUMENTS);
        const token *end = end_of_parameter(at, self->list_end);
        parameter *added = &self->parameters[self->count++];
        added->first = at;
        status = read_parameter(source, end, added);
        at = end + 1;
    }
    return status;
}

spw_status signature_read(const source *source, const char *name, signature *result) {
    *result = (signature){0};
    spw_status status = find_kernel(source, name, result);
    if (status)
        return status;
    if (!result->start[-1].directive && token_is(result->start - 1, ">")) {
        set_message("a template cannot be launched; make it a __device__ function, and call it "
                    "from a plain kernel");
        return source_blame(source, result->name_token);
    }
    result->name = strndup(result->name_token->text, result->name_token->length);
    return result->name ? read_parameters(source, result) : fail_no_memory();
}

void signature_finish(signature *self) {
    for (size_t i = 0; i < self->count; i++) {
        free((char *)self->parameters[i].info.name);
        free((char *)self->parameters[i].info.type_name);
    }
    free(self->parameters);
    free(self->name);
    *self = (signature){0};
}

size_t signature_find(const signature *self, const char *name) {
    size_t i = 0;
    while (i < self->count && strcmp(self->parameters[i].info.name, name) != 0)
        i++;
    return i;
}

void signature_suggest(const signature *self, const char *name, text *advice) {
    for (size_t i = 0; i < self->count; i++)
        if (is_near_miss(name, self->parameters[i].info.name)) {
            text_printf(advice, "did you mean '%s'? ", self->parameters[i].info.name);
            break;
        }
    text_printf(advice, "%s takes %s", self->name, self->count ? "" : "no arguments");
    for (size_t i = 0; i < self->count; i++)
        text_printf(advice, "%s%s", i ? ", " : "", self->parameters[i].info.name);
}

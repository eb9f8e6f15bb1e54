/* Choosing a kernel by its name, and taking its parameter list apart. What the types mean is left
 * to parameter_types.c. */
#include "source/signature.h"

#include <stdlib.h>

#include "base/settings.h"

/* ---- One parameter */

static const char qualifiers[] = POINTER_QUALIFIERS " register __grid_constant__ typedef";
static const char address_spaces[] =
    "global __global local __local constant __constant private __private";
static const char opencl_objects[] =
    "image1d_t image1d_array_t image1d_buffer_t image2d_t image2d_array_t image2d_depth_t "
    "image2d_array_depth_t image2d_msaa_t image3d_t sampler_t pipe queue_t";
static const char cuda_objects[] =
    "cudaTextureObject_t cudaSurfaceObject_t CUtexObject CUsurfObject CUtensorMap";

enum {
    MOST_TYPEDEF_DEPTH = 32
};

/* The parts of a parameter's or a typedef's declaration. */
typedef struct declarator {
    text type; /* all words but the last, which is the name */
    const token *name, *type_word, *address_space, *stray, *object;
    unsigned indirections, stars;
    bool is_const, may_be_fixed;
} declarator;

static void add_word(declarator *self, const token *word) {
    if (self->name) {
        bool joined = !self->type.length || self->name->kind == TOKEN_MARK ||
                      token_among(self->type_word, ":: <");
        text_printf(&self->type, "%s%.*s", joined ? "" : " ", TOKEN_TEXT(self->name));
        self->type_word = self->name;
    }
    self->name = word;
}

/* Returns the last token that it has dealt with. */
static const token *take_token(declarator *self, const token *at, language language) {
    if (token_among(at, language == LANGUAGE_OPENCL ? opencl_objects : cuda_objects))
        self->object = at;
    if (token_among(at, "__attribute__ __attribute") && token_is(at + 1, "("))
        return token_partner(at + 1);
    if (token_among(at, "[ *")) {
        self->indirections++;
        self->stars += token_is(at, "*");
        self->may_be_fixed |= token_is(at, "["); /* as in `p[const]` */
        return token_partner(at);
    }
    if (token_is(at, "<")) {
        for (const token *end = token_behind_angles(at); at < end; at++)
            add_word(self, at);
        return at - 1;
    }
    if (token_among(at, "const __const") && self->indirections)
        self->may_be_fixed = true;
    else if (token_among(at, qualifiers))
        self->is_const |= token_among(at, "const __const");
    else if (language == LANGUAGE_OPENCL && token_among(at, address_spaces))
        self->address_space = self->indirections ? self->address_space : at;
    else if (token_among(at, "( & ... , {"))
        self->stray = self->stray ? self->stray : at;
    else
        add_word(self, at);
    return at;
}

static void take_apart(declarator *self, const token *at, const token *end, language language) {
    for (; at < end && !token_among(at, "= ;"); at++)
        at = take_token(self, at, language);
}

/* From a typedef such as `typedef global float cell, *row;`, reads the shared type and the
 * declarator of `name`. */
static void take_typedef_apart(declarator *self, const entity *alias, const token *name,
                               language language) {
    const token *start = alias->first, *end = token_next_comma(start, alias->end);
    if (end < name) {
        const token *own = start;
        while (own + 1 < end && !token_is(own, "*") && !token_is(own + 1, "["))
            own++;
        take_apart(self, start, own, language);
    }
    while (end < name) {
        start = end + 1;
        end = token_next_comma(start, alias->end);
    }
    take_apart(self, start, end, language);
}

/* Reads what the typedef or alias of this name stands for. C may repeat a typedef, but in C++ a
 * second typedef of the name belongs to another namespace, so neither is trusted. */
static bool read_alias(const outline *outline, const token *name, declarator *meaning) {
    const entity_name *found = outline_find(outline, name);
    language language = outline->source->language;
    if (!found || (language == LANGUAGE_CUDA && outline_find_next(outline, found)))
        return false;
    const entity *alias = &outline->entities[found->entity];
    bool is_using = token_is(alias->first, "using") && token_is(alias->first + 2, "=");
    if (!is_using && !entity_says(alias, "typedef"))
        return false;
    if (is_using) {
        take_apart(meaning, alias->first + 3, alias->end, language);
        add_word(meaning, name);
    } else {
        take_typedef_apart(meaning, alias, found->name, language);
    }
    return !meaning->stray && meaning->type_word;
}

/* A typedef may hide that the parameter is a pointer, or an image. Other types are left for the
 * compiler to explain. */
static void see_through_typedefs(const outline *outline, const token *first, declarator *self) {
    const token *word = self->type_word;
    for (unsigned depth = 0; word && depth < MOST_TYPEDEF_DEPTH; depth++) {
        declarator meaning = {0};
        bool is_alias = read_alias(outline, word, &meaning);
        word = is_alias ? meaning.type_word : NULL;
        if (is_alias && meaning.object)
            self->object = first;
        if (is_alias && meaning.indirections && !self->indirections) {
            self->may_be_fixed = true;
            self->is_const = meaning.is_const;
            /* In `global row x`, the space is that of the elements only if `row` is an array. */
            if (meaning.stars || meaning.address_space)
                self->address_space = meaning.address_space;
            self->indirections = meaning.indirections;
            text_free(&self->type);
            self->type = meaning.type;
            continue;
        }
        if (is_alias && !self->address_space)
            self->address_space = meaning.address_space;
        self->indirections += is_alias ? meaning.stars : 0;
        text_free(&meaning.type);
    }
}

static const char *find_objection(language language, const declarator *self) {
    if (self->object && self->name)
        return language == LANGUAGE_OPENCL
                   ? "images, samplers, pipes and queues cannot be streamed; pass the data as a "
                     "global pointer and index it"
                   : "texture and surface objects cannot be streamed; pass the data as a pointer "
                     "and index it";
    if (!self->name || self->stray || !self->type.length || self->name->kind != TOKEN_NAME)
        return "cannot read this parameter; write it as TYPE NAME or TYPE *NAME";
    if (self->indirections > 1)
        return "a pointer to pointers or to arrays cannot be streamed; pass one flat array";
    if (language == LANGUAGE_OPENCL && self->indirections && !self->address_space)
        return "a pointer parameter must be global, constant or local";
    return NULL;
}

static spw_status read_parameter(const outline *outline, const token *first, const token *end,
                                 bool takes_objects, source_parameter *result) {
    const source *source = outline->source;
    declarator found = {0};
    take_apart(&found, first, end, source->language);
    see_through_typedefs(outline, first, &found);
    result->info.type_name = found.type.bytes;
    if (found.type.failed)
        return fail_no_memory();
    result->is_object = takes_objects && found.object;
    found.object = takes_objects ? NULL : found.object;
    const char *objection = find_objection(source->language, &found);
    if (objection)
        return source_refuse(source, found.stray ? found.stray : first, "%s", objection);
    const token *space = found.address_space;
    result->name = found.name;
    result->may_be_fixed = found.may_be_fixed;
    result->info.kind = !found.indirections                            ? SPW_PARAMETER_SCALAR
                        : space && token_among(space, "local __local") ? SPW_PARAMETER_LOCAL
                                                                       : SPW_PARAMETER_ARRAY;
    result->is_constant = found.indirections && space && token_among(space, "constant __constant");
    result->is_const = found.is_const || result->is_constant;
    result->info.name = strndup(found.name->text, found.name->length);
    return result->info.name ? SPW_OK : fail_no_memory();
}

/* ---- Choosing the kernel */

bool entity_is_kernel(const outline *outline, const entity *each) {
    return each->kind == ENTITY_FUNCTION && each->body &&
           entity_says(each, outline->source->language == LANGUAGE_CUDA
                                 ? "__global__"
                                 : "kernel __kernel kernel_exec __kernel_exec");
}

static void spell_full_name(const outline *outline, const entity *kernel, text *out) {
    text_printf(out, "%s%.*s", outline->scopes.bytes + kernel->scope, TOKEN_TEXT(kernel->name));
}

bool signature_list_kernels(const outline *outline, const spw_kernel_options *options) {
    bool has_memory = true;
    for (size_t i = 0; options->found && has_memory && i < outline->count; i++) {
        if (!entity_is_kernel(outline, &outline->entities[i]))
            continue;
        text name = {0};
        spell_full_name(outline, &outline->entities[i], &name);
        has_memory = !name.failed;
        if (has_memory)
            options->found(options->user, name.bytes);
        text_free(&name);
    }
    return has_memory;
}

/* A kernel answers to its name with or without its namespaces. */
static bool answers_to(const outline *outline, const entity *kernel, const char *name) {
    const token wanted = {.text = name, .length = strcspn(name, "< ")};
    const char *scope = outline->scopes.bytes + kernel->scope;
    size_t prefix = strlen(scope);
    if (wanted.length > prefix && !strncmp(name, scope, prefix))
        return tokens_match(kernel->name,
                            &(token){.text = name + prefix, .length = wanted.length - prefix});
    return tokens_match(kernel->name, &wanted);
}

/* `present` is for the list of all kernels that messages show. */
static spw_status find_kernel(const outline *outline, const char *name, text *present,
                              const entity **found) {
    const source *source = outline->source;
    const char *path = source->files[SOURCE_MAIN].path;
    size_t matches = 0;
    for (size_t i = 0; i < outline->count; i++) {
        const entity *each = &outline->entities[i];
        if (!entity_is_kernel(outline, each))
            continue;
        text_printf(present, "%s", present->length ? ", " : "");
        spell_full_name(outline, each, present);
        if (!name || answers_to(outline, each, name)) {
            *found = each;
            matches++;
        }
    }
    if (present->failed)
        return fail_no_memory();
    if (matches == 1)
        return SPW_OK;
    if (!present->length)
        return fail(SPW_ERROR_SOURCE,
                    "%s defines no kernel (`%s void NAME(...)`); if an #if hides it, give the "
                    "macro that it needs with %s",
                    path, source->language == LANGUAGE_CUDA ? "__global__" : "kernel",
                    setting_name(SETTING_DEFINES));
    if (!name && current_caller() == SPW_CALLER_COMMAND)
        return fail(SPW_ERROR_ARGUMENT, "%s has several kernels (%s); choose with %s:NAME", path,
                    present->bytes, path);
    if (!name)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s has several kernels (%s); give the name of one after the path", path,
                    present->bytes);
    if (!matches)
        return fail(SPW_ERROR_ARGUMENT, "%s has no kernel '%s'; it has %s", path, name,
                    present->bytes);
    return source_refuse(
        source, (*found)->name,
        "'%s' is defined more than once; name its namespace, or give each overload or "
        "specialisation a name of its own",
        name);
}

/* A template's arguments become part of generated source, so they must be one list and nothing
 * else. */
static spw_status check_template_arguments(const char *arguments) {
    token_list tokens;
    spw_status status = tokenize(arguments, &tokens);
    if (status)
        return status;
    bool is_list = tokens.count >= 2 && !strpbrk(arguments, "\"#;{}\\\r\n") &&
                   !strstr(arguments, "//") && !strstr(arguments, "/*") &&
                   token_behind_angles(tokens.first) == tokens.first + tokens.count &&
                   token_is(tokens.first + tokens.count - 1, ">");
    token_list_free(&tokens);
    return is_list ? SPW_OK
                   : fail(SPW_ERROR_ARGUMENT,
                          "'%s' is no list of template arguments; write it as in <float,256>",
                          arguments);
}

static spw_status name_instance(const outline *outline, const char *name, signature *self) {
    const char *arguments = name ? name + strcspn(name, "< ") : "";
    text entry = {0};
    spell_full_name(outline, self->entity, &entry);
    text_printf(&entry, "%s", arguments);
    self->entry = entry.bytes;
    self->name = strndup(self->entity->name->text, self->entity->name->length);
    self->template_arguments = strdup(arguments);
    if (entry.failed || !self->name || !self->template_arguments)
        return fail_no_memory();
    if (self->entity->head == self->entity->first)
        return *arguments
                   ? fail(SPW_ERROR_ARGUMENT, "%s is no template; drop '%s'", self->name, arguments)
                   : SPW_OK;
    if (*arguments)
        return check_template_arguments(arguments);
    text header = {0};
    tokens_spell(self->entity->first, self->entity->head, &header);
    if (current_caller() == SPW_CALLER_COMMAND)
        set_message("%s is a %s; give its arguments, as in %s:'%s<...>'", self->name,
                    text_string(&header), outline->source->files[SOURCE_MAIN].path, self->name);
    else
        set_message("%s is a %s; give its arguments in its name, as in \"%s<...>\"", self->name,
                    text_string(&header), self->name);
    text_free(&header);
    return SPW_ERROR_ARGUMENT;
}

/* ---- The whole signature */

const source_parameter *signature_find(const signature *self, const token *name) {
    for (size_t i = 0; i < self->count; i++)
        if (tokens_match(self->parameters[i].name, name))
            return &self->parameters[i];
    return NULL;
}

spw_status signature_add(signature *self, source_parameter **added) {
    if (self->count == MAX_ARGUMENTS)
        return fail(SPW_ERROR_SOURCE,
                    "a kernel may have at most %d parameters; gather some in a struct",
                    MAX_ARGUMENTS);
    *added = &self->parameters[self->count++];
    return SPW_OK;
}

spw_status signature_read(const outline *outline, const char *name, bool takes_objects,
                          signature *self) {
    const entity *kernel = NULL;
    text present = {0};
    *self = (signature){0};
    spw_status status = find_kernel(outline, name, &present, &kernel);
    text_free(&present);
    if (status)
        return status;
    *self = (signature){.entity = kernel,
                        .list_end = token_partner(kernel->list),
                        .body_end = token_partner(kernel->body),
                        .parameters = calloc(MAX_ARGUMENTS, sizeof *self->parameters)};
    status = self->parameters ? name_instance(outline, name, self) : fail_no_memory();
    const token *at = kernel->list + 1;
    if (at + 1 == self->list_end && token_is(at, "void"))
        return status;
    while (!status && at < self->list_end) {
        const token *end = token_next_comma(at, self->list_end);
        source_parameter *added;
        status = signature_add(self, &added);
        if (!status)
            status = read_parameter(outline, at, end, takes_objects, added);
        at = end + 1;
    }
    return status;
}

void signature_finish(signature *self) {
    for (size_t i = 0; i < self->count; i++) {
        free((char *)self->parameters[i].info.name);
        free((char *)self->parameters[i].info.type_name);
        free(self->parameters[i].variable);
    }
    free(self->parameters);
    free(self->name);
    free(self->template_arguments);
    free(self->entry);
    *self = (signature){0};
}

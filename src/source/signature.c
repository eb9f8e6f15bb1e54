#include "source/signature.h"

#include <stdlib.h>

#include "base/settings.h"
#include "source/parameter.h"

bool entity_is_kernel(const outline *outline, const entity *each) {
    return each->kind == ENTITY_FUNCTION && each->body &&
           entity_says(each, outline->source->language == LANGUAGE_CUDA
                                 ? "__global__"
                                 : "kernel __kernel kernel_exec __kernel_exec");
}

static bool is_template(const entity *kernel) {
    return kernel->head > kernel->first;
}

static void spell_full_name(const outline *outline, const entity *kernel, text *out) {
    text_printf(out, "%s%.*s", outline->scopes.bytes + kernel->scope, TOKEN_TEXT(kernel->name));
}

/* With or without its namespaces. */
static bool answers_to(const outline *outline, const entity *kernel, const char *name) {
    const token wanted = {.text = name, .length = strcspn(name, "< ")};
    const char *scope = outline->scopes.bytes + kernel->scope;
    size_t prefix = strlen(scope);
    if (wanted.length > prefix && !strncmp(name, scope, prefix))
        return tokens_match(kernel->name,
                            &(token){.text = name + prefix, .length = wanted.length - prefix});
    return tokens_match(kernel->name, &wanted);
}

static spw_status ask_for_name(const char *path, const char *present) {
    if (current_caller() == SPW_CALLER_COMMAND)
        set_message("%s has several kernels (%s); choose with %s:NAME", path, present, path);
    else
        set_message("%s has several kernels (%s); give the name of one after the path", path,
                    present);
    return SPW_ERROR_ARGUMENT;
}

static spw_status refuse_choice(const source *source, const char *name, const char *present,
                                const entity *match) {
    const char *path = source->files[SOURCE_MAIN].path;
    if (!*present)
        return fail(SPW_ERROR_SOURCE,
                    "%s defines no kernel (`%s void NAME(...)`); if an #if hides it, give the "
                    "macro that it needs with %s",
                    path, source->language == LANGUAGE_CUDA ? "__global__" : "kernel",
                    setting_name(SETTING_DEFINES));
    if (!name)
        return ask_for_name(path, present);
    if (!match)
        return fail(SPW_ERROR_ARGUMENT, "%s has no kernel '%s'; it has %s", path, name, present);
    set_message("'%s' is defined more than once; name its namespace, or give each overload or "
                "specialisation a name of its own",
                name);
    return source_blame(source, match->name);
}

static spw_status find_kernel(const outline *outline, const char *name, const entity **found) {
    text present = {0};
    size_t matches = 0;
    *found = NULL;
    for (size_t i = 0; i < outline->count; i++) {
        const entity *each = &outline->entities[i];
        if (!entity_is_kernel(outline, each))
            continue;
        text_printf(&present, "%s", present.length ? ", " : "");
        spell_full_name(outline, each, &present);
        if (!name || answers_to(outline, each, name)) {
            *found = each;
            matches++;
        }
    }
    spw_status status = text_status(&present);
    if (!status && matches != 1)
        status = refuse_choice(outline->source, name, text_string(&present), *found);
    text_free(&present);
    return status;
}

/* They become part of generated source, so they must be one list and nothing else. */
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
    self->name = strndup(self->name_token->text, self->name_token->length);
    self->template_arguments = strdup(arguments);
    if (entry.failed || !self->name || !self->template_arguments)
        return fail_no_memory();
    if (*arguments && !is_template(self->entity))
        return fail(SPW_ERROR_ARGUMENT, "%s is no template; drop '%s'", self->name, arguments);
    if (*arguments || !is_template(self->entity))
        return *arguments ? check_template_arguments(arguments) : SPW_OK;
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

spw_status signature_add(signature *self, source_parameter **added) {
    if (self->count == MAX_ARGUMENTS)
        return fail(SPW_ERROR_SOURCE,
                    "a kernel may have at most %d parameters; gather some in a struct",
                    MAX_ARGUMENTS);
    *added = &self->parameters[self->count++];
    return SPW_OK;
}

static spw_status read_parameters(const outline *outline, signature *self) {
    const token *at = self->list_start + 1;
    self->parameters = calloc(MAX_ARGUMENTS, sizeof *self->parameters);
    if (!self->parameters)
        return fail_no_memory();
    if (at + 1 == self->list_end && token_is(at, "void"))
        return SPW_OK;
    spw_status status = SPW_OK;
    while (!status && at < self->list_end) {
        const token *end = token_next_comma(at, self->list_end);
        source_parameter *added;
        status = signature_add(self, &added);
        if (!status) {
            added->first = at;
            status = parameter_read(outline, end, added);
        }
        at = end + 1;
    }
    return status;
}

spw_status signature_read(const outline *outline, const char *name, signature *result) {
    const entity *kernel;
    *result = (signature){0};
    spw_status status = find_kernel(outline, name, &kernel);
    if (status)
        return status;
    *result = (signature){.entity = kernel,
                          .start = kernel->first,
                          .name_token = kernel->name,
                          .list_start = kernel->list,
                          .list_end = token_partner(kernel->list),
                          .body_start = kernel->body,
                          .body_end = token_partner(kernel->body)};
    status = name_instance(outline, name, result);
    return status ? status : read_parameters(outline, result);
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

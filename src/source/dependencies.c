/* Following names from a kernel to all that it needs. A name matches every entity of that name, so
 * too much may be marked, but never too little. */
#include "source/steps.h"

#include <stdlib.h>

typedef struct name_search {
    outline *outline;
    const signature *kernel;
    size_t *waiting; /* entities that are needed, and whose own names are still to be followed */
    size_t waiting_count;
} name_search;

static void need_entity(name_search *self, size_t index) {
    entity *found = &self->outline->entities[index];
    if (!found->is_needed)
        self->waiting[self->waiting_count++] = index;
    found->is_needed = true;
}

static void need_named(name_search *self, const token *name, bool may_be_variable) {
    const outline *outline = self->outline;
    const entity_name *each = name->kind == TOKEN_NAME ? outline_find(outline, name) : NULL;
    for (; each; each = outline_find_next(outline, each))
        if (may_be_variable || outline->entities[each->entity].kind != ENTITY_VARIABLE)
            need_entity(self, each->entity);
}

static bool is_parameter(const signature *kernel, const token *at) {
    return signature_find(kernel, at) && !token_is(at - 1, "::");
}

/* Whether the name may be that of a variable outside functions: it is no member's, and no parameter
 * hides it. */
static bool is_free_name(const signature *kernel, const token *at, bool in_kernel) {
    return !token_among(at - 1, ". ->") && !(in_kernel && is_parameter(kernel, at));
}

/* Operators and using-directives take effect without being named. OpenCL has no host code, so all
 * but its functions can safely count as needed. */
static bool is_always_needed(const outline *outline, const entity *each) {
    if (outline->source->language == LANGUAGE_OPENCL)
        return each->kind != ENTITY_FUNCTION;
    return !each->is_host && (each->kind == ENTITY_OTHER ||
                              (each->kind == ENTITY_FUNCTION && token_is(each->name, "operator")));
}

static spw_status need_from_text(name_search *self, const char *string) {
    token_list words = {0};
    spw_status status = tokenize(string, &words);
    for (size_t i = 0; i < words.count; i++)
        need_named(self, &words.first[i], !is_parameter(self->kernel, &words.first[i]));
    token_list_free(&words);
    return status;
}

spw_status dependencies_mark(outline *outline, const signature *kernel, const char *declaration) {
    name_search self = {outline, kernel, calloc(outline->count + 1, sizeof(size_t)), 0};
    if (!self.waiting)
        return fail_no_memory();
    for (size_t i = 0; i < outline->count; i++)
        if (&outline->entities[i] == kernel->entity ||
            is_always_needed(outline, &outline->entities[i]))
            need_entity(&self, i);
    /* `#pragma unroll COUNT` names a constant from outside the code. */
    for (const token *at = outline->source->raw.first; at->kind; at++)
        if (token_starts_pragma(at, "unroll"))
            for (const token *end = token_behind_directive(at); at + 1 < end;)
                need_named(&self, ++at, true);
    spw_status status = need_from_text(&self, kernel->template_arguments);
    if (!status)
        status = need_from_text(&self, declaration);
    while (self.waiting_count) {
        const entity *each = &outline->entities[self.waiting[--self.waiting_count]];
        for (const token *at = each->first; at < each->end; at++)
            if (!outline_is_set_aside(outline, at))
                need_named(&self, at, is_free_name(kernel, at, each == kernel->entity));
    }
    free(self.waiting);
    for (size_t i = 0; outline->source->language == LANGUAGE_CUDA && i < outline->count; i++)
        if (!outline->entities[i].is_needed)
            outline_set_aside(outline, outline->entities[i].first, outline->entities[i].end);
    return status;
}

/* ---- CUDA's variables outside functions */

static const token *behind_subscripts(const token *at) {
    while (token_is(at, "["))
        at = token_behind_brackets(at);
    return at;
}

static bool has_initialiser(const token *name) {
    const token *at = behind_subscripts(name + 1);
    /* Behind `(*name)`, a bracket holds parameters and no value. */
    while (token_is(at, ")"))
        at = token_is(at + 1, "(") ? token_behind_brackets(at + 1) : behind_subscripts(at + 1);
    return token_among(at, "= { (");
}

/* Whether the variable is assigned, stepped by ++ or --, or handed to a function such as atomicAdd.
 */
static bool is_written_at(const token *at) {
    bool is_row = token_is(at - 1, "*") && token_is(at + 1, ")") && token_is(at + 2, "[");
    const token *next = behind_subscripts(at + 1 + is_row);
    while (token_is(next, ".") && next[1].kind)
        next = behind_subscripts(next + 2);
    if (token_is(next, "="))
        return !token_is(next + 1, "=");
    if (token_among(next, "+ - * / % & | ^") && token_is(next + 1, "="))
        return true;
    if ((token_among(next, "+ -") && tokens_match(next, next + 1)) ||
        (token_among(at - 1, "+ -") && tokens_match(at - 1, at - 2)))
        return true;
    const token *bracket = at - 1 - token_is(at - 1, "&");
    return token_is(bracket, "(") && token_among(bracket - 1, "atomic*");
}

static bool is_written(const outline *outline, const token *name) {
    for (const token *at = NULL; (at = outline_next_mention(outline, name, at)) != NULL;)
        if (is_written_at(at))
            return true;
    return false;
}

/* One statement may declare several variables, of which the kernel needs only some. */
static bool is_used(const outline *outline, const signature *kernel, const token *name) {
    for (const token *at = NULL; (at = outline_next_mention(outline, name, at)) != NULL;)
        if (is_free_name(kernel, at, at >= kernel->entity->first && at <= kernel->body_end))
            return true;
    return false;
}

static void spell_type(const entity *declaration, const token *name, text *out) {
    const token *at = declaration->head;
    while (at < name && !token_among(at + 1, ", [ = ;") && !bracketed_pointer_name(at)) {
        bool has_operand = token_among(at, attribute_words) && token_is(at + 1, "(");
        const token *end = has_operand ? token_behind_brackets(at + 1) : at + 1;
        if (has_operand ? token_is(at, "decltype")
                        : !token_among(at, "__constant__ __device__ static extern")) {
            text_printf(out, "%s", out->length ? " " : "");
            tokens_spell(at, end, out);
        }
        at = end;
    }
    tokens_spell(name + 1, behind_subscripts(name + 1), out);
}

static spw_status add_constant(const outline *outline, const entity *declaration, const token *name,
                               signature *kernel) {
    if (signature_find(kernel, name))
        return source_refuse(outline->source, name,
                             "arguments are bound by name, and %s has two called %.*s; rename one",
                             kernel->name, TOKEN_TEXT(name));
    source_parameter *added;
    spw_status status = signature_add(kernel, &added);
    if (status)
        return status;
    text full_name = {0}, type = {0};
    text_printf(&full_name, "%s%.*s", outline->scopes.bytes + declaration->scope, TOKEN_TEXT(name));
    spell_type(declaration, name, &type);
    *added = (source_parameter){.info = {.name = strndup(name->text, name->length),
                                         .type_name = type.bytes,
                                         .kind = SPW_PARAMETER_SCALAR,
                                         .optional = has_initialiser(name)},
                                .name = name,
                                .variable = full_name.bytes};
    if (!added->info.name || type.failed || full_name.failed)
        return fail_no_memory();
    /* In `unsigned int (c)[3]`, the outline mistakes `int` for the name. */
    bool is_type_word = token_is(name + 1, "(") && token_is(token_behind_brackets(name + 1), "[");
    if (type.length && !is_type_word)
        return SPW_OK;
    return source_refuse(
        outline->source, name,
        "cannot read this __constant__ variable; write it as TYPE NAME or TYPE NAME[COUNT]");
}

/* NVRTC takes an `extern` that nothing defines for a definition, full of zeros. */
static bool is_only_announced(const outline *outline, const entity *declaration,
                              const token *name) {
    const entity_name *each =
        entity_says(declaration, "extern") ? outline_find(outline, name) : NULL;
    for (; each; each = outline_find_next(outline, each)) {
        const entity *other = &outline->entities[each->entity];
        if (other->kind == ENTITY_VARIABLE &&
            (other > declaration || !entity_says(other, "extern")))
            return true;
    }
    return false;
}

static spw_status add_variable(const outline *outline, const entity *declaration, const token *name,
                               signature *kernel) {
    /* In `const float *p`, the `const` applies to the target, so the pointer itself is still a
     * variable. */
    const token *before = name - 1;
    while (token_among(before, POINTER_QUALIFIERS) && !token_among(before, "const __const"))
        before--;
    bool may_point = entity_says(declaration, "*") ||
                     (token_is(before, "*") && !entity_says(declaration, "constexpr"));
    bool is_fixed = entity_says(declaration, "const constexpr") && !may_point;
    if (is_fixed || is_only_announced(outline, declaration, name) ||
        !is_used(outline, kernel, name))
        return SPW_OK;
    if (entity_says(declaration, "__constant__"))
        return add_constant(outline, declaration, name, kernel);
    if (!entity_says(declaration, "__device__ __managed__") ||
        entity_says(declaration, "__shared__") ||
        (has_initialiser(name) && !is_written(outline, name)))
        return SPW_OK;
    return source_refuse(
        outline->source, name,
        "the __device__ variable %.*s can be neither given a value nor read back; make it "
        "a pointer parameter or, if the kernel only reads it, __constant__",
        TOKEN_TEXT(name));
}

spw_status dependencies_add_variables(const outline *outline, signature *kernel) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < outline->name_count; i++) {
        const entity *each = &outline->entities[outline->names[i].entity];
        const token *name = outline->names[i].name;
        if (outline->source->language == LANGUAGE_CUDA && each->is_needed &&
            each->kind == ENTITY_VARIABLE && !token_among(name - 1, "struct union class"))
            status = add_variable(outline, each, name, kernel);
    }
    return status;
}

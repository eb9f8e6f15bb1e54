#include "source/reach.h"

#include <stdlib.h>

typedef struct search {
    outline *outline;
    const signature *kernel;
    size_t *waiting; /* reached, and still to be read */
    size_t waiting_count;
} search;

static void reach_entity(search *self, size_t index) {
    entity *found = &self->outline->entities[index];
    if (!found->is_reached)
        self->waiting[self->waiting_count++] = index;
    found->is_reached = true;
}

static void reach_named(search *self, const token *name, bool may_be_variable) {
    const outline *outline = self->outline;
    const entity_name *each = name->kind == TOKEN_NAME ? outline_find(outline, name) : NULL;
    for (; each && each < outline->names + outline->name_count && tokens_match(each->name, name);
         each++)
        if (may_be_variable || outline->entities[each->entity].kind != ENTITY_VARIABLE)
            reach_entity(self, each->entity);
}

static bool is_parameter(const signature *kernel, const token *at) {
    for (size_t i = 0; i < kernel->count; i++)
        if (tokens_match(kernel->parameters[i].name, at))
            return !token_is(at - 1, "::");
    return false;
}

static void read_entity(search *self, const entity *each) {
    bool is_kernel = each == self->kernel->entity;
    for (const token *at = each->first; at < each->end; at++)
        if (!outline_is_set_aside(self->outline, at))
            reach_named(self, at,
                        !token_among(at - 1, ". ->") &&
                            !(is_kernel && is_parameter(self->kernel, at)));
}

/* Operators and using-directives work without being named. OpenCL loses nothing by counting all
 * but its functions. */
static bool is_always_needed(const outline *outline, const entity *each) {
    if (outline->source->language == LANGUAGE_OPENCL)
        return each->kind != ENTITY_FUNCTION;
    return !each->is_host && (each->kind == ENTITY_OTHER ||
                              (each->kind == ENTITY_FUNCTION && token_is(each->name, "operator")));
}

/* `#pragma unroll COUNT` names a constant from outside the code. */
static void reach_from_pragmas(search *self) {
    for (const token *at = self->outline->source->raw.first; at->kind; at++)
        if (token_starts_directive(at, "pragma") && token_is(at + 2, "unroll"))
            for (const token *end = token_behind_directive(at); at + 1 < end;)
                reach_named(self, ++at, true);
}

static spw_status reach_from_text(search *self, const char *string) {
    token_list words = {0};
    spw_status status = tokenize(string, &words);
    for (size_t i = 0; i < words.count; i++)
        reach_named(self, &words.first[i], !is_parameter(self->kernel, &words.first[i]));
    token_list_free(&words);
    return status;
}

spw_status reach_from_kernel(outline *outline, const signature *kernel, const char *declaration) {
    search self = {outline, kernel, calloc(outline->count + 1, sizeof(size_t)), 0};
    if (!self.waiting)
        return fail_no_memory();
    for (size_t i = 0; i < outline->count; i++)
        if (&outline->entities[i] == kernel->entity ||
            is_always_needed(outline, &outline->entities[i]))
            reach_entity(&self, i);
    reach_from_pragmas(&self);
    spw_status status = reach_from_text(&self, kernel->template_arguments);
    if (!status)
        status = reach_from_text(&self, declaration);
    while (self.waiting_count)
        read_entity(&self, &outline->entities[self.waiting[--self.waiting_count]]);
    free(self.waiting);
    for (size_t i = 0; outline->source->language == LANGUAGE_CUDA && i < outline->count; i++)
        if (!outline->entities[i].is_reached)
            outline_set_aside(outline, outline->entities[i].first, outline->entities[i].end);
    return status;
}

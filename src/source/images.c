#include "source/images.h"

#include "source/portable.h"

enum {
    MOST_IMAGE_FOLLOWINGS = 256 /* of one image into helper functions */
};

typedef struct image_search {
    const source_kernel *kernel;
    size_t parameter;
    unsigned followings;
    bool has_chosen; /* the kernel has come to a branch that only its arguments decide */
    image_calls *found;
} image_search;

/* The argument or the parameter with this index, as its first token. NULL past the last. */
static const token *item_at(const token *bracket, size_t index, const token **end) {
    const token *close = token_partner(bracket), *at = bracket + 1;
    for (; at < close && index; index--)
        at = token_next_comma(at, close) + 1;
    if (at >= close)
        return NULL;
    *end = token_next_comma(at, close);
    return at;
}

/* An argument that is a plain name, though a macro may have put it in brackets. NULL for others. */
static const token *named_argument(const token *bracket, size_t index) {
    const token *end, *at = item_at(bracket, index, &end);
    for (; at && token_is(at, "(") && token_partner(at) == end - 1; at++)
        end--;
    return at && end == at + 1 && at->kind == TOKEN_NAME ? at : NULL;
}

/* The name in the last `sampler_t NAME` between the two tokens, or NULL. */
static const token *find_sampler(const token *first, const token *end, const token *name) {
    for (const token *at = end - 1; at > first; at--)
        if (tokens_match(at, name) &&
            (token_is(at - 1, "sampler_t") ||
             (token_is(at - 1, "const") && token_is(at - 2, "sampler_t"))))
            return at;
    return NULL;
}

static void describe_sampler(const image_search *self, const entity *function, const token *call,
                             image_call *result) {
    const signature *kernel = &self->kernel->signature;
    const token *name = named_argument(call + 1, 1);
    if (!name)
        return;
    const token *declared = find_sampler(function->first, call, name);
    const entity_name *global = outline_find(&self->kernel->outline, name);
    const source_parameter *given = signature_find(kernel, name);
    if (given && given->name == declared)
        result->sampler = (size_t)(given - kernel->parameters);
    if (!declared && global)
        declared = global->name;
    for (const token *at = declared;
         at && token_is(declared + 1, "=") && at->kind && !token_among(at, "; ,"); at++)
        result->is_linear |= token_is(at, "CLK_FILTER_LINEAR");
}

static spw_status add_call(image_search *self, const entity *function, const token *call) {
    const source *source = &self->kernel->source;
    const code_place place = source_code_place(source, call);
    image_call added = {self->parameter, SIZE_MAX, .is_optional = self->has_chosen,
                        .line = place.file == source->files[SOURCE_MAIN].path ? place.line : 0};
    const token name = portable_spelling(call);
    copy_string(added.function, name.length + 1, name.text);
    describe_sampler(self, function, call, &added);
    return APPEND(self->found->items, self->found->count, self->found->capacity, added)
               ? SPW_OK
               : fail_no_memory();
}

static spw_status search_function(image_search *self, const entity *function, const token *image);

static spw_status follow_call(image_search *self, const token *call, const token *image) {
    const outline *outline = &self->kernel->outline;
    spw_status status = SPW_OK;
    for (const entity_name *each = outline_find(outline, call); !status && each;
         each = outline_find_next(outline, each)) {
        const entity *callee = &outline->entities[each->entity];
        const token *end;
        for (size_t i = 0; !status && callee->kind == ENTITY_FUNCTION && callee->body &&
                           item_at(callee->list, i, &end);
             i++) {
            const token *given = named_argument(call + 1, i);
            if (given && tokens_match(given, image) && self->followings++ < MOST_IMAGE_FOLLOWINGS)
                status = search_function(self, callee, end - 1);
        }
    }
    return status;
}

/* Each character of `==` or `<=` is a token of its own. */
static bool is_assignment(const token *at) {
    return token_is(at, "=") && !token_among(at - 1, "= ! < >") && !token_is(at + 1, "=");
}

/* The first token of the test before a `?`. */
static const token *start_of_test(const token *at) {
    while (at[-1].kind && !token_among(at - 1, "( , ; { return") && !is_assignment(at - 1))
        at = token_is(at - 1, ")") && token_partner(at - 1)->kind ? token_partner(at - 1) : at - 1;
    return at;
}

/* Whether the token is an `if`, a `switch` or a `?` whose test names parameters, and no variable.
 */
static bool tests_arguments(const source_kernel *kernel, const token *at) {
    if (!token_among(at, "if switch ?"))
        return false;
    const token *first = token_is(at, "?") ? start_of_test(at) : at + 1;
    const token *end = token_is(at, "?") ? at : token_partner(first);
    bool names_any = false;
    for (at = first; at < end; at++) {
        if (at->kind != TOKEN_NAME || source_find_macro(&kernel->source, at))
            continue;
        if (!signature_find(&kernel->signature, at))
            return false;
        names_any = true;
    }
    return names_any;
}

static spw_status search_function(image_search *self, const entity *function, const token *image) {
    spw_status status = SPW_OK;
    for (const token *at = function->body; !status && at < function->end; at++) {
        if (function == self->kernel->signature.entity && !self->has_chosen)
            self->has_chosen = tests_arguments(self->kernel, at);
        if (at->kind != TOKEN_NAME || !token_is(at + 1, "("))
            continue;
        const token name = portable_spelling(at);
        if (!token_among(&name, "read_imagef read_imageh read_imagei read_imageui "
                                "write_imagef write_imageh write_imagei write_imageui")) {
            status = follow_call(self, at, image);
            continue;
        }
        const token *first = named_argument(at + 1, 0);
        if (first && tokens_match(first, image))
            status = add_call(self, function, at);
    }
    return status;
}

spw_status images_find_calls(const source_kernel *kernel, image_calls *result) {
    const signature *signature = &kernel->signature;
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < signature->count; i++)
        if (signature->parameters[i].is_object)
            status = search_function(&(image_search){kernel, i, .found = result}, signature->entity,
                                     signature->parameters[i].name);
    return status;
}

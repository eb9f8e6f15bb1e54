#include "source/parameter.h"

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

/* What one pass over a declaration's tokens finds. */
typedef struct parts {
    text type; /* all words but the last, which is the name */
    const token *name, *type_word, *address_space, *stray, *object;
    unsigned indirections, stars;
    bool is_const, may_be_fixed;
} parts;

static void add_word(parts *self, const token *word) {
    if (self->name) {
        bool joined = !self->name || !self->type.length || self->name->kind == TOKEN_MARK ||
                      token_among(self->type_word, ":: <");
        text_printf(&self->type, "%s%.*s", joined ? "" : " ", TOKEN_TEXT(self->name));
        self->type_word = self->name;
    }
    self->name = word;
}

/* Returns the last token that it has dealt with. */
static const token *take_token(parts *self, const token *at, language language) {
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

static void take_apart(parts *self, const token *at, const token *end, language language) {
    for (; at < end && !token_among(at, "= ;"); at++)
        at = take_token(self, at, language);
}

/* Of `typedef global float cell, *row;`, reads the shared type and the declarator of `name`. */
static void take_typedef_apart(parts *self, const entity *alias, const token *name,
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

/* What the typedef or alias of this name stands for. C may repeat a typedef, but in C++ a second
 * one belongs to another namespace. */
static bool read_alias(const outline *outline, const token *name, parts *meaning) {
    const entity_name *found = outline_find(outline, name);
    language language = outline->source->language;
    if (!found || (language == LANGUAGE_CUDA && found + 1 < outline->names + outline->name_count &&
                   tokens_match(found[1].name, name)))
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
static void see_through_typedefs(const outline *outline, const token *first, parts *self) {
    const token *word = self->type_word;
    for (unsigned depth = 0; word && depth < MOST_TYPEDEF_DEPTH; depth++) {
        parts meaning = {0};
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

static const char unreadable[] = "cannot read this parameter; write it as TYPE NAME or TYPE *NAME";

static const char *find_objection(language language, const parts *self) {
    if (self->object)
        return language == LANGUAGE_OPENCL
                   ? "images, samplers, pipes and queues cannot be streamed; pass the data as a "
                     "global pointer and index it"
                   : "texture and surface objects cannot be streamed; pass the data as a pointer "
                     "and index it";
    if (self->stray || !self->type.length || self->name->kind != TOKEN_NAME)
        return unreadable;
    if (self->indirections > 1)
        return "a pointer to pointers or to arrays cannot be streamed; pass one flat array";
    if (language == LANGUAGE_OPENCL && self->indirections && !self->address_space)
        return "a pointer parameter must be global, constant or local";
    return NULL;
}

spw_status parameter_read(const outline *outline, const token *end, source_parameter *result) {
    const source *source = outline->source;
    parts found = {0};
    take_apart(&found, result->first, end, source->language);
    see_through_typedefs(outline, result->first, &found);
    result->info.type_name = found.type.bytes;
    if (found.type.failed)
        return fail_no_memory();
    const char *objection = found.name ? find_objection(source->language, &found) : NULL;
    if (objection || !found.name) {
        set_message("%s", objection ? objection : unreadable);
        return source_blame(source, found.stray ? found.stray : result->first);
    }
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

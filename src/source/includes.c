/* Finding headers, and pasting them in where they are included. Only the compiler can judge a
 * conditional, so a header is pasted wherever an #if might let it through. */
#include "source/includes.h"

#include <stdlib.h>

#include "base/files.h"

#define NO_FILE SIZE_MAX

enum {
    MOST_NESTED = 64
};

typedef struct joiner {
    source *source;
    const computed_includes *known;
    size_t computed_count;
    size_t open[MOST_NESTED], depth;
    size_t conditionals; /* the number that enclose the current line, include guards aside */
    bool is_certain[MOST_SOURCE_FILES]; /* the file has a guard, and surely has been included */
} joiner;

static spw_status join_file(joiner *self, size_t index);

static spw_status copy_stretch(joiner *self, size_t index, const char *from, const char *to) {
    source *source = self->source;
    const source_file *file = &source->files[index];
    source_place_directive((source_place){file, from}, &source->text);
    const stretch added = {source->text.length, (size_t)(to - from), index,
                           (size_t)(from - file->content.bytes)};
    if (!APPEND(source->stretches, source->stretch_count, source->stretch_capacity, added))
        return fail_no_memory();
    text_append(&source->text, from, (size_t)(to - from));
    text_printf(&source->text, "\n");
    if (source->text.length > MOST_SOURCE_BYTES)
        return fail(SPW_ERROR_SOURCE, "%s with its headers is larger than %s; include less",
                    source->files[SOURCE_MAIN].path, sized(MOST_SOURCE_BYTES).text);
    return text_status(&source->text);
}

static spw_status find_in(source *self, const char *dir, const token *name, size_t *index) {
    text path = {0};
    text_printf(&path, "%s/%.*s", name->text[0] == '/' ? "" : dir, TOKEN_TEXT(name));
    bool exists = file_exists(text_string(&path));
    char *resolved = exists ? path_resolve(path.bytes) : NULL;
    /* Searching on could find another header of the same name. */
    spw_status status = exists && !resolved
                            ? fail(SPW_ERROR_FILE, "cannot resolve the path %s", path.bytes)
                            : text_status(&path);
    if (!status && resolved) {
        for (*index = 0;
             *index < self->file_count && strcmp(self->files[*index].path, resolved) != 0;)
            ++*index;
        if (*index == self->file_count)
            status = source_add_file(self, resolved, NULL);
    }
    free(resolved);
    text_free(&path);
    return status;
}

/* An -I for nvcc may lead to the system's headers or the toolkit's, which are not the user's code.
 */
static bool is_foreign_folder(const source *self, const char *dir) {
    static const char *const landmarks[] = {"stdio.h", "cuda_runtime_api.h", "cuda/std/version"};
    bool found = false;
    for (size_t i = 0; self->language == LANGUAGE_CUDA && !found && i < COUNT_OF(landmarks); i++) {
        text path = {0};
        text_printf(&path, "%s/%s", dir, landmarks[i]);
        found = file_exists(text_string(&path));
        text_free(&path);
    }
    return found;
}

static spw_status join_named(joiner *self, const char *operand) {
    source *source = self->source;
    bool quoted = operand[0] == '"';
    const token name = {.text = operand + 1, .length = strcspn(operand + 1, "\">\n")};
    size_t index = NO_FILE;
    text beside = {0};
    path_directory(source->files[self->open[self->depth - 1]].path, &beside);
    spw_status status = text_status(&beside);
    if (!status && quoted)
        status = find_in(source, beside.bytes, &name, &index);
    text_free(&beside);
    for (char **dir = source->include_dirs; !status && index == NO_FILE && *dir; dir++)
        if (!is_foreign_folder(source, *dir))
            status = find_in(source, *dir, &name, &index);
    if (!status && index == NO_FILE)
        status = find_in(source, ".", &name, &index);
    if (!status && index != NO_FILE)
        return join_file(self, index);
    if (source->language != LANGUAGE_CUDA || !cuda_header_replace(&name, quoted, &source->text))
        text_printf(&source->text, quoted ? "#include \"%.*s\"\n" : "#include <%.*s>\n",
                    TOKEN_TEXT(&name));
    return status;
}

static spw_status join_include(joiner *self, const token *directive) {
    const token *operand = directive + 2;
    if (operand->kind == TOKEN_STRING || token_is(operand, "<"))
        return join_named(self, operand->text);
    size_t ordinal = self->computed_count++;
    for (size_t i = 0; i < self->known->count; i++)
        if (self->known->ordinals[i] == ordinal)
            return join_named(self, self->known->operands[i]);
    text *out = &self->source->text;
    text_printf(out, "#pragma " COMPUTED_INCLUDE " %zu ", ordinal);
    tokens_spell(operand, token_behind_directive(directive), out);
    text_printf(out, "\n");
    return SPW_OK;
}

static bool is_ever_undefined(const source *source, const token *name) {
    for (size_t i = 0; i < source->file_count; i++)
        for (const token *at = source->files[i].tokens.first; at->kind; at++)
            if (token_starts_directive(at, "undef") && tokens_match(at + 2, name))
                return true;
    return false;
}

/* Whether the file starts with #ifndef NAME and #define NAME, and ends with the matching #endif. */
static bool has_guard(const source *source, const token *first) {
    if (!token_starts_directive(first, "ifndef"))
        return false;
    const token *at = token_behind_directive(first);
    if (!token_starts_directive(at, "define") || !tokens_match(first + 2, at + 2))
        return false;
    for (size_t depth = 1; at->kind; at++) {
        depth += token_starts_directive(at, "if*");
        if (depth == 1 && token_starts_directive(at, "el*"))
            return false;
        if (token_starts_directive(at, "endif") && --depth == 0)
            return !token_behind_directive(at)->kind && !is_ever_undefined(source, first + 2);
    }
    return false;
}

static spw_status join_lines(joiner *self, size_t index, bool guarded) {
    /* The table of files moves as headers are added; their contents do not. */
    const source_file file = self->source->files[index];
    const char *from = file.content.bytes;
    size_t outer = self->conditionals, depth = 0;
    spw_status status = SPW_OK;
    for (const token *at = file.tokens.first; !status && at->kind; at++) {
        depth += token_starts_directive(at, "if*");
        depth -= depth && token_starts_directive(at, "endif");
        bool includes = token_starts_directive(at, "include") && at[2].directive == at->directive;
        if (!includes && !token_starts_pragma(at, "once"))
            continue;
        status = copy_stretch(self, index, from, at->text);
        self->conditionals = outer + subtract_or_zero(depth, guarded);
        if (!status && includes) {
            source_place_directive((source_place){&file, at->text}, &self->source->text);
            status = join_include(self, at);
        }
        from = token_directive_end(at);
    }
    self->conditionals = outer;
    return status ? status
                  : copy_stretch(self, index, from, file.content.bytes + file.content.length);
}

/* A header is left out where its guard is sure to hide it. Otherwise the text would grow
 * exponentially with headers that include the same headers. */
static spw_status join_file(joiner *self, size_t index) {
    text *out = &self->source->text;
    const token *first = self->source->files[index].tokens.first;
    if (self->is_certain[index])
        return SPW_OK;
    size_t times_open = 0;
    for (size_t i = 0; i < self->depth; i++)
        times_open += self->open[i] == index;
    bool once = false, guarded = has_guard(self->source, first);
    for (const token *at = first; !once && at->kind; at++)
        once = token_starts_pragma(at, "once");
    if (times_open && (once || guarded))
        return SPW_OK;
    if (times_open > 1 || self->depth == MOST_NESTED) {
        text_printf(out, "#error headers include each other too deeply; give them guards\n");
        return SPW_OK;
    }
    self->is_certain[index] = (once || guarded) && !self->conditionals;
    if (once)
        text_printf(out, "#ifndef SPW_ONCE_%zu\n#define SPW_ONCE_%zu\n", index, index);
    self->open[self->depth++] = index;
    spw_status status = join_lines(self, index, guarded);
    self->depth--;
    text_printf(out, once ? "\n#endif\n" : "\n");
    return status;
}

spw_status includes_join(source *self, const computed_includes *known) {
    joiner joiner = {.source = self, .known = known};
    source_forget_text(self);
    spw_status status = join_file(&joiner, SOURCE_DEFINES);
    if (!status)
        status = join_file(&joiner, SOURCE_MAIN);
    if (!status)
        status = text_status(&self->text);
    if (!status)
        status = tokenize(self->text.bytes, &self->raw);
    if (!status)
        status = source_check_nesting(self, &self->raw);
    return status ? status : source_index_macros(self);
}

/* Reading a source's files and options, and finding the user's own place for a token. */
#include "source/source.h"

#include <stdlib.h>

#include "base/files.h"
#include "base/settings.h"
#include "source/region_macros.h"

enum {
    LINE_MARK_BYTES = 256
};

spw_status language_of_path(const char *path, language *language) {
    bool cuda = ends_with(path, ".cu") || ends_with(path, ".cuh");
    if (!cuda && !ends_with(path, ".cl"))
        return fail(SPW_ERROR_ARGUMENT,
                    "cannot tell the language of %s; name it .cl for OpenCL C or .cu for CUDA C++",
                    path);
    *language = cuda ? LANGUAGE_CUDA : LANGUAGE_OPENCL;
    return SPW_OK;
}

/* Checks that a file is text. Windows editors start a file with a byte order mark, which is removed
 * because compilers accept it only at the very start of their input. */
static spw_status tidy(source_file *file) {
    text *content = &file->content;
    if (!text_extend(content, 0))
        return fail_no_memory();
    if (content->length > MOST_SOURCE_BYTES)
        return fail(SPW_ERROR_SOURCE, "%s is larger than %s", file->path,
                    sized(MOST_SOURCE_BYTES).text);
    if (strlen(content->bytes) != content->length)
        return fail(SPW_ERROR_SOURCE, "%s is not plain text; save it as UTF-8", file->path);
    if (starts_with(content->bytes, BYTE_ORDER_MARK)) {
        content->length -= 3;
        memmove(content->bytes, content->bytes + 3, content->length + 1);
    }
    /* Compilers end a line, and so a comment, at a lone carriage return too. */
    for (char *at = content->bytes; (at = strchr(at, '\r')) != NULL; at++)
        if (at[1] != '\n')
            *at = '\n';
    return SPW_OK;
}

/* Every use of a macro asks for its line number, so counting from the file's start each time would
 * take quadratic time. */
static spw_status mark_lines(source_file *file) {
    size_t count = file->content.length / LINE_MARK_BYTES + 1;
    if (!(file->lines = calloc(count, sizeof *file->lines)))
        return fail_no_memory();
    file->lines[0] = 1;
    for (size_t i = 1; i < count; i++) {
        const char *mark = file->content.bytes + i * LINE_MARK_BYTES;
        file->lines[i] = file->lines[i - 1] + line_of(mark - LINE_MARK_BYTES, mark) - 1;
    }
    return SPW_OK;
}

/* Code that was pasted from a web page has no-break spaces, which compilers reject. Strings and
 * comments keep theirs. */
static void blank_unicode_spaces(source_file *file) {
    char *bytes = file->content.bytes;
    const token *before = file->tokens.first - 1;
    for (const token *next = before + 1; next <= file->tokens.first + file->tokens.count;
         before = next++)
        for (const char *at = token_end(before); at < next->text;) {
            memset(bytes + (at - bytes), ' ', unicode_space_length(at));
            const char *behind = skip_comment(at);
            at = behind > at ? behind : at + 1;
        }
}

spw_status source_add_file(source *self, const char *path, const char *given) {
    if (self->file_count == MOST_SOURCE_FILES)
        return fail(SPW_ERROR_SOURCE, "the source includes more than %d files", MOST_SOURCE_FILES);
    if (!APPEND(self->files, self->file_count, self->file_capacity,
                (source_file){.path = strdup(path)}))
        return fail_no_memory();
    source_file *file = &self->files[self->file_count - 1];
    spw_status status = file->path ? SPW_OK : fail_no_memory();
    if (given)
        text_append(&file->content, given, strlen(given));
    else if (!status)
        status = file_read_whole(path, MOST_SOURCE_BYTES, &file->content);
    if (!status)
        status = tidy(file);
    if (!status)
        status = mark_lines(file);
    if (!status)
        status = tokenize(file->content.bytes, &file->tokens);
    if (!status)
        blank_unicode_spaces(file);
    return status;
}

/* The defines become a file of #define lines, since OpenCL's option string cannot carry a value
 * with spaces. */
static spw_status add_defines(source *self, const char *const *defines) {
    text lines = {0};
    spw_status status = SPW_OK;
    for (; !status && defines && *defines; defines++) {
        const char *define = *defines;
        size_t name = strcspn(define, "=");
        if (name == 0 || strpbrk(define, "\r\n") || strstr(define, "/*") ||
            ends_with(define, "\\") || (memchr(define, ' ', name) && !memchr(define, '(', name)))
            status = fail(SPW_ERROR_ARGUMENT,
                          "cannot define '%s': write NAME or NAME=VALUE, on one line", define);
        text_printf(&lines, "#define %.*s %s\n", (int)name, define,
                    define[name] ? define + name + 1 : "1");
    }
    /* Any header might use the macros for regions. */
    const token *at = self->files[SOURCE_MAIN].tokens.first;
    while (at->kind &&
           !token_among(at, at->directive ? "SPW_AT SPW_GLOBAL include" : "SPW_AT SPW_GLOBAL"))
        at++;
    if (at->kind)
        text_printf(&lines, "%s", region_macros(self->language));
    if (!status)
        status = text_status(&lines);
    if (!status)
        status = source_add_file(self, setting_name(SETTING_DEFINES), text_string(&lines));
    text_free(&lines);
    return status;
}

static spw_status copy_include_dirs(source *self, const char *path, const char *const *dirs) {
    size_t count = 0;
    while (dirs && dirs[count])
        count++;
    self->include_dirs = calloc(count + 2, sizeof(char *));
    if (!self->include_dirs)
        return fail_no_memory();
    text own = {0};
    path_directory(path, &own);
    self->include_dirs[0] = own.bytes;
    bool copied = !own.failed;
    for (size_t i = 0; copied && i < count; i++)
        copied = (self->include_dirs[i + 1] = strdup(dirs[i])) != NULL;
    return copied ? SPW_OK : fail_no_memory();
}

/* Macros and headers that came in through a flag would be missing from the cache key and from the
 * reading of the source, so such flags are refused. */
static spw_status copy_flags(source *self, const char *flags) {
    for (substring flag = {0}; next_word(flags, ' ', &flag);) {
        token word = {.text = flag.start, .length = flag.length};
        if (token_among(&word, "-D* -I* -include* --include* --pre-include* --define*"))
            return fail(SPW_ERROR_ARGUMENT,
                        "'%.*s' cannot be a compiler flag; give macros and include folders through "
                        "%s and %s",
                        TOKEN_TEXT(&word), setting_name(SETTING_DEFINES),
                        setting_name(SETTING_INCLUDE_DIRS));
    }
    return (self->flags = strdup(flags)) ? SPW_OK : fail_no_memory();
}

spw_status source_init(source *self, const char *path, const spw_kernel_options *options) {
    *self = (source){0};
    spw_status status = language_of_path(path, &self->language);
    if (!status)
        status = copy_flags(self, options->compiler_flags ? options->compiler_flags : "");
    if (!status)
        status = source_add_file(self, path, options->source);
    if (!status)
        status = add_defines(self, options->defines);
    return status ? status : copy_include_dirs(self, path, options->include_dirs);
}

spw_status source_init_like(source *self, const source *model) {
    *self = (source){.language = model->language};
    spw_status status = copy_flags(self, model->flags);
    for (size_t i = SOURCE_MAIN; !status && i <= SOURCE_DEFINES; i++)
        status = source_add_file(self, model->files[i].path, model->files[i].content.bytes);
    return status ? status
                  : copy_include_dirs(self, model->files[SOURCE_MAIN].path,
                                      (const char *const *)model->include_dirs + 1);
}

void source_forget_text(source *self) {
    for (size_t i = 0; i < self->use_count; i++)
        text_free(&self->uses[i].expansion);
    free(self->uses);
    free(self->stretches);
    free(self->macros);
    text_free(&self->text);
    token_list_free(&self->raw);
    token_list_free(&self->code);
    self->uses = NULL;
    self->stretches = NULL;
    self->macros = NULL;
    self->use_count = self->stretch_count = self->stretch_capacity = 0;
    self->macro_count = self->macro_capacity = 0;
}

void source_finish(source *self) {
    for (size_t i = 0; i < self->file_count; i++) {
        free(self->files[i].path);
        free(self->files[i].lines);
        text_free(&self->files[i].content);
        token_list_free(&self->files[i].tokens);
    }
    for (char **dir = self->include_dirs; dir && *dir; dir++)
        free(*dir);
    source_forget_text(self);
    text_free(&self->missing_headers);
    free(self->files);
    free(self->include_dirs);
    free(self->flags);
    *self = (source){0};
}

bool source_mentions(const source *self, const char *name) {
    for (size_t i = 0; i < self->file_count; i++)
        for (const token *at = self->files[i].tokens.first; at->kind; at++)
            if (token_is(at, name))
                return true;
    return false;
}

static int compare_macros(const void *a, const void *b) {
    return tokens_compare(&((const macro_name *)a)->name, &((const macro_name *)b)->name);
}

/* Whether a macro is like `#define N (4 * 1024)`. Such a macro cannot change what the source
 * declares, so the compiler need not be asked to expand it. */
static bool is_plain_number(const token *name) {
    bool has_number = false;
    for (const token *at = name + 1; at->directive == name->directive; at++) {
        if (at->kind != TOKEN_NUMBER && !token_among(at, "( ) + - * / < >"))
            return false;
        /* A 64-bit number must be expanded, so that indices.c sees its width. */
        if (strcspn(at->text, "lL") < at->length)
            return false;
        has_number |= at->kind == TOKEN_NUMBER;
    }
    return has_number && !(token_is(name + 1, "(") && token_is(name + 2, ")"));
}

spw_status source_index_macros(source *self) {
    size_t count = 0;
    for (size_t i = 0; i < self->file_count; i++)
        for (const token *at = self->files[i].tokens.first; at->kind; at++)
            if (token_starts_directive(at, "define") && at[2].directive == at->directive &&
                at[2].kind == TOKEN_NAME &&
                !APPEND(self->macros, count, self->macro_capacity,
                        (macro_name){at[2], is_plain_number(at + 2)}))
                return fail_no_memory();
    macro_name *macros = self->macros;
    if (count)
        qsort(macros, count, sizeof *macros, compare_macros);
    for (size_t i = 0; i < count; i++) {
        if (self->macro_count && tokens_match(&macros[self->macro_count - 1].name, &macros[i].name))
            macros[self->macro_count - 1].is_number &= macros[i].is_number;
        else
            macros[self->macro_count++] = macros[i];
    }
    return SPW_OK;
}

const macro_name *source_find_macro(const source *self, const token *name) {
    const macro_name key = {*name, false};
    return name->kind == TOKEN_NAME && self->macro_count
               ? bsearch(&key, self->macros, self->macro_count, sizeof key, compare_macros)
               : NULL;
}

bool is_unexpanded_macro(const source *self, const token *at) {
    return token_is(at + 1, "(") && source_find_macro(self, at);
}

source_place source_locate(const source *self, const char *at) {
    size_t offset = (size_t)(at - self->text.bytes), i = 0;
    for (size_t behind = self->stretch_count; i + 1 < behind;) {
        size_t middle = i + (behind - i) / 2;
        if (self->stretches[middle].start > offset)
            behind = middle;
        else
            i = middle;
    }
    const stretch *found = &self->stretches[i];
    const source_file *file = &self->files[found->file];
    /* The text that replaces an #include lies behind a stretch, and counts as the end of that
     * stretch, which is the line of the #include. */
    size_t within = min_u64(subtract_or_zero(offset, found->start), found->length);
    return (source_place){file, file->content.bytes + found->start_in_file + within};
}

void source_place_directive(source_place place, text *out) {
    size_t offset = (size_t)(place.at - place.file->content.bytes);
    unsigned since_mark = line_of(place.at - offset % LINE_MARK_BYTES, place.at) - 1;
    text_printf(out, "\n#line %u \"", place.file->lines[offset / LINE_MARK_BYTES] + since_mark);
    for (const char *c = place.file->path; *c; c++)
        text_printf(out, *c == '"' || *c == '\\' ? "\\%c" : "%c",
                    (unsigned char)*c < ' ' ? '?' : *c);
    text_printf(out, "\"\n");
}

code_place source_code_place(const source *self, const token *at) {
    source_place place = source_locate(self, token_origin(at));
    return code_place_in(place.file->path, place.file->content.bytes, place.at);
}

spw_status source_check_nesting(const source *self, const token_list *tokens) {
    static const char brackets[] = "()[]{}";
    size_t open[3] = {0};
    for (const token *at = tokens->first; at->kind; at++) {
        const char *found = at->kind == TOKEN_MARK ? strchr(brackets, at->text[0]) : NULL;
        if (!found)
            continue;
        size_t *depth = &open[(found - brackets) / 2];
        *depth = (found - brackets) % 2 ? subtract_or_zero(*depth, 1) : *depth + 1;
        if (*depth > MOST_OPEN_BRACKETS)
            return source_refuse(self, at, "brackets are nested more than %d deep",
                                 MOST_OPEN_BRACKETS);
    }
    return SPW_OK;
}

void source_blame(const source *self, const token *at) {
    code_place place = source_code_place(self, at);
    code_place_blame(&place);
}

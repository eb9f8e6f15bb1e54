#include "kernel/source.h"

#include <stdlib.h>

#include "base/files.h"
#include "base/sizes.h"

#define MOST_SOURCE_BYTES (64 * MIB)

enum {
    MOST_FILES = 4096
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

/* Windows editors start a file with a byte order mark, which compilers accept only there. */
static spw_status tidy(source_file *file) {
    text *content = &file->content;
    if (!text_extend(content, 0))
        return fail_no_memory();
    if (strlen(content->bytes) != content->length)
        return fail(SPW_ERROR_SOURCE, "%s is not plain text; save it as UTF-8", file->path);
    if (!strncmp(content->bytes, "\xef\xbb\xbf", 3)) {
        content->length -= 3;
        memmove(content->bytes, content->bytes + 3, content->length + 1);
    }
    return SPW_OK;
}

/* Reads `path` unless its text is given. */
static spw_status add_file(source *self, const char *path, const char *given) {
    if (self->file_count == MOST_FILES)
        return fail(SPW_ERROR_SOURCE, "the source includes more than %d files", MOST_FILES);
    source_file *files =
        room_for_one(self->files, self->file_count, &self->file_capacity, sizeof *files);
    if (!files)
        return fail_no_memory();
    self->files = files;
    source_file *file = &files[self->file_count++];
    *file = (source_file){.path = strdup(path)};
    spw_status status = file->path ? SPW_OK : fail_no_memory();
    if (given)
        text_append(&file->content, given, strlen(given));
    else if (!status)
        status = file_read_whole(path, MOST_SOURCE_BYTES, &file->content);
    if (!status)
        status = tidy(file);
    return status ? status : tokenize(file->content.bytes, &file->tokens);
}

/* As source lines, since OpenCL's option string cannot carry a value with spaces. */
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
    if (!status)
        status = text_status(&lines);
    if (!status)
        status = add_file(self, "-D", text_string(&lines));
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

static spw_status add_header_from(source *self, const char *dir, const char *name, bool *found) {
    text path = {0};
    text_printf(&path, "%s/%s", name[0] == '/' ? "" : dir, name);
    char *resolved = file_exists(text_string(&path)) ? path_resolve(path.bytes) : NULL;
    spw_status status = text_status(&path);
    bool is_new = resolved != NULL;
    for (size_t i = 0; is_new && i < self->file_count; i++)
        is_new = strcmp(self->files[i].path, resolved) != 0;
    if (!status && is_new)
        status = add_file(self, resolved, NULL);
    *found |= resolved != NULL;
    free(resolved);
    text_free(&path);
    return status;
}

/* Compilers differ in the order that they search, so every match is taken. */
static spw_status add_header(source *self, size_t includer, const token *operand) {
    if (operand->kind != TOKEN_STRING && !token_is(operand, "<")) {
        self->has_computed_header = self->has_unseen_header = true;
        return SPW_OK;
    }
    text name = {0}, beside = {0};
    text_append(&name, operand->text + 1, strcspn(operand->text + 1, "\">\n"));
    path_directory(self->files[includer].path, &beside);
    bool found = false;
    spw_status status = name.failed || beside.failed
                            ? fail_no_memory()
                            : add_header_from(self, beside.bytes, name.bytes, &found);
    for (char **dir = self->include_dirs; !status && *dir; dir++)
        status = add_header_from(self, *dir, name.bytes, &found);
    if (!status)
        status = add_header_from(self, ".", name.bytes, &found);
    self->has_unseen_header |= !found;
    text_free(&name);
    text_free(&beside);
    return status;
}

static bool starts_directive(const token *at, const char *name) {
    return at->directive && at[-1].directive != at->directive && token_is(at + 1, name) &&
           at[2].directive == at->directive;
}

static spw_status add_headers(source *self) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < self->file_count; i++)
        for (const token *at = self->files[i].tokens.first; !status && at->kind; at++)
            if (starts_directive(at, "include"))
                status = add_header(self, i, at + 2);
    return status;
}

/* Macros and headers that came this way would escape the cache's key and the source's analysis. */
static spw_status copy_flags(source *self, const char *flags) {
    for (const char *flag = flags; *(flag += strspn(flag, " ")); flag += strcspn(flag, " ")) {
        token word = {.text = flag, .length = strcspn(flag, " ")};
        if (token_among(&word, "-D* -I* -include* --include* --pre-include* --define*"))
            return fail(SPW_ERROR_ARGUMENT,
                        "'%.*s' cannot be a compiler flag; give macros and include folders through "
                        "-D and -I",
                        TOKEN_TEXT(&word));
    }
    return (self->flags = strdup(flags)) ? SPW_OK : fail_no_memory();
}

spw_status source_init(source *self, const char *path, const spw_kernel_options *options) {
    *self = (source){0};
    spw_status status = language_of_path(path, &self->language);
    if (!status)
        status = copy_flags(self, options->compiler_flags ? options->compiler_flags : "");
    if (!status)
        status = add_file(self, path, options->source);
    if (!status)
        status = add_defines(self, options->defines);
    if (!status)
        status = copy_include_dirs(self, path, options->include_dirs);
    return status ? status : add_headers(self);
}

void source_finish(source *self) {
    for (size_t i = 0; i < self->file_count; i++) {
        free(self->files[i].path);
        text_free(&self->files[i].content);
        token_list_free(&self->files[i].tokens);
    }
    for (char **dir = self->include_dirs; dir && *dir; dir++)
        free(*dir);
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

bool source_defines(const source *self, const token *name) {
    for (size_t i = 0; i < self->file_count; i++)
        for (const token *at = self->files[i].tokens.first; at->kind; at++)
            if (starts_directive(at, "define") && tokens_match(at + 2, name))
                return true;
    return false;
}

spw_status source_blame(const source *self, const token *at) {
    const source_file *file = &self->files[SOURCE_MAIN];
    point_at(file->path, file->content.bytes, at->text);
    return SPW_ERROR_SOURCE;
}

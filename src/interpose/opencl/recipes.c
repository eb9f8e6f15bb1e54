#include "interpose/opencl/recipes.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/engine.h"
#include "source/includes.h"
#include "source/kernel.h"

#define SOURCE_NAME "program.cl"
#define SPACES " \t\r\n"

typedef enum recipe_field {
    FIELD_FOLDER,
    FIELD_OPTIONS,
    FIELD_SOURCE,
    FIELD_HEADERS
} recipe_field;

static const char *field_of(const text *recipe, recipe_field field) {
    size_t at = 0;
    for (; field && at < recipe->length; field--)
        at += strlen(recipe->bytes + at) + 1;
    return at < recipe->length ? recipe->bytes + at : NULL;
}

const char *recipe_source(const text *recipe) {
    return field_of(recipe, FIELD_HEADERS) ? field_of(recipe, FIELD_SOURCE) : NULL;
}

const char *recipe_options(const text *recipe) {
    return field_of(recipe, FIELD_OPTIONS);
}

bool recipe_is_main_file(const char *path) {
    return same_string(basename(path), SOURCE_NAME);
}

static bool may_have_headers(const text *recipe) {
    return strstr(field_of(recipe, FIELD_SOURCE), "include") != NULL;
}

/* The front end looks for headers beside the source. Without any, the folder is left out, so that
 * the compiled kernels serve runs in every folder. */
void recipe_path(const text *recipe, text *path) {
    if (may_have_headers(recipe))
        text_printf(path, "%s/", field_of(recipe, FIELD_FOLDER));
    text_printf(path, SOURCE_NAME);
}

/* ---- Options. The front end takes macros and folders apart from the other flags. */

typedef struct string_list {
    char **items; /* ends with NULL once it is complete */
    size_t count, capacity;
} string_list;

typedef struct build_options {
    string_list defines, folders;
    text flags;
    spw_kernel_options for_front_end;
} build_options;

/* Takes the text over. */
static spw_status add_string(string_list *self, text *added) {
    if (!added->failed && APPEND(self->items, self->count, self->capacity, added->bytes))
        return SPW_OK;
    text_free(added);
    return fail_no_memory();
}

static void free_strings(string_list *self) {
    while (self->count)
        free(self->items[--self->count]);
    free((void *)self->items);
}

static spw_status add_folder(build_options *self, const char *base, substring folder) {
    text path = {0};
    bool is_absolute = folder.length && *folder.start == '/';
    text_printf(&path, "%s%s%.*s", is_absolute ? "" : base,
                is_absolute || !folder.length ? "" : "/", (int)folder.length, folder.start);
    return add_string(&self->folders, &path);
}

static substring take_word(const char **at) {
    *at += strspn(*at, SPACES);
    const char *close = **at == '"' ? strchr(*at + 1, '"') : NULL;
    const substring word = {*at, close ? (size_t)(close + 1 - *at) : strcspn(*at, SPACES)};
    *at += word.length;
    return word;
}

/* Drivers disagree about quotes and backslashes, except round a whole folder. */
static spw_status add_option(build_options *self, const char *base, const char **at) {
    const char *start = *at;
    bool is_define = starts_with(start, "-D"), is_folder = starts_with(start, "-I");
    *at += is_define || is_folder ? 2 : 0;
    substring word = take_word(at);
    if (is_folder && word.length > 1 && *word.start == '"')
        word = (substring){word.start + 1, word.length - 2};
    if (strcspn(word.start, "\"'\\") < word.length || starts_with(start, "-U"))
        return fail(SPW_ERROR_SOURCE, "drivers differ in how they read the build option %.*s",
                    (int)(*at - start), start);
    if (is_folder)
        return add_folder(self, base, word);
    text define = {0};
    if (is_define) {
        text_append(&define, word.start, word.length);
        return add_string(&self->defines, &define);
    }
    /* The code that makes tiles may cause warnings of its own. */
    if (!substring_is(word, "-Werror"))
        text_printf(&self->flags, "%s%.*s", self->flags.length ? " " : "", (int)word.length,
                    word.start);
    return text_status(&self->flags);
}

/* The working directory comes last among the folders. */
static spw_status read_options(const text *recipe, build_options *self) {
    const char *base = field_of(recipe, FIELD_FOLDER), *at = field_of(recipe, FIELD_OPTIONS);
    spw_status status = SPW_OK;
    while (!status && *(at += strspn(at, SPACES)))
        status = add_option(self, base, &at);
    if (!status)
        status = add_folder(self, base, (substring){"", 0});
    if (!status)
        status = add_string(&self->defines, &(text){0});
    if (!status)
        status = add_string(&self->folders, &(text){0});
    /* A declaration in a comment is ignored, since only proved ranges count. */
    self->for_front_end =
        (spw_kernel_options){sizeof self->for_front_end,
                             field_of(recipe, FIELD_SOURCE),
                             .access = "",
                             .defines = (const char *const *)self->defines.items,
                             .include_dirs = (const char *const *)self->folders.items,
                             .compiler_flags = text_string(&self->flags)};
    return status;
}

static void free_options(build_options *self) {
    free_strings(&self->defines);
    free_strings(&self->folders);
    text_free(&self->flags);
}

/* ---- Headers. They are read again when a kernel first streams, which may be in a later run. */

static uint64_t hash_of_headers(const source *source) {
    uint64_t hash = 0;
    for (size_t i = SOURCE_DEFINES + 1; i < source->file_count; i++)
        hash =
            hash_bytes(hash, source->files[i].content.bytes, source->files[i].content.length + 1);
    return hash;
}

static spw_status read_headers(const build_options *given, const char *path, uint64_t *hash) {
    source joined;
    spw_status status = source_init(&joined, path, &given->for_front_end);
    if (!status)
        status = includes_join(&joined, &(computed_includes){0});
    *hash = hash_of_headers(&joined);
    source_finish(&joined);
    return status;
}

/* Some drivers look in the working directory first, and others last. No hash is written unless both
 * orders find the same headers. Nothing is found beside a source in /dev/null. */
static void write_hash(text *recipe) {
    build_options given = {0};
    text path = {0};
    uint64_t first = 0, last = 0;
    recipe_path(recipe, &path);
    if (!may_have_headers(recipe) ||
        (!read_options(recipe, &given) && !read_headers(&given, text_string(&path), &first) &&
         !read_headers(&given, "/dev/null/" SOURCE_NAME, &last) && first == last))
        text_printf(recipe, "%" PRIu64, first);
    text_append(recipe, "", 1);
    free_options(&given);
    text_free(&path);
}

void recipe_write(const char *source, const char *options, text *recipe) {
    char folder[PATH_MAX];
    text_printf(recipe, "%s%c%s%c", getcwd(folder, sizeof folder) ? folder : "", '\0',
                options ? options : "", '\0');
    text_append(recipe, source, strlen(source) + 1);
    if (!recipe->failed)
        write_hash(recipe);
    if (recipe->failed)
        text_free(recipe);
}

/* ---- What a second build could not reproduce */

static spw_status check_headers(const text *recipe, const source *source) {
    const char *hash = field_of(recipe, FIELD_HEADERS);
    if (!*hash)
        return fail(SPW_ERROR_SOURCE, "the working directory and an include folder have different "
                                      "headers of one name");
    if (source->has_unseen_header || source_mentions(source, "__has_include"))
        return fail(SPW_ERROR_SOURCE, "it depends on a header that only the driver can look for");
    if (strtoull(hash, NULL, 10) != hash_of_headers(source))
        return fail(SPW_ERROR_SOURCE, "a header has changed since the program was built, or is "
                                      "named through a macro");
    return SPW_OK;
}

/* The token that makes a variable outlive a launch, or NULL. */
static const token *find_state(const entity *self) {
    if (self->kind == ENTITY_VARIABLE)
        return entity_says(self, "constant __constant") && !entity_says(self, "global __global")
                   ? NULL
                   : self->first;
    for (const token *at = self->body; self->kind == ENTITY_FUNCTION && at && at < self->end; at++)
        if (token_among(at, "static extern") && !token_among(at + 1, "constant __constant") &&
            !token_among(at - 1, "constant __constant"))
            return at;
    return NULL;
}

/* Each build of a program has its own copy of such variables. */
static spw_status check_state(const outline *outline) {
    for (const entity *each = outline->entities; each < outline->entities + outline->count;
         each++) {
        const token *found = each->is_needed ? find_state(each) : NULL;
        if (found)
            return source_refuse(outline->source, found,
                                 "it uses a variable that outlives a launch");
    }
    return SPW_OK;
}

/* Without an engine, the kernel is only examined with the compiler. */
static spw_status describe(const text *recipe, const char *name, spw_context *engine,
                           compiler compiler, kernel_description *result) {
    build_options given = {0};
    text path = {0};
    *result = (kernel_description){0};
    recipe_path(recipe, &path);
    spw_status status = path.failed ? fail_no_memory() : read_options(recipe, &given);
    if (!status)
        status =
            engine ? engine_describe_source(engine, path.bytes, name, &given.for_front_end, result)
                   : source_examine(compiler, path.bytes, name, &given.for_front_end, result);
    if (!status)
        status = check_headers(recipe, &((const source_kernel *)result->code)->source);
    free_options(&given);
    text_free(&path);
    return status;
}

spw_status recipe_describe(const text *recipe, const char *name, spw_context *engine,
                           kernel_description *result) {
    spw_status status = describe(recipe, name, engine, (compiler){0}, result);
    return status ? status : check_state(&((const source_kernel *)result->code)->outline);
}

spw_status recipe_examine(const text *recipe, const char *name, compiler compiler,
                          kernel_description *result) {
    return describe(recipe, name, NULL, compiler, result);
}

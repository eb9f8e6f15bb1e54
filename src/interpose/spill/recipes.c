#include "interpose/spill/recipes.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "runtime/engine.h"
#include "source/kernel.h"

#define SPACES " \t\r\n"

typedef enum recipe_field {
    FIELD_TIME,
    FIELD_FOLDER,
    FIELD_OPTIONS,
    FIELD_SOURCE
} recipe_field;

static long long nanoseconds_of(struct timespec time) {
    return (long long)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Files get their times from the coarse clock. */
void recipe_write(const char *source, const char *options, text *recipe) {
    char folder[PATH_MAX];
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_REALTIME_COARSE, &now);
    text_printf(recipe, "%lld%c%s%c%s%c", nanoseconds_of(now), '\0',
                getcwd(folder, sizeof folder) ? folder : "", '\0', options ? options : "", '\0');
    text_append(recipe, source, strlen(source) + 1);
    if (recipe->failed)
        text_free(recipe);
}

static const char *field_of(const text *recipe, recipe_field field) {
    size_t at = 0;
    for (; field && at < recipe->length; field--)
        at += strlen(recipe->bytes + at) + 1;
    return at < recipe->length ? recipe->bytes + at : NULL;
}

const char *recipe_source(const text *recipe) {
    return field_of(recipe, FIELD_SOURCE);
}

/* ---- Options. The front end takes macros and folders apart from the other flags. */

typedef struct string_list {
    char **items; /* ends with NULL once it is complete */
    size_t count, capacity;
} string_list;

typedef struct build_options {
    string_list defines, folders;
    text flags;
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

/* Drivers look for headers in the working directory first. */
static spw_status read_options(const text *recipe, build_options *self) {
    const char *base = field_of(recipe, FIELD_FOLDER), *at = field_of(recipe, FIELD_OPTIONS);
    spw_status status = add_folder(self, base, (substring){"", 0});
    while (!status && *(at += strspn(at, SPACES)))
        status = add_option(self, base, &at);
    if (!status)
        status = add_string(&self->defines, &(text){0});
    return status ? status : add_string(&self->folders, &(text){0});
}

/* ---- What a second build could not reproduce */

static spw_status check_headers(const text *recipe, const source *source) {
    long long built = strtoll(field_of(recipe, FIELD_TIME), NULL, 10);
    char here[PATH_MAX];
    bool has_moved =
        !getcwd(here, sizeof here) || !same_string(here, field_of(recipe, FIELD_FOLDER));
    if (source->has_unseen_header)
        return fail(SPW_ERROR_SOURCE, "its source includes a header that cannot be found now");
    for (size_t i = SOURCE_DEFINES + 1; i < source->file_count; i++) {
        const char *path = source->files[i].path;
        struct stat facts;
        if ((has_moved && *path != '/') || stat(path, &facts) != 0 ||
            nanoseconds_of(facts.st_ctim) >= built)
            return fail(SPW_ERROR_SOURCE, "%s may have changed since the program was built", path);
    }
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

/* A declaration in a comment is ignored, since only proved ranges count. */
spw_status recipe_describe(const text *recipe, const char *name, spw_context *engine,
                           kernel_description *result) {
    build_options given = {0};
    *result = (kernel_description){0};
    spw_status status = read_options(recipe, &given);
    const spw_kernel_options options = {sizeof options,
                                        recipe_source(recipe),
                                        "",
                                        (const char *const *)given.defines.items,
                                        (const char *const *)given.folders.items,
                                        .compiler_flags = text_string(&given.flags)};
    if (!status)
        status = engine_describe_source(engine, RECIPE_PATH, name, &options, result);
    const source_kernel *code = result->code;
    if (!status)
        status = check_headers(recipe, &code->source);
    if (!status)
        status = check_state(&code->outline);
    free_strings(&given.defines);
    free_strings(&given.folders);
    text_free(&given.flags);
    return status;
}

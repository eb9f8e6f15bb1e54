/* A kernel's source: the files and options that the user gave, and the code that they come to. */
#ifndef SPW_SOURCE_SOURCE_H
#define SPW_SOURCE_SOURCE_H

#include "access/lexer.h"
#include "base/sizes.h"
#include "device/device.h"

#define MOST_SOURCE_BYTES (64 * MIB)
#define MOST_SOURCE_FILES 4096

typedef struct source_file {
    char *path;
    text content;
    token_list tokens;
    unsigned *lines; /* the line number at every LINE_MARK_BYTES of the content */
} source_file;

enum {
    SOURCE_MAIN,
    SOURCE_DEFINES /* the -D options, as #define lines */
};

/* A part of the joined text that comes from one file. */
typedef struct stretch {
    size_t start, length, file, start_in_file;
} stretch;

typedef struct macro_name {
    token name;     /* points into its own file, where nothing is blanked */
    bool is_number; /* every definition is a plain number, so uses are not expanded */
} macro_name;

typedef struct source {
    language language;
    /* The main file, the defines, and then every header that is named anywhere, even where an #if
     * hides the #include. */
    source_file *files;
    size_t file_count, file_capacity;
    char **include_dirs; /* ends with NULL */
    char *flags;

    /* The files joined into one, with #line between them. Preprocessing then blanks the
     * conditionals and what they leave out. */
    text text;
    stretch *stretches;
    size_t stretch_count, stretch_capacity;
    token_list raw;     /* the tokens of `text` before any blanking */
    macro_name *macros; /* sorted */
    size_t macro_count, macro_capacity;

    /* What the compiler proper sees: no directives, and macros expanded. */
    token_list code;
    macro_use *uses;
    size_t use_count;
    bool has_unseen_header; /* it includes a header that only the compiler can find */
    text missing_headers;   /* unfamiliar names that were taken for host headers */
} source;

MUST_CHECK spw_status language_of_path(const char *path, language *language);

/* Reads the main file and the options. `preprocess` fills in the rest. Finish the source, failed or
 * not. */
MUST_CHECK spw_status source_init(source *self, const char *path,
                                  const spw_kernel_options *options);
/* Starts from the main file and the options of another source. Finish it, failed or not. */
MUST_CHECK spw_status source_init_like(source *self, const source *model);
void source_finish(source *self);

/* Adds a file with the `given` text or, if that is NULL, with the content of `path`. */
MUST_CHECK spw_status source_add_file(source *self, const char *path, const char *given);
/* Frees the joined text and all that points into it. */
void source_forget_text(source *self);
MUST_CHECK spw_status source_index_macros(source *self);

/* Whether the name occurs as a token in any file. */
bool source_mentions(const source *self, const char *name);
/* NULL unless some file has a #define of the name. */
const macro_name *source_find_macro(const source *self, const token *name);
/* Preprocessing leaves a macro use alone if its arguments hold an #if. Such a use may stand for
 * anything. */
bool is_unexpanded_macro(const source *self, const token *at);

typedef struct source_place {
    const source_file *file;
    const char *at; /* in its content */
} source_place;

/* Finds the file and the place that a character of the joined text came from. */
source_place source_locate(const source *self, const char *at);
/* Appends a #line, on a line of its own. */
void source_place_directive(source_place place, text *out);
/* The place of a token in the user's own file. */
code_place source_code_place(const source *self, const token *at);
/* Refuses brackets that are nested very deeply. Finding a bracket's partner takes a search, so the
 * depth multiplies the time of all reading. */
MUST_CHECK spw_status source_check_nesting(const source *self, const token_list *tokens);
/* Fails with a message that points at a token in the user's own file. */
#define source_refuse(self, at, ...)                                                               \
    (set_message(__VA_ARGS__), source_blame(self, at), (spw_status)SPW_ERROR_SOURCE)
void source_blame(const source *self, const token *at);

#endif

/* A kernel's source as the user gave it: the file, the headers that it may include, the options. */
#ifndef SPW_KERNEL_SOURCE_H
#define SPW_KERNEL_SOURCE_H

#include "device/device.h"
#include "kernel/lexer.h"

typedef struct source_file {
    char *path;
    text content;
    token_list tokens;
} source_file;

enum {
    SOURCE_MAIN,
    SOURCE_DEFINES /* the -D options, as #define lines */
};

typedef struct source {
    language language;
    /* The two above, then every header named in any of them, whether or not an #if hides it. */
    source_file *files;
    size_t file_count, file_capacity;
    char **include_dirs; /* ends with NULL */
    char *flags;
    bool has_unseen_header;   /* one of the compiler's own, or a missing one */
    bool has_computed_header; /* #include MACRO, which could be anything */
} source;

MUST_CHECK spw_status language_of_path(const char *path, language *language);

/* Finish it, failed or not. */
MUST_CHECK spw_status source_init(source *self, const char *path,
                                  const spw_kernel_options *options);
void source_finish(source *self);

/* Whether the name occurs at all, and whether it is #defined, anywhere. */
bool source_mentions(const source *self, const char *name);
bool source_defines(const source *self, const token *name);

/* Fails with the current message, pointing at a token of the main file. */
MUST_CHECK spw_status source_blame(const source *self, const token *at);

#endif

/* Running the user's program with the layer inside it. */
#ifndef SPW_CLI_WATCH_PROGRAM_H
#define SPW_CLI_WATCH_PROGRAM_H

#include <limits.h>

#include "base/formats.h"
#include "cli/output/messages.h"

typedef struct program {
    char **words;
    /* Optional: called while the program runs, about ten times a second. */
    void (*meanwhile)(void *user);
    void *user;
    /* Filled by `program_run`. */
    char journals[PATH_MAX];
    int journals_lock; /* open while the folder exists */
    int wait_status;
    double start_seconds, seconds;
} program;

/* The layer's files lie in a folder beside the library. */
outcome find_own_file(const char *name, char path[PATH_MAX]);

/* Sets a variable for the program; NULL removes it. */
outcome program_set(const char *name, const char *value);

/* As find_document, for a file that must also be none of those that the program's words name,
 * unless it begins with `start`, as the document of an earlier run does. */
outcome program_find_document(char **words, const char *path, file_kind kind, const char *start,
                              char destination[PATH_MAX]);

/* Passes signals on until the program ends. If it cannot be started, this says why and exits with
 * 126 or 127, as a shell does. */
outcome program_run(program *self);

void program_remove_journals(const program *self);

/* The status that a shell would show. */
int program_status(const program *self);

/* Ends this process as the program ended, by the same signal if there was one. */
_Noreturn void program_end_alike(const program *self);

#endif

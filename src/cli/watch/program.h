/* The course that `exec` and `check` share: running the user's program with the interposer inside
 * it, and then reading the journals that the interposer has written. */
#ifndef SPW_CLI_WATCH_PROGRAM_H
#define SPW_CLI_WATCH_PROGRAM_H

#include "cli/watch/journals.h"

typedef struct watched_program {
    char **words;
    void (*meanwhile)(void *user);  /* called about ten times a second while the program runs */
    void (*afterwards)(void *user); /* optional: called before the journals are read */
    /* `journals` is NULL if no process used OpenCL or CUDA. */
    outcome (*conclude)(void *user, const journal *journals);
    void *user;
    bool covers_cuda;
    /* program_watch fills the rest. */
    char journals[PATH_MAX];
    int journals_lock;    /* open while the folder exists */
    char links[PATH_MAX]; /* a folder on the library path, which leads to the CUDA stand-in */
    int links_lock;
    int wait_status;
    double start_seconds, seconds;
} watched_program;

/* Finds one of the interposer's files. `name` is relative to the library's folder. */
outcome find_own_file(const char *name, char path[PATH_MAX]);

/* Sets an environment variable for the program, or removes the variable if `value` is NULL. */
outcome program_set(const char *name, const char *value);

/* As find_document, for a file that must also be none of those that the program's words name,
 * unless it begins with `start`, as the document of an earlier run does. */
outcome program_find_document(char **words, const char *path, file_kind kind, const char *start,
                              char destination[PATH_MAX]);

/* Runs the program, passes signals on to it until it ends, and returns the outcome of `conclude`.
 * If the program cannot be started, this says why and exits with 126 or 127, as a shell does. */
outcome program_watch(watched_program *self);

/* The status that a shell would show. */
int program_status(const watched_program *self);

/* If the program failed, this process ends in the same way, by the same signal if there was one. */
void program_share_failure(const watched_program *self);

#endif

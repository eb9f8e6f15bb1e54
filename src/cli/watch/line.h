/* The command lines of `exec` and `check`: options, then the user's program. */
#ifndef SPW_CLI_WATCH_LINE_H
#define SPW_CLI_WATCH_LINE_H

#include "cli/output/messages.h"

typedef struct line_syntax {
    const char *command;
    const char *const *valued, *const *flags; /* names; each list ends with NULL */
    /* Called for each option in turn. A flag's value is NULL. */
    outcome (*apply)(void *user, const char *name, const char *value);
} line_syntax;

/* `*program_words` receives the rest of the line, or NULL if the line asks for help. */
outcome line_parse(const line_syntax *syntax, void *user, char **words, char ***program_words);

#endif

/* Reading sizes, and the options of the commands that have only a few. For those of `run`, `map`
 * and `reduce`, see job/request.h. */
#ifndef SPW_CLI_OPTIONS_H
#define SPW_CLI_OPTIONS_H

#include "cli/output/messages.h"

/* Reads a size such as 4096, 64K, 1.5GiB, 3MB or 3*512M. False for other text, or from 2^63 up. */
bool parse_size(const char *word, uint64_t *bytes);

/* A list of options ends with a zeroed entry. */
typedef struct command_option {
    const char *name;
    /* Stores the value in `field`. If this is NULL, the option is a flag, and `field` a bool. */
    outcome (*take)(const char *value, void *field);
    void *field;
} command_option;

/* For a field that is a `const char *`. */
outcome take_text(const char *value, void *field);

/* If `**cursor` is one of the options, as FLAG, NAME=VALUE or NAME VALUE, this takes it, sets
 * `result`, leaves the cursor on the last word that it used, and returns true. */
bool option_take(const command_option *options, char ***cursor, outcome *result);

/* For a command that takes nothing but options. Parsing stops at a request for help. */
outcome options_parse(const char *command, const command_option *options, char **words, bool *help);

/* For a command whose options are followed by the user's program. `program` receives the rest of
 * the words, or NULL if they ask for help. */
outcome options_parse_before_program(const char *command, const command_option *options,
                                     char **words, char ***program);

#endif

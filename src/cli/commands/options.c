#include "cli/commands/options.h"

outcome take_text(const char *value, void *field) {
    *(const char **)field = value;
    return SUCCESS;
}

bool option_take(const command_option *options, char ***cursor, outcome *result) {
    for (const command_option *each = options; each->name; each++) {
        const char *rest = after_prefix(**cursor, each->name);
        if (rest && !*rest && !each->take) {
            *(bool *)each->field = true;
            return true;
        }
        if (rest && each->take && (*rest ? *rest == '=' : (*cursor)[1] != NULL)) {
            *result = each->take(*rest ? rest + 1 : *++*cursor, each->field);
            return true;
        }
    }
    return false;
}

outcome options_parse(const char *command, const command_option *options, char **words,
                      bool *help) {
    outcome result = SUCCESS;
    for (; !result && *words && !asks_for_help(*words); words++)
        if (!option_take(options, &words, &result))
            return say_error(WRONG_COMMAND,
                             "'%s' is no option, or lacks its value; see `spillway %s --help`",
                             *words, command);
    *help = !result && *words;
    return result;
}

static bool lacks_value(const command_option *options, char **words) {
    for (; options->name; options++)
        if (options->take && same_string(*words, options->name))
            return !words[1] || same_string(words[1], "--");
    return false;
}

outcome options_parse_before_program(const char *command, const command_option *options,
                                     char **words, char ***program) {
    *program = NULL;
    for (; *words && **words == '-' && !same_string(*words, "--"); words++) {
        outcome result = SUCCESS;
        if (asks_for_help(*words))
            return SUCCESS;
        if (lacks_value(options, words))
            return say_error(WRONG_COMMAND, "%s needs a value", *words);
        if (!option_take(options, &words, &result))
            return say_error(WRONG_COMMAND, "'%s' is no option; `spillway %s --help` lists them",
                             *words, command);
        if (result)
            return result;
    }
    *program = *words && same_string(*words, "--") ? words + 1 : words;
    if (!**program)
        return say_error(WRONG_COMMAND, "name a program: spillway %s -- PROGRAM [ARGUMENT ...]",
                         command);
    return SUCCESS;
}

#include "cli/watch/line.h"

#include "cli/words.h"

/* Leaves `*words` at the last word that it took. */
static outcome parse_option(const line_syntax *syntax, void *user, char ***words) {
    const char *word = **words, *next = (*words)[1];
    for (const char *const *name = syntax->valued; *name; name++) {
        const char *rest = after_prefix(word, *name);
        if (rest && *rest == '=')
            return syntax->apply(user, *name, rest + 1);
        if (rest && !*rest)
            return next && !same_string(next, "--")
                       ? syntax->apply(user, *name, *++*words)
                       : say_error(WRONG_COMMAND, "%s needs a value", word);
    }
    for (const char *const *name = syntax->flags; *name; name++)
        if (same_string(word, *name))
            return syntax->apply(user, *name, NULL);
    return say_error(WRONG_COMMAND, "'%s' is no option; `spillway %s --help` lists them", word,
                     syntax->command);
}

outcome line_parse(const line_syntax *syntax, void *user, char **words, char ***program_words) {
    *program_words = NULL;
    for (; *words && **words == '-' && !same_string(*words, "--"); words++) {
        if (asks_for_help(*words))
            return SUCCESS;
        outcome result = parse_option(syntax, user, &words);
        if (result)
            return result;
    }
    *program_words = *words && same_string(*words, "--") ? words + 1 : words;
    if (!**program_words)
        return say_error(WRONG_COMMAND, "name a program: spillway %s -- PROGRAM [ARGUMENT ...]",
                         syntax->command);
    return SUCCESS;
}

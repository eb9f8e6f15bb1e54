#include "cli/options.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The bytes in a unit such as K, KiB or KB, or 0 if the unit is unknown. */
static int64_t unit_bytes(const char *unit) {
    static const char prefixes[] = "KMGT";
    if (!*unit || same_string(unit, "B"))
        return 1;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
    bool decimal = strcasecmp(unit + 1, "B") == 0;
    if (!prefix || (unit[1] && !decimal && strcasecmp(unit + 1, "iB") != 0))
        return 0;
    int64_t bytes = 1;
    for (const char *power = prefixes; power <= prefix; power++)
        bytes *= decimal ? 1000 : 1024;
    return bytes;
}

bool parse_size(const char *word, uint64_t *bytes) {
    char amount[128], *end;
    size_t length = strlen(word);
    /* The last digit of 0x1B is no unit. */
    while (length && isalpha((unsigned char)word[length - 1]) && !strcasestr(word, "0x"))
        length--;
    int64_t unit = unit_bytes(word + length), scaled = 0;
    if (!unit || length >= sizeof amount)
        return false;
    copy_string(amount, length + 1, word);
    if (strchr(amount, '.')) {
        double real = round(strtod(amount, &end) * (double)unit);
        if (*end || !(real >= 0 && real < 0x1p63))
            return false;
        scaled = (int64_t)real;
    } else {
        /* Evaluating takes memory, and a lack of memory must not pass for a misspelt size. */
        int64_t count = strtoll(amount, &end, 10);
        bool rounded = false, is_plain = end > amount && !*end && count < INT64_MAX;
        if ((!is_plain && spw_evaluate(amount, NULL, NULL, &count, &rounded)) || count < 0 ||
            (rounded && unit > 1) || __builtin_mul_overflow(count, unit, &scaled))
            return false;
    }
    *bytes = (uint64_t)scaled;
    return true;
}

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

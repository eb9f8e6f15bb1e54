#include "cli/words.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

bool asks_for_help(const char *word) {
    return same_string(word, "--help") || same_string(word, "-h");
}

size_t identifier_length(const char *word) {
    if (isdigit((unsigned char)word[0]))
        return 0;
    size_t length = 0;
    while (isalnum((unsigned char)word[length]) || word[length] == '_')
        length++;
    return length;
}

size_t count_fields(const char *list) {
    size_t count = 1;
    for (; *list; list++)
        count += *list == ',';
    return count;
}

const char *take_option_value(char ***cursor, const char *name) {
    const char *rest = after_prefix(**cursor, name);
    if (rest && *rest == '=')
        return rest + 1;
    return rest && !*rest && (*cursor)[1] ? *++*cursor : NULL;
}

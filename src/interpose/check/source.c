#include "interpose/check/source.h"

#include <ctype.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

#define SPACES " \t\r\n"

static void *sources;

static int compare_sources(const void *a, const void *b) {
    const source *first = a, *second = b;
    int order = strcmp(first->options, second->options);
    return order ? order : strcmp(first->code, second->code);
}

const source *source_keep(const char *code, const char *options) {
    source **known = tfind(&(source){code, options}, &sources, compare_sources);
    if (known)
        return *known;
    size_t code_bytes = strlen(code) + 1, option_bytes = strlen(options) + 1;
    source *kept = malloc(sizeof *kept + code_bytes + option_bytes);
    if (!kept)
        return NULL;
    char *texts = (char *)(kept + 1);
    kept->code = memcpy(texts, code, code_bytes);
    kept->options = memcpy(texts + code_bytes, options, option_bytes);
    if (tsearch(kept, &sources, compare_sources))
        return kept;
    free(kept);
    return NULL;
}

static bool is_name_character(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

static const char *find_word(const char *code, const char *from, const char *word) {
    for (const char *at = from; (at = strstr(at, word)); at++)
        if ((at == code || !is_name_character(at[-1])) && !is_name_character(at[strlen(word)]))
            return at;
    return NULL;
}

/* What follows the partner of the bracket at `at`, or the end of the text. */
static const char *past_brackets(const char *at, char opening, char closing) {
    for (int depth = 0; *at; at++) {
        depth += (*at == opening) - (*at == closing);
        if (depth == 0)
            return at + 1 + strspn(at + 1, SPACES);
    }
    return at;
}

static bool assigns(const char *at) {
    size_t operator_length = strspn(at, "+-*/%&|^<>");
    if (strncmp(at, "++", 2) == 0 || strncmp(at, "--", 2) == 0 || *at == '.' || *at == '[')
        return true;
    bool compares = operator_length == 1 && (*at == '<' || *at == '>');
    return at[operator_length] == '=' && at[operator_length + 1] != '=' && !compares;
}

/* A use lies inside the kernel's body, so there is always text before it. */
static bool plainly_reads(const char *use, size_t length) {
    const char *before = use - 1, *after = use + length + strspn(use + length, SPACES);
    while (isspace((unsigned char)*before) || *before == '(')
        before--;
    if (*after != '[' || *before == '&' || (strchr("+-", *before) && before[-1] == *before))
        return false;
    after = past_brackets(after, '[', ']');
    return !assigns(after + strspn(after, ")" SPACES));
}

static const char *body_of(const char *code, const char *kernel) {
    for (const char *at = code; (at = find_word(code, at, kernel)); at++) {
        const char *list = at + strlen(kernel);
        list += strspn(list, SPACES);
        if (*list == '(' && *past_brackets(list, '(', ')') == '{')
            return past_brackets(list, '(', ')');
    }
    return NULL;
}

bool source_may_write(const source *self, const char *kernel, const char *parameter) {
    const char *body = self && *parameter ? body_of(self->code, kernel) : NULL;
    if (!body)
        return true;
    const char *end = past_brackets(body, '{', '}');
    size_t reads = 0;
    for (const char *at = body; (at = find_word(self->code, at, parameter)) && at < end; at++) {
        if (!plainly_reads(at, strlen(parameter)))
            return true;
        reads++;
    }
    /* A macro may hide any use. */
    return reads == 0 || strstr(self->code, "#define") || strstr(self->code, "#include");
}

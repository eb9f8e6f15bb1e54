/* The lexer accepts any text, since it also reads prose, host code and sources with mistakes. */
#include "access/lexer.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"

enum {
    /* More open angle brackets than this are taken for comparisons. */
    MOST_OPEN_ANGLES = 64
};

size_t unicode_space_length(const char *at) {
    static const char *const spaces[] = {"\u00a0", "\u2002", "\u2003", "\u2007", "\u2009", "\u200a",
                                         "\u200b", "\u202f", "\u2060", "\u3000", "\ufeff"};
    for (size_t i = 0; (unsigned char)*at >= 0x80 && i < COUNT_OF(spaces); i++)
        if (starts_with(at, spaces[i]))
            return strlen(spaces[i]);
    return 0;
}

static bool is_name_part(char c) {
    return isdigit((unsigned char)c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           c == '_' || c == '$' || (unsigned char)c >= 0x80;
}

/* The length of a backslash with its line break, or 0. */
static size_t splice_length(const char *at) {
    if (at[0] != '\\')
        return 0;
    return at[1] == '\n' ? 2 : at[1] == '\r' && at[2] == '\n' ? 3 : 0;
}

const char *skip_comment(const char *at) {
    if (at[0] == '/' && at[1] == '*') {
        const char *end = strstr(at + 2, "*/");
        return end ? end + 2 : at + strlen(at);
    }
    if (at[0] == '/' && at[1] == '/')
        while (*at && *at != '\n')
            at += max_u64(1, splice_length(at));
    return at;
}

static const char *skip_space(const char *at, bool *passed_line_end) {
    for (;;) {
        const char *next = skip_comment(at) + splice_length(at) + unicode_space_length(at);
        if (next == at && *at && strchr(" \t\r\n\f\v", *at)) {
            *passed_line_end |= *at == '\n';
            next++;
        }
        if (next == at)
            return at;
        at = next;
    }
}

static const char *skip_string(const char *at) {
    char quote = *at++;
    while (*at && *at != quote && *at != '\n')
        at += *at == '\\' && at[1] ? max_u64(2, splice_length(at)) : 1;
    return at + (*at == quote);
}

/* Skips a raw string of C++, R"tag(...)tag", from its first quote on. */
static const char *skip_raw_string(const char *quote) {
    size_t tag = strcspn(quote + 1, "( \n\"");
    if (quote[1 + tag] != '(')
        return skip_string(quote);
    for (const char *at = strchr(quote, ')'); at; at = strchr(at + 1, ')'))
        if (!strncmp(at + 1, quote + 1, tag) && at[1 + tag] == '"')
            return at + tag + 2;
    return quote + strlen(quote);
}

/* Unlike in C, a number ends before "..", so that `0...9` is a range. */
static const char *skip_number(const char *at) {
    bool hexadecimal = at[0] == '0' && (at[1] == 'x' || at[1] == 'X');
    for (at++;; at++) {
        bool sign = (*at == '+' || *at == '-') && strchr(hexadecimal ? "pP" : "eE", at[-1]);
        bool separator = *at == '\'' && is_name_part(at[1]);
        bool is_part = is_name_part(*at) && !unicode_space_length(at);
        if (!is_part && !sign && !separator && !(*at == '.' && at[1] != '.'))
            return at;
    }
}

static token read_token(const char *at) {
    static const char *const long_marks[] = {"...", "::", "##", "->"};
    token result = {.kind = TOKEN_MARK, .text = at};
    const char *end = at + 1;
    if (isdigit((unsigned char)*at) || (*at == '.' && isdigit((unsigned char)at[1]))) {
        result.kind = TOKEN_NUMBER;
        end = skip_number(at);
    } else if (at[0] == 'R' && at[1] == '"') {
        result.kind = TOKEN_STRING;
        end = skip_raw_string(at + 1);
    } else if (is_name_part(*at)) {
        result.kind = TOKEN_NAME;
        while (is_name_part(*end) && !unicode_space_length(end))
            end++;
    } else if (*at == '"' || *at == '\'') {
        result.kind = TOKEN_STRING;
        end = skip_string(at);
    }
    for (size_t i = 0; i < COUNT_OF(long_marks); i++)
        if (starts_with(at, long_marks[i]))
            end = at + strlen(long_marks[i]);
    result.length = (size_t)(end - at);
    return result;
}

spw_status tokenize(const char *string, token_list *tokens) {
    token *all = NULL, next = {.kind = TOKEN_END, .text = string};
    size_t count = 0, capacity = 0;
    unsigned directives = 0;
    while (APPEND(all, count, capacity, next)) {
        if (count > 1 && next.kind == TOKEN_END) {
            *tokens = (token_list){all + 1, count - 2};
            return SPW_OK;
        }
        bool starts_line = count == 1;
        const char *at = skip_space(token_end(&next), &starts_line);
        unsigned directive = !starts_line ? next.directive : *at == '#' ? ++directives : 0;
        next = *at ? read_token(at) : (token){.kind = TOKEN_END, .text = at};
        next.directive = *at ? directive : 0;
    }
    free(all);
    return fail_no_memory();
}

void token_list_free(token_list *tokens) {
    if (tokens->first)
        free(tokens->first - 1);
    *tokens = (token_list){0};
}

/* Every token of a source is looked up many times, so only words with its first letter are read. */
bool token_among(const token *self, const char *words) {
    for (const char *at = words; self->length && self->text[0] && (at = strchr(at, self->text[0]));
         at++) {
        if (at > words && at[-1] != ' ')
            continue;
        size_t length = strcspn(at, " ");
        bool is_prefix = length > 1 && at[length - 1] == '*';
        if ((is_prefix ? self->length >= length - 1 : self->length == length) &&
            memcmp(self->text, at, length - is_prefix) == 0)
            return true;
    }
    return false;
}

const token *token_partner(const token *bracket) {
    static const char brackets[] = "()[]{}";
    const char *found = strchr(brackets, bracket->text[0]);
    if (bracket->kind != TOKEN_MARK || !found)
        return bracket;
    ptrdiff_t step = (found - brackets) % 2 ? -1 : 1, depth = 0;
    const token *at = bracket;
    for (; at->kind != TOKEN_END; at += step) {
        if (at->kind != TOKEN_MARK || at->directive != bracket->directive)
            continue;
        depth += (at->text[0] == found[0]) - (at->text[0] == found[step]);
        if (depth == 0)
            break;
    }
    return at;
}

const token *token_behind_brackets(const token *opening) {
    const token *closing = token_partner(opening);
    return closing + (closing->kind != TOKEN_END);
}

const token *token_behind_angles(const token *opening) {
    int depth = 0;
    for (const token *at = opening;
         at->kind && depth <= MOST_OPEN_ANGLES && !token_among(at, "; { }");) {
        depth += token_is(at, "<") - token_is(at, ">");
        at = token_among(at, "( [") ? token_behind_brackets(at) : at + 1;
        if (depth == 0)
            return at;
    }
    return opening + 1;
}

const token *token_next_comma(const token *at, const token *end) {
    while (at < end && !token_is(at, ","))
        at = token_among(at, "( [ {") ? token_behind_brackets(at)
             : token_is(at, "<")      ? token_behind_angles(at)
                                      : at + 1;
    return at < end ? at : end;
}

bool token_starts_directive(const token *at, const char *names) {
    return at->directive && at[-1].directive != at->directive && at[1].directive == at->directive &&
           token_among(at + 1, names);
}

bool token_starts_pragma(const token *at, const char *names) {
    return token_starts_directive(at, "pragma") && token_among(at + 2, names);
}

const token *token_behind_directive(const token *at) {
    const token *end = at;
    while (end->kind && end->directive == at->directive)
        end++;
    return end;
}

const char *token_directive_end(const token *at) {
    return token_end(token_behind_directive(at) - 1);
}

int tokens_compare(const token *a, const token *b) {
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return memcmp(a->text, b->text, a->length);
}

void tokens_spell(const token *first, const token *end, text *out) {
    for (const token *at = first; at < end; at++) {
        bool joined = at == first || token_end(at - 1) == at->text;
        text_printf(out, "%s%.*s", joined ? "" : " ", TOKEN_TEXT(at));
    }
}

unsigned line_of(const char *string, const char *at) {
    unsigned line = 1;
    for (; string < at; string++)
        line += *string == '\n';
    return line;
}

code_place code_place_in(const char *file, const char *string, const char *at) {
    const char *line = at;
    while (line > string && line[-1] != '\n')
        line--;
    int before = (int)min_u64((uint64_t)(at - line), MOST_SHOWN_EACH_SIDE);
    int after = (int)min_u64(strcspn(at, "\r\n"), MOST_SHOWN_EACH_SIDE);
    char indent[MOST_SHOWN_EACH_SIDE];
    int columns = 0;
    /* The later bytes of a UTF-8 character take no column. */
    for (const char *each = at - before; each < at; each++)
        if (((unsigned char)*each & 0xc0) != 0x80)
            indent[columns++] = *each == '\t' ? '\t' : ' ';
    code_place place = {file, line_of(string, at), .column = (size_t)(at - line + 1)};
    (void)snprintf(place.excerpt, sizeof place.excerpt, "%.*s\n%.*s^", before + after, at - before,
                   columns, indent);
    return place;
}

void code_place_blame(const code_place *self) {
    set_message("%s:%u:%zu: %s\n%s", self->file, self->line, self->column, current_message(),
                self->excerpt);
}

void point_at(const char *file, const char *string, const char *at) {
    code_place place = code_place_in(file, string, at);
    code_place_blame(&place);
}

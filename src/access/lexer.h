/* Splitting C-like text into tokens, and pointing at places in it. */
#ifndef SPW_ACCESS_LEXER_H
#define SPW_ACCESS_LEXER_H

#include <string.h>

#include "base/text.h"

enum {
    MOST_OPEN_BRACKETS = 1024
};

typedef enum token_kind {
    TOKEN_END,
    TOKEN_NAME,
    TOKEN_NUMBER,
    TOKEN_STRING, /* or a character constant */
    TOKEN_MARK    /* one character, or "...", "::", "##" or "->" */
} token_kind;

/* A macro's name with its arguments, and what the device's compiler makes of them. */
typedef struct macro_use {
    const char *start, *end;
    text expansion;
} macro_use;

typedef struct token {
    token_kind kind;
    unsigned directive; /* 0 outside directives, and the same for all tokens of one directive */
    const char *text;
    size_t length;
    const macro_use *use; /* the macro use whose expansion holds the text, or NULL */
} token;

/* A TOKEN_END lies before the first token and behind the last, so a token's neighbours can always
 * be read. */
typedef struct token_list {
    token *first;
    size_t count;
} token_list;

/* The tokens point into `string`. */
MUST_CHECK spw_status tokenize(const char *string, token_list *tokens);
void token_list_free(token_list *tokens);

/* The bytes of the no-break, wide or invisible space that starts at `at` in UTF-8, or 0. */
size_t unicode_space_length(const char *at);

/* The end of the comment that starts at `at`, or `at` if none does. */
const char *skip_comment(const char *at);

/* A token that stands for a whole string, for comparing. */
static inline token token_of(const char *string) {
    return (token){TOKEN_NAME, .text = string, .length = strlen(string)};
}

static inline const char *token_end(const token *self) {
    return self->text + self->length;
}

static inline bool token_is(const token *self, const char *string) {
    return self->length == strlen(string) && memcmp(self->text, string, self->length) == 0;
}

static inline bool tokens_match(const token *a, const token *b) {
    return a->length == b->length && memcmp(a->text, b->text, a->length) == 0;
}

/* Whether the token is one of the `words`, which are separated by spaces. A word that ends in '*'
 * matches as a prefix, unless it is just "*". */
bool token_among(const token *self, const char *words);

/* The partner of an opening or closing bracket, whether round, square or curly. Without a partner,
 * it is the TOKEN_END on that side. */
const token *token_partner(const token *bracket);

/* The token behind a bracket's partner, or the TOKEN_END. */
const token *token_behind_brackets(const token *opening);
/* The token behind a template's closing angle bracket. If there is none, the token behind
 * `opening`. */
const token *token_behind_angles(const token *opening);
/* The first comma outside all brackets, or `end`. */
const token *token_next_comma(const token *at, const token *end);

/* Whether `at` is the '#' of one of these directives. */
bool token_starts_directive(const token *at, const char *names);
bool token_starts_pragma(const token *at, const char *names);
const token *token_behind_directive(const token *at);
/* Where the text of the directive that holds `at` ends. */
const char *token_directive_end(const token *at);

/* Where the token stands in the source, or where the macro use stands that made it. */
static inline const char *token_origin(const token *self) {
    return self->use ? self->use->start : self->text;
}

/* Orders by spelling, for sorting and searching. */
int tokens_compare(const token *a, const token *b);
/* Appends tokens, with spaces between those that had any. */
void tokens_spell(const token *first, const token *end, text *out);

/* For printf's "%.*s". */
#define TOKEN_TEXT(token) (int)(token)->length, (token)->text

/* The number of the line that holds `at`, counted from 1. */
unsigned line_of(const char *string, const char *at);

enum {
    MOST_SHOWN_EACH_SIDE = 160
};

/* A place in a kernel's code or in a declaration, as messages show it. */
typedef struct code_place {
    const char *file; /* NULL if there is no such place; it must outlive the place */
    unsigned line;
    size_t column;
    char excerpt[3 * MOST_SHOWN_EACH_SIDE + 3]; /* the line, and below it a line with a caret */
} code_place;

/* The place of `at` in `string`, which is the content of `file`. */
code_place code_place_in(const char *file, const char *string, const char *at);
/* Puts "file:line:column: " before the current message, and the excerpt behind it. */
void code_place_blame(const code_place *self);
/* The two functions above in one. */
void point_at(const char *file, const char *string, const char *at);

#endif

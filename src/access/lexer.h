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
    unsigned directive; /* 0 outside preprocessor lines; else the same for all of one line */
    const char *text;
    size_t length;
    const macro_use *use; /* the one whose expansion holds the text, or NULL */
} token;

/* There is a TOKEN_END before the first and behind the last, so neighbours can be read freely. */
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

static inline bool token_is(const token *self, const char *string) {
    return self->length == strlen(string) && memcmp(self->text, string, self->length) == 0;
}

static inline bool tokens_match(const token *a, const token *b) {
    return a->length == b->length && memcmp(a->text, b->text, a->length) == 0;
}

/* `words` are separated by spaces, and one that ends in '*' is a prefix, unless it is just "*". */
bool token_among(const token *self, const char *words);

/* The partner of a round, square or curly bracket, either way, or the TOKEN_END on that side. */
const token *token_partner(const token *bracket);

/* The token behind a bracket's partner, or the TOKEN_END. */
const token *token_behind_brackets(const token *opening);
/* Likewise for the angle brackets of a template. Without a partner, the token behind `opening`. */
const token *token_behind_angles(const token *opening);
/* The first comma outside all brackets, or `end`. */
const token *token_next_comma(const token *at, const token *end);

/* Whether `at` is the '#' of one of these directives. */
bool token_starts_directive(const token *at, const char *names);
const token *token_behind_directive(const token *at);

/* Where the token, or the macro use that made it, stands in the source. */
static inline const char *token_origin(const token *self) {
    return self->use ? self->use->start : self->text;
}

/* Orders by spelling, for sorting and searching. */
int tokens_compare(const token *a, const token *b);
/* Appends tokens, with spaces between those that had any. */
void tokens_spell(const token *first, const token *end, text *out);

/* For printf's "%.*s". */
#define TOKEN_TEXT(token) (int)(token)->length, (token)->text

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

/* Splitting C-like text into tokens, and pointing at places in it. */
#ifndef SPW_KERNEL_LEXER_H
#define SPW_KERNEL_LEXER_H

#include <string.h>

#include "base/text.h"

typedef enum token_kind {
    TOKEN_END,
    TOKEN_NAME,
    TOKEN_NUMBER,
    TOKEN_STRING, /* or a character constant */
    TOKEN_MARK    /* one character, or "...", "::", "##" or "->" */
} token_kind;

typedef struct token {
    token_kind kind;
    unsigned directive; /* 0 outside preprocessor lines; else the same for all of one line */
    const char *text;
    size_t length;
} token;

/* There is a TOKEN_END before the first and behind the last, so neighbours can be read freely. */
typedef struct token_list {
    token *first;
    size_t count;
} token_list;

/* The tokens point into `string`. */
MUST_CHECK spw_status tokenize(const char *string, token_list *tokens);
void token_list_free(token_list *tokens);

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

/* For printf's "%.*s". */
#define TOKEN_TEXT(token) (int)(token)->length, (token)->text

unsigned line_of(const char *string, const char *at);

/* Puts "name:line:column: " before the current message, and the line with a caret behind it. */
void point_at(const char *name, const char *string, const char *at);

#endif

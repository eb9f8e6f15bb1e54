/* The tokens of PTX. The lexer also keeps the first failure of the whole reader, after which it
 * gives only the end of the text, so that every loop over tokens stops. */
#ifndef SPW_PTX_LEXER_H
#define SPW_PTX_LEXER_H

#include "base/sizes.h"
#include "base/text.h"

typedef enum ptx_token_kind {
    PTX_TOKEN_END,
    PTX_TOKEN_WORD, /* a name or an opcode with its suffixes, as `%tid.x` or `ld.shared::cta` */
    PTX_TOKEN_DIRECTIVE, /* `.reg.b32` is two of these */
    PTX_TOKEN_NUMBER,
    PTX_TOKEN_STRING, /* with its quotes */
    PTX_TOKEN_MARK    /* any other single character */
} ptx_token_kind;

typedef struct ptx_token {
    ptx_token_kind kind;
    substring text;
} ptx_token;

typedef struct ptx_lexer {
    const char *start, *end;
    ptx_token token; /* the next one to be taken */
    spw_status status;
} ptx_lexer;

void ptx_lexer_init(ptx_lexer *self, const char *text, size_t length);
ptx_token ptx_take(ptx_lexer *self);

/* These three return false, and do nothing more if there is a failure already. `place` points into
 * the text. */
bool ptx_refuse(ptx_lexer *self, const char *place, const char *format, ...) PRINTF_LIKE(3);
bool ptx_expected(ptx_lexer *self, const char *what);
bool ptx_no_memory(ptx_lexer *self);

/* The arguments with which "%.*s" prints a piece of the text, or the start of a long piece. */
#define PTX_QUOTED(piece) (int)min_u64((piece).length, 80), (piece).start

static inline bool ptx_is_mark(const ptx_token *token, char mark) {
    return token->kind == PTX_TOKEN_MARK && *token->text.start == mark;
}

static inline bool ptx_is_name(const ptx_token *token) {
    return token->kind == PTX_TOKEN_WORD && !substring_is(token->text, "WARP_SZ");
}

/* 1 for an opening bracket of any shape, -1 for a closing one, and otherwise 0. */
int ptx_nesting(const ptx_token *token);
/* Whether a word and a colon come next. */
bool ptx_at_label(const ptx_lexer *self);

/* These take the next token only if it is the given one. */
bool ptx_accept(ptx_lexer *self, const char *spelling);
bool ptx_accept_mark(ptx_lexer *self, char mark);

/* These fail unless the next token is of the right kind. */
bool ptx_expect_mark(ptx_lexer *self, char mark);
bool ptx_expect_name(ptx_lexer *self, substring *name);
bool ptx_expect_integer(ptx_lexer *self, uint64_t most, uint64_t *value);

/* Skips the bracket `opening`, which must come next, and all up to its partner. */
bool ptx_skip_brackets(ptx_lexer *self, char opening);
/* Skips past the next semicolon. The only brackets on the way may be pairs of parentheses. */
bool ptx_skip_statement(ptx_lexer *self);

/* False unless the token is an integer that fits 64 bits. WARP_SZ is one. */
bool ptx_integer(const ptx_token *token, uint64_t *value);
/* The size of a float that is spelled by its bits, as 0f3F800000 is. Other tokens give 0. */
size_t ptx_float_bits(const ptx_token *token, uint64_t *bits);
/* False unless the token is a decimal float, such as 1.5 or 1e3. */
bool ptx_decimal_float(const ptx_token *token, double *value);
/* Appends what a string token stands for. */
void ptx_unquote(const ptx_token *token, text *out);

#endif

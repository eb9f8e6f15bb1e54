#include "ptx/lexer.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    WARP_SIZE = 32
};

/* ---- Failures */

static bool stop(ptx_lexer *self, spw_status status) {
    self->status = status;
    self->token = (ptx_token){PTX_TOKEN_END, {self->end, 0}};
    return false;
}

bool ptx_refuse(ptx_lexer *self, const char *place, const char *format, ...) {
    if (self->status)
        return false;
    char reason[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    size_t line = 1;
    for (const char *at = self->start; at < place; at++)
        line += *at == '\n';
    return stop(self, fail(SPW_ERROR_SOURCE, "line %zu of the PTX: %s", line, reason));
}

bool ptx_expected(ptx_lexer *self, const char *what) {
    substring found = self->token.text;
    return self->token.kind == PTX_TOKEN_END
               ? ptx_refuse(self, found.start, "expected %s, but the text ends", what)
               : ptx_refuse(self, found.start, "expected %s, not `%.*s`", what, PTX_QUOTED(found));
}

bool ptx_no_memory(ptx_lexer *self) {
    return self->status ? false : stop(self, fail_no_memory());
}

/* ---- Finding tokens. The classes of <ctype.h> would depend on the program's locale. */

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$';
}

static bool is_in_name(char c) {
    return is_letter(c) || is_digit(c);
}

static bool is_one_of(char c, const char *set) {
    return c && strchr(set, c);
}

/* The text need not end with a NUL, but reads as if it did. */
static char peek(const ptx_lexer *self, const char *at, size_t ahead) {
    return *(ahead < (size_t)(self->end - at) ? at + ahead : "");
}

/* Stops at a comment that never ends. */
static const char *skip_space(const ptx_lexer *self, const char *at) {
    while (at < self->end) {
        size_t left = (size_t)(self->end - at);
        if (*at == ' ' || (*at >= '\t' && *at <= '\r')) {
            at++;
        } else if (*at == '/' && peek(self, at, 1) == '/') {
            const char *newline = memchr(at, '\n', left);
            at = newline ? newline : self->end;
        } else if (*at == '/' && peek(self, at, 1) == '*') {
            const char *close = memmem(at + 2, left - 2, "*/", 2);
            if (!close)
                break;
            at = close + 2;
        } else {
            break;
        }
    }
    return at;
}

static size_t name_length(const ptx_lexer *self, const char *at, bool takes_dots) {
    for (size_t length = 1;; length++) {
        char c = peek(self, at, length);
        if (c == ':' && peek(self, at, length + 1) == ':')
            length++;
        else if (!is_in_name(c) && !(takes_dots && c == '.'))
            return length;
    }
}

static size_t number_length(const ptx_lexer *self, const char *at) {
    bool is_decimal = !is_one_of(peek(self, at, 1), "xXfFdD");
    for (size_t length = 1;; length++) {
        char c = peek(self, at, length);
        bool signs_exponent = is_decimal && is_one_of(c, "+-") && is_one_of(at[length - 1], "eE");
        if (!is_in_name(c) && c != '.' && !signs_exponent)
            return length;
    }
}

/* 0 if the string does not end on its line. */
static size_t string_length(const ptx_lexer *self, const char *at) {
    for (size_t length = 1;; length++) {
        char c = peek(self, at, length);
        if (c == '"')
            return length + 1;
        if (!c || c == '\n')
            return 0;
        length += c == '\\';
    }
}

static const char *behind_token(const ptx_lexer *self) {
    return skip_space(self, self->token.text.start + self->token.text.length);
}

ptx_token ptx_take(ptx_lexer *self) {
    ptx_token taken = self->token;
    const char *at = behind_token(self);
    char first = peek(self, at, 0), second = peek(self, at, 1);
    if (!first)
        self->token = (ptx_token){PTX_TOKEN_END, {at, 0}};
    else if (is_letter(first) || (first == '%' && is_in_name(second)))
        self->token = (ptx_token){PTX_TOKEN_WORD, {at, name_length(self, at, true)}};
    else if (first == '.' && is_letter(second))
        self->token = (ptx_token){PTX_TOKEN_DIRECTIVE, {at, name_length(self, at, false)}};
    else if (is_digit(first) || (first == '.' && is_digit(second)))
        self->token = (ptx_token){PTX_TOKEN_NUMBER, {at, number_length(self, at)}};
    else if (first == '"')
        self->token = (ptx_token){PTX_TOKEN_STRING, {at, string_length(self, at)}};
    else
        self->token = (ptx_token){PTX_TOKEN_MARK, {at, 1}};
    if (first == '"' && !self->token.text.length)
        ptx_refuse(self, at, "a string does not end");
    if (first == '/' && second == '*')
        ptx_refuse(self, at, "a comment does not end");
    return taken;
}

void ptx_lexer_init(ptx_lexer *self, const char *text, size_t length) {
    *self = (ptx_lexer){.start = text, .end = text + length, .token.text = {text, 0}};
    ptx_take(self);
}

/* ---- Taking tokens */

int ptx_nesting(const ptx_token *token) {
    if (token->kind != PTX_TOKEN_MARK)
        return 0;
    char mark = *token->text.start;
    return is_one_of(mark, "([{") - is_one_of(mark, ")]}");
}

bool ptx_at_label(const ptx_lexer *self) {
    return self->token.kind == PTX_TOKEN_WORD && peek(self, behind_token(self), 0) == ':';
}

bool ptx_accept(ptx_lexer *self, const char *spelling) {
    bool matches = substring_is(self->token.text, spelling);
    if (matches)
        ptx_take(self);
    return matches;
}

bool ptx_accept_mark(ptx_lexer *self, char mark) {
    bool matches = ptx_is_mark(&self->token, mark);
    if (matches)
        ptx_take(self);
    return matches;
}

bool ptx_expect_mark(ptx_lexer *self, char mark) {
    return ptx_accept_mark(self, mark) || ptx_expected(self, (char[]){'`', mark, '`', '\0'});
}

bool ptx_expect_name(ptx_lexer *self, substring *name) {
    if (self->token.kind != PTX_TOKEN_WORD)
        return ptx_expected(self, "a name");
    *name = ptx_take(self).text;
    return true;
}

bool ptx_expect_integer(ptx_lexer *self, uint64_t most, uint64_t *value) {
    if (!ptx_integer(&self->token, value) || *value > most)
        return ptx_expected(self, self->token.kind == PTX_TOKEN_NUMBER ? "a smaller integer"
                                                                       : "an integer");
    ptx_take(self);
    return true;
}

bool ptx_skip_brackets(ptx_lexer *self, char opening) {
    if (!ptx_expect_mark(self, opening))
        return false;
    for (int depth = 1; depth; ptx_take(self)) {
        if (self->token.kind == PTX_TOKEN_END)
            return ptx_expected(self, "a closing bracket");
        depth += ptx_nesting(&self->token);
    }
    return true;
}

bool ptx_skip_statement(ptx_lexer *self) {
    while (self->token.kind != PTX_TOKEN_END && !ptx_is_mark(&self->token, ';')) {
        if (ptx_is_mark(&self->token, '('))
            ptx_skip_brackets(self, '(');
        else if (ptx_nesting(&self->token))
            break;
        else
            ptx_take(self);
    }
    return ptx_expect_mark(self, ';');
}

/* ---- Literals */

static unsigned digit_value(char c) {
    if (is_digit(c))
        return (unsigned)(c - '0');
    return is_one_of(c, "abcdefABCDEF") ? (unsigned)((c | ' ') - 'a' + 10) : UINT32_MAX;
}

static bool read_digits(const char *at, const char *end, unsigned base, uint64_t *value) {
    if (at >= end)
        return false;
    uint64_t sum = 0;
    for (; at < end; at++)
        if (digit_value(*at) >= base || __builtin_mul_overflow(sum, base, &sum) ||
            __builtin_add_overflow(sum, digit_value(*at), &sum))
            return false;
    *value = sum;
    return true;
}

static bool has_prefix(const ptx_token *token, const char *letters) {
    return token->kind == PTX_TOKEN_NUMBER && token->text.length > 2 &&
           token->text.start[0] == '0' && is_one_of(token->text.start[1], letters);
}

bool ptx_integer(const ptx_token *token, uint64_t *value) {
    if (substring_is(token->text, "WARP_SZ")) {
        *value = WARP_SIZE;
        return true;
    }
    if (token->kind != PTX_TOKEN_NUMBER)
        return false;
    const char *at = token->text.start, *end = at + token->text.length;
    end -= end[-1] == 'U';
    if (has_prefix(token, "xX"))
        return read_digits(at + 2, end, 16, value);
    if (has_prefix(token, "bB"))
        return read_digits(at + 2, end, 2, value);
    return read_digits(at, end, *at == '0' ? 8 : 10, value);
}

size_t ptx_float_bits(const ptx_token *token, uint64_t *bits) {
    size_t bytes = has_prefix(token, "fF") ? 4 : has_prefix(token, "dD") ? 8 : 0;
    const char *at = token->text.start;
    bool is_whole = token->text.length == 2 + 2 * bytes;
    return is_whole && read_digits(at + 2, at + token->text.length, 16, bits) ? bytes : 0;
}

bool ptx_decimal_float(const ptx_token *token, double *value) {
    char copy[128], *end;
    size_t length = token->text.length;
    if (token->kind != PTX_TOKEN_NUMBER || length >= sizeof copy || has_prefix(token, "xX"))
        return false;
    memcpy(copy, token->text.start, length);
    copy[length] = '\0';
    /* The program's own locale may have a decimal comma. */
    locale_t plain = strpbrk(copy, ".eE") ? newlocale(LC_ALL_MASK, "C", NULL) : NULL;
    if (!plain)
        return false;
    *value = strtod_l(copy, &end, plain);
    freelocale(plain);
    return !*end;
}

/* Clang writes each byte that is not printable ASCII as three octal digits, or as in C. */
void ptx_unquote(const ptx_token *token, text *out) {
    static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
    const char *end = token->text.start + token->text.length - 1;
    for (const char *at = token->text.start + 1; at < end; at++) {
        uint64_t code;
        char byte = *at;
        if (byte == '\\' && end - at > 3 && read_digits(at + 1, at + 4, 8, &code)) {
            byte = (char)code;
            at += 3;
        } else if (byte == '\\') {
            const char *letter = strchr(letters, *++at);
            byte = *(letter ? &controls[letter - letters] : at);
        }
        text_append(out, &byte, 1);
    }
}

#include "kernel/comment.h"

const char clause_keywords[] = "read write overwrite reduce extent wrap";

static const char marker[] = "spillway:";
static const char name_characters[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

typedef struct extraction {
    const char *start;
    char *copy;
    bool found;
    int open_brackets;
    char last; /* the declaration's latest character */
} extraction;

/* `read a[`, `reduce(`, or a misspelt `raed a[`; not prose that merely starts with "read". */
static bool looks_like_clause(const char *line, const char *end) {
    token word = {.text = line, .length = strspn(line, name_characters)};
    const char *next = line + word.length + strspn(line + word.length, " \t");
    if (token_among(&word, "extent wrap") || (token_is(&word, "reduce") && *next == '('))
        return true;
    next += strspn(next, name_characters);
    next += strspn(next, " \t");
    return word.length && next < end && *next == '[';
}

/* Prose may share the comment. A later line belongs to the declaration if that is unfinished, or if
 * it looks like more of it. */
static void take_line(extraction *self, const char *line, const char *end) {
    bool continued = self->open_brackets > 0 || self->last == ',' || self->last == ':';
    while (line < end && strchr(self->open_brackets > 0 ? " \t" : " \t/*!", *line))
        line++;
    if (end - line >= (ptrdiff_t)strlen(marker) && !strncmp(line, marker, strlen(marker))) {
        line += strlen(marker);
        self->found = true;
        self->last = ':';
    } else if (!self->found || !(continued || looks_like_clause(line, end))) {
        return;
    }
    for (; line < end && !(line[0] == '/' && line[1] == '/'); line++) {
        self->copy[line - self->start] = *line;
        self->open_brackets += (*line == '[' || *line == '(') - (*line == ']' || *line == ')');
        if (!strchr(" \t\r", *line))
            self->last = *line;
    }
}

static void take_comment(extraction *self, const char *comment, const char *end) {
    if (comment[1] == '*' && end - comment >= 4)
        for (end--; end > comment + 2 && end[-1] == '*';)
            end--;
    for (const char *line = comment + 2; line < end;) {
        const char *line_end = memchr(line, '\n', (size_t)(end - line));
        line_end = line_end ? line_end : end;
        take_line(self, line, line_end);
        line = line_end + 1;
    }
}

spw_status comment_extract(const signature *kernel, const char **start, text *copy) {
    /* A preprocessor line between the comment and the kernel does not part them. */
    const token *before = kernel->start - 1;
    while (before->directive)
        before--;
    *start = before->text + before->length;
    size_t length = (size_t)(kernel->name_token->text - *start);
    extraction self = {.start = *start, .copy = text_extend(copy, length)};
    if (!self.copy)
        return fail_no_memory();
    memset(self.copy, ' ', length);
    for (const token *gap = before; gap < kernel->name_token; gap++)
        for (const char *at = gap->text + gap->length; at < gap[1].text;) {
            const char *end = skip_comment(at);
            if (end > at)
                take_comment(&self, at, end);
            at = end > at ? end : at + 1;
        }
    while (copy->length && (unsigned char)copy->bytes[copy->length - 1] <= ' ')
        copy->length--;
    copy->bytes[copy->length] = '\0';
    return SPW_OK;
}

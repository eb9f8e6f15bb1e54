#include "kernel/comment.h"

#include <ctype.h>

const char clause_keywords[] = "read write overwrite reduce extent wrap";

static const char marker[] = "spillway:";
static const char name_characters[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

typedef struct extraction {
    const source_file *file;
    const char *end; /* of what the copy covers */
    char *copy;
    bool found;
    int open_brackets;
    char last; /* the declaration's latest character */
} extraction;

static bool names_an_index(const char *at, const char *end) {
    while (at < end) {
        token word = {.text = at, .length = strspn(at, name_characters)};
        if (token_among(&word, "i0 i1 i2 g0 g1 g2"))
            return true;
        at += word.length ? word.length : 1;
    }
    return false;
}

/* `read a[`, `reduce(`, or a misspelt `raed a[`; not prose that merely starts with "read". */
static bool looks_like_clause(const char *line, const char *end) {
    token word = {.text = line, .length = strspn(line, name_characters)};
    const char *next = line + word.length + strspn(line + word.length, " \t");
    if (token_among(&word, "extent wrap") || (token_is(&word, "reduce") && *next == '('))
        return true;
    /* A sentence such as "Computes y[i] from x[i]." */
    if (isupper((unsigned char)*line) && !names_an_index(line, end))
        return false;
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
        self->copy[line - self->file->content.bytes] = *line;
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

/* Where the code before the kernel ends. Directives do not part a comment from its kernel, and one
 * above a macro speaks for all the kernels that the macro makes. */
static const char *end_of_previous(const token *start) {
    const token *before = start - 1;
    while (start->use && before->use == start->use)
        before--;
    return before->use ? before->use->end : before->text + before->length;
}

/* Comments that an #if leaves out have been blanked. */
static void take_gap(extraction *self, const source *source, const char *at, const char *end) {
    while (at < end) {
        const char *behind = skip_comment(at);
        source_place place = behind > at ? source_locate(source, at) : (source_place){0};
        if (place.file == self->file && place.at + (behind - at) <= self->end)
            take_comment(self, place.at, place.at + (behind - at));
        at = behind > at ? behind : at + 1;
    }
}

spw_status comment_extract(const source *source, const signature *kernel, const source_file **file,
                           text *copy) {
    const char *from = end_of_previous(kernel->start), *to = token_origin(kernel->name_token);
    source_place name = source_locate(source, to);
    size_t length = (size_t)(name.at - name.file->content.bytes);
    extraction self = {.file = name.file, .end = name.at, .copy = text_extend(copy, length)};
    if (!self.copy)
        return fail_no_memory();
    *file = name.file;
    memset(self.copy, ' ', length);
    for (const token *gap = source->raw.first - 1; gap[1].kind && gap[1].text <= to; gap++)
        if (gap[1].text > from && (!gap->directive || gap[1].directive != gap->directive))
            take_gap(&self, source, gap->text + gap->length, gap[1].text);
    while (copy->length && (unsigned char)copy->bytes[copy->length - 1] <= ' ')
        copy->length--;
    copy->bytes[copy->length] = '\0';
    return SPW_OK;
}

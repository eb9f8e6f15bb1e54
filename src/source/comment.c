/* Finding the declaration in comments that people have typed, pasted and mixed with prose. */
#include "source/steps.h"

#include <ctype.h>
#include <strings.h>

#include "access/parser.h"

static const char marker[] = "spillway:";
static const char name_characters[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

/* Replaces what word processors and web pages make of plain characters, and keeps the length. Long
 * dashes stay, since they may mean a minus or a range. */
static void make_plain(char *at) {
    static const char *const plain[][2] = {{"\u2026", "..."}, {"\u22ef", "..."}, {"\u2212", "-  "},
                                           {"\u2010", "-  "}, {"\u2011", "-  "}, {"\u00d7", "* "},
                                           {"\u2217", "*  "}, {"\uff1a", ":  "}, {"\uff0c", ",  "},
                                           {"\uff1b", ";  "}, {"\uff08", "(  "}, {"\uff09", ")  "},
                                           {"\uff3b", "[  "}, {"\uff3d", "]  "}};
    for (; *at; at++) {
        if ((unsigned char)*at < 0x80)
            continue;
        memset(at, ' ', unicode_space_length(at));
        for (size_t i = 0; i < COUNT_OF(plain); i++)
            if (starts_with(at, plain[i][0]))
                memcpy(at, plain[i][1], strlen(plain[i][1]));
    }
}

static const char *skip_among(const char *at, const char *characters) {
    return at + strspn(at, characters);
}

static bool starts_with_word(const char *at, const char *word) {
    return strspn(at, name_characters) == strlen(word) && !strncasecmp(at, word, strlen(word));
}

/* This test is stricter than looks_like_clause, because no exact `spillway:` has shown that a
 * declaration starts here. */
static bool starts_like_declaration(const char *at) {
    const char *second = skip_among(skip_among(at, name_characters), " \t");
    const char *third = skip_among(skip_among(second, name_characters), " \t\r");
    if (starts_with_word(at, "reduce"))
        return *second == '(';
    if (starts_with_word(at, "wrap"))
        return *second == ',' && strchr(second, '[');
    if (starts_with_word(at, "extent"))
        return third > second && (!*third || strchr(third, '[') || !strcmp(third, ","));
    return (starts_with_word(at, "read") || starts_with_word(at, "write") ||
            starts_with_word(at, "overwrite")) &&
           third > second && *third == '[';
}

/* The text behind the word Spillway and its punctuation, however they are spelt, or NULL. */
static const char *behind_informal_marker(const char *line) {
    const char *word = skip_among(line, " \t/*!<@\\");
    return starts_with_word(word, "spillway")
               ? skip_among(skip_among(word, name_characters), " \t\r:;,=->")
               : NULL;
}

/* ---- Walking through the lines of comments */

typedef struct comment_walk {
    const source *source;
    /* `line` is a plain copy of the line that starts at `place`, and ends with a NUL. */
    void (*visit)(void *user, source_place place, const char *line);
    void *user;
    text line;
} comment_walk;

static void walk_comment(comment_walk *self, source_place comment, ptrdiff_t length) {
    const text *content = &comment.file->content;
    if (length > content->bytes + content->length - comment.at)
        return;
    const char *end = comment.at + length;
    if (comment.at[1] == '*' && length >= 4)
        for (end--; end > comment.at + 2 && end[-1] == '*';)
            end--;
    for (const char *line = comment.at + 2; line < end;) {
        const char *line_end = memchr(line, '\n', (size_t)(end - line));
        line_end = line_end ? line_end : end;
        self->line.length = 0;
        text_append(&self->line, line, (size_t)(line_end - line));
        if (self->line.failed)
            return;
        make_plain(self->line.bytes);
        self->visit(self->user, (source_place){comment.file, line}, self->line.bytes);
        line = line_end + 1;
    }
}

/* Visits the comments between two places of the joined text, except those inside a directive.
 * Comments that an #if leaves out have been blanked. */
static spw_status walk_between(comment_walk self, const char *from, const char *to) {
    for (const token *gap = self.source->raw.first - 1; gap[1].text <= to; gap++) {
        bool counts = gap[1].text > from && (!gap->directive || gap[1].directive != gap->directive);
        for (const char *at = token_end(gap); counts && at < gap[1].text;) {
            const char *behind = skip_comment(at);
            if (behind > at)
                walk_comment(&self, source_locate(self.source, at), behind - at);
            at = behind > at ? behind : at + 1;
        }
        if (!gap[1].kind)
            break;
    }
    spw_status status = text_status(&self.line);
    text_free(&self.line);
    return status;
}

static const char *end_of(const token *last) {
    return last->use ? last->use->end : token_end(last);
}

/* Where the code before the kernel ends. A directive does not separate a comment from its kernel,
 * and a comment above a macro use applies to all the kernels that the macro makes. */
static const char *end_of_previous(const token *start) {
    const token *before = start - 1;
    while (start->use && before->use == start->use)
        before--;
    return end_of(before);
}

/* ---- The declaration above the kernel */

typedef struct extraction {
    comment *result;
    bool found;
    bool follows_marker; /* the line before had an informal marker and nothing else */
    int open_brackets;
    char last; /* the declaration's latest character */
} extraction;

static bool names_an_index(const char *at) {
    while (*at) {
        token word = {.text = at, .length = strspn(at, name_characters)};
        if (token_among(&word, INDEX_NAMES))
            return true;
        at += word.length ? word.length : 1;
    }
    return false;
}

/* Accepts `read a[`, `reduce(` and a misspelt `raed a[`, but not prose that merely starts with
 * "read". */
static bool looks_like_clause(const char *line) {
    token word = {.text = line, .length = strspn(line, name_characters)};
    const char *next = skip_among(line + word.length, " \t");
    if (token_among(&word, "extent wrap") || (token_is(&word, "reduce") && *next == '('))
        return true;
    /* This rules out a sentence such as "Computes y[i] from x[i]." */
    if (isupper((unsigned char)*line) && !names_an_index(line))
        return false;
    return word.length && *skip_among(skip_among(next, name_characters), " \t") == '[';
}

/* Where a declaration starts in the line, or NULL. `at` is the first character of its text. */
static const char *find_start(extraction *self, source_place place, const char *line,
                              const char *at) {
    if (!self->result->is_informal) {
        bool is_exact = starts_with(at, marker) &&
                        !memcmp(line, place.at, (size_t)(at - line) + strlen(marker));
        return is_exact ? at + strlen(marker) : NULL;
    }
    const char *rest = behind_informal_marker(line);
    const char *start = rest ? rest : self->follows_marker ? at : NULL;
    self->follows_marker = rest && !*rest;
    return start && starts_like_declaration(start) ? start : NULL;
}

/* Prose may share the comment. A later line belongs to the declaration if the declaration is
 * unfinished, or if the line looks like another clause. */
static void take_line(void *user, source_place place, const char *line) {
    extraction *self = user;
    text *copy = &self->result->copy;
    size_t offset = (size_t)(place.at - place.file->content.bytes);
    if (place.file != self->result->file || offset + strlen(line) > copy->length)
        return;
    bool continued = self->open_brackets > 0 || self->last == ',' || self->last == ':';
    const char *at = skip_among(line, self->open_brackets > 0 ? " \t" : " \t/*!");
    const char *start = find_start(self, place, line, at);
    if (start) {
        at = start;
        self->found = true;
        self->last = ':';
    } else if (!self->found || !(continued || looks_like_clause(at))) {
        return;
    }
    for (; *at && !(at[0] == '/' && at[1] == '/'); at++) {
        copy->bytes[offset + (size_t)(at - line)] = *at;
        self->open_brackets += (*at == '[' || *at == '(') - (*at == ']' || *at == ')');
        if (!strchr(" \t\r", *at))
            self->last = *at;
    }
}

spw_status comment_extract(const source *source, const signature *kernel, comment *result) {
    const char *from = end_of_previous(kernel->entity->first),
               *to = token_origin(kernel->entity->name);
    source_place name = source_locate(source, to);
    *result = (comment){.file = name.file};
    text *copy = &result->copy;
    if (!text_extend(copy, (size_t)(name.at - name.file->content.bytes)))
        return fail_no_memory();
    memset(copy->bytes, ' ', copy->length);
    extraction self = {.result = result};
    const comment_walk lines = {.source = source, .visit = take_line, .user = &self};
    spw_status status = walk_between(lines, from, to);
    /* Variants of the marker count only if there is no exact marker. Next to an exact one, they are
     * more likely prose or an old version. */
    if (!status && !self.found) {
        result->is_informal = true;
        status = walk_between(lines, from, to);
    }
    while (copy->length && (unsigned char)copy->bytes[copy->length - 1] <= ' ')
        copy->length--;
    copy->bytes[copy->length] = '\0';
    return status;
}

spw_status comment_copy_access(const char *access, text *copy) {
    text_printf(copy, "%s", access);
    if (copy->failed || !copy->length)
        return text_status(copy);
    make_plain(copy->bytes);
    const char *rest = behind_informal_marker(skip_among(copy->bytes, " \t\r\n"));
    if (rest)
        memset(copy->bytes, ' ', (size_t)(rest - copy->bytes));
    /* The tokens would otherwise skip the further lines of a pasted comment. */
    for (char *at = copy->bytes; rest && (at = strchr(at, '\n')) != NULL;) {
        at++;
        size_t blanks = strspn(at, " \t");
        memset(at + blanks, ' ', strspn(at + blanks, "/"));
    }
    if (rest && ends_with(copy->bytes, "*/"))
        memset(copy->bytes + copy->length - 2, ' ', 2);
    return SPW_OK;
}

/* ---- Declarations that are not read */

typedef struct stray_search {
    const comment *taken;
    source_place *stray;
} stray_search;

static void look_at_line(void *user, source_place place, const char *line) {
    const stray_search *self = user;
    const char *word = line;
    while (*word && !isalpha((unsigned char)*word))
        word++;
    size_t length = strspn(word, name_characters);
    char first[16] = "";
    for (size_t i = 0; i < length && i + 1 < sizeof first; i++)
        first[i] = (char)tolower((unsigned char)word[i]);
    if (self->stray->file || !is_near_miss(first, "spillway"))
        return;
    const char *rest = word + length;
    while (*rest && !isalpha((unsigned char)*rest))
        rest++;
    const text *copy = &self->taken->copy;
    size_t offset = (size_t)(place.at - place.file->content.bytes + (rest - line));
    bool is_taken =
        place.file == self->taken->file && offset < copy->length && copy->bytes[offset] != ' ';
    if (!is_taken && (starts_like_declaration(rest) || (strchr(rest, '[') && names_an_index(rest))))
        *self->stray = (source_place){place.file, place.at + (word - line)};
}

spw_status comment_find_stray(const outline *outline, const signature *kernel, const comment *taken,
                              source_place *stray) {
    const source *source = outline->source;
    const char *from = end_of_previous(kernel->entity->first), *to = end_of(kernel->body_end);
    /* If the kernel has no declaration, the search widens to all comments that belong to no other
     * kernel. */
    if (!taken->copy.length) {
        const entity *before = kernel->entity, *after = kernel->entity + 1;
        const entity *end = outline->entities + outline->count;
        while (before > outline->entities && !entity_is_kernel(outline, before - 1))
            before--;
        while (after < end && !entity_is_kernel(outline, after))
            after++;
        from = end_of_previous(before->first);
        to = after < end ? to : source->text.bytes + source->text.length;
    }
    *stray = (source_place){0};
    stray_search self = {taken, stray};
    for (const token *at = source->raw.first; !stray->file && at->kind && at->text < to; at++)
        if (at->text >= from && at->text[0] == '#' && token_starts_directive(at, "pragma") &&
            starts_with_word(at[2].text, "spillway"))
            *stray = source_locate(source, at->text);
    return walk_between((comment_walk){.source = source, .visit = look_at_line, .user = &self},
                        from, to);
}

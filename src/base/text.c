#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/sizes.h"

char *text_extend(text *self, size_t length) {
    self->failed |= length > SIZE_MAX / 4 - self->length;
    if (self->failed)
        return NULL;
    size_t needed = self->length + length + 1;
    if (needed > self->capacity) {
        size_t capacity = max_u64(needed, 2 * self->capacity);
        char *moved = realloc(self->bytes, capacity);
        self->failed = !moved;
        if (!moved)
            return NULL;
        self->bytes = moved;
        self->capacity = capacity;
    }
    char *added = self->bytes + self->length;
    self->length += length;
    self->bytes[self->length] = '\0';
    return added;
}

void text_append(text *self, const void *bytes, size_t length) {
    char *added = text_extend(self, length);
    if (added && length)
        memcpy(added, bytes, length);
}

void text_printf(text *self, const char *format, ...) {
    va_list arguments;
    char *formatted;
    va_start(arguments, format);
    int length = vasprintf(&formatted, format, arguments);
    va_end(arguments);
    self->failed |= length < 0;
    if (length < 0)
        return;
    text_append(self, formatted, (size_t)length);
    free(formatted);
}

const char *text_string(const text *self) {
    return self->bytes ? self->bytes : "";
}

spw_status text_status(const text *self) {
    return self->failed ? fail_no_memory() : SPW_OK;
}

void text_free(text *self) {
    free(self->bytes);
    *self = (text){0};
}

void copy_string(char *to, size_t capacity, const char *from) {
    size_t length = strnlen(from, capacity - 1);
    memcpy(to, from, length);
    to[length] = '\0';
}

bool same_string(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

const char *after_prefix(const char *string, const char *prefix) {
    size_t length = strlen(prefix);
    return strncmp(string, prefix, length) == 0 ? string + length : NULL;
}

bool starts_with(const char *string, const char *prefix) {
    return after_prefix(string, prefix) != NULL;
}

bool ends_with(const char *string, const char *suffix) {
    size_t length = strlen(string), suffix_length = strlen(suffix);
    return length >= suffix_length && strcasecmp(string + length - suffix_length, suffix) == 0;
}

bool same_substring(substring a, substring b) {
    return a.length == b.length && (!a.length || memcmp(a.start, b.start, a.length) == 0);
}

bool substring_is(substring self, const char *string) {
    return strlen(string) == self.length && memcmp(self.start, string, self.length) == 0;
}

bool next_word(const char *list, char separator, substring *word) {
    if (!list || (word->start && !word->start[word->length]))
        return false;
    const char *start = word->start ? word->start + word->length + 1 : list;
    *word = (substring){start, (size_t)(strchrnul(start, separator) - start)};
    return true;
}

bool has_word(const char *list, char separator, const char *word) {
    for (substring each = {0}; next_word(list, separator, &each);)
        if (substring_is(each, word))
            return true;
    return false;
}

bool is_among(substring word, const char *list) {
    for (substring each = {0}; next_word(list, ' ', &each);)
        if (same_substring(each, word))
            return true;
    return false;
}

static uint64_t mix(uint64_t value) {
    value *= UINT64_C(0x9E3779B97F4A7C15);
    return value ^ value >> 29;
}

/* The last mixing lets the high bytes of the last word reach the low bits, which tables use. */
substring line_at(const char *string, unsigned long number) {
    for (; string && number > 1; number--)
        string = strchr(string, '\n') ? strchr(string, '\n') + 1 : NULL;
    if (!string || !number)
        return (substring){"", 0};
    string += strspn(string, " \t");
    return (substring){string, strcspn(string, "\r\n")};
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count) {
    for (size_t at = 0; at < count; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)bytes + at, min_u64(sizeof word, count - at));
        hash = mix(hash + word + 1);
    }
    return mix(hash);
}

uint64_t text_hash(const text *self) {
    return hash_bytes(self->length, self->bytes, self->length);
}

size_t identifier_length(const char *word) {
    if (isdigit((unsigned char)word[0]))
        return 0;
    size_t length = 0;
    while (isalnum((unsigned char)word[length]) || word[length] == '_')
        length++;
    return length;
}

bool mentions_identifier(const char *code, const char *name) {
    for (size_t length = 0; *code; code += length ? length : 1) {
        length = identifier_length(code);
        if (length == strlen(name) && starts_with(code, name))
            return true;
    }
    return false;
}

/* A slip is one letter added, dropped or changed, or two letters swapped. Case is ignored. */
bool is_near_miss(const char *typed, const char *known) {
    bool too_short_to_tell = strlen(typed) < 2 && strlen(known) < 2;
    for (; *typed && tolower((unsigned char)*typed) == tolower((unsigned char)*known); typed++)
        known++;
    if (!*typed || !*known)
        return strlen(typed) + strlen(known) <= 1;
    if (too_short_to_tell)
        return false;
    bool swapped = typed[0] == known[1] && typed[1] == known[0];
    return !strcasecmp(typed + 1, known + 1) || !strcasecmp(typed + 1, known) ||
           !strcasecmp(typed, known + 1) || (swapped && !strcasecmp(typed + 2, known + 2));
}

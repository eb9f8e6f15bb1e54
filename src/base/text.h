/* Building and comparing text. */
#ifndef SPW_BASE_TEXT_H
#define SPW_BASE_TEXT_H

#include "base/status.h"

/* Bytes that grow, always followed by a NUL. Running out of memory is remembered, so that a run of
 * appends needs one check at its end. A zeroed struct is the empty text. */
typedef struct text {
    char *bytes;
    size_t length, capacity;
    bool failed;
} text;

/* Adds `length` bytes for the caller to fill, or returns NULL. */
char *text_extend(text *self, size_t length);
void text_append(text *self, const void *bytes, size_t length);
void text_printf(text *self, const char *format, ...) PRINTF_LIKE(2);
/* Never NULL. */
const char *text_string(const text *self);
MUST_CHECK spw_status text_status(const text *self);
void text_free(text *self);

/* Copies as much of the string as fits, and always ends it. */
void copy_string(char *to, size_t capacity, const char *from);

bool same_string(const char *a, const char *b);
/* What follows the prefix, or NULL if the string starts otherwise. */
const char *after_prefix(const char *string, const char *prefix);
bool starts_with(const char *string, const char *prefix);
/* Ignores case, as befits the extensions of file names. */
bool ends_with(const char *string, const char *suffix);

/* Some bytes of a longer string. */
typedef struct substring {
    const char *start;
    size_t length;
} substring;

bool same_substring(substring a, substring b);
bool substring_is(substring self, const char *string);
/* Steps through the words of a list, empty ones included, and returns false at its end. Start with
 * a zeroed `word`. A NULL list has no words. */
bool next_word(const char *list, char separator, substring *word);
bool has_word(const char *list, char separator, const char *word);
/* Whether a list with spaces between its words has this one. */
bool is_among(substring word, const char *list);

/* The line with this number, counted from 1, without its indent and its end. It is empty if there
 * is no such line. */
substring line_at(const char *string, unsigned long number);

/* Continues a hash, which may start at zero. Checkpoints store such hashes, so it cannot change. */
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count);
uint64_t text_hash(const text *self);

/* Windows editors start a file with this. */
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

#define DIGITS "0123456789"

/* The length of the C identifier that the word starts with, or 0. */
size_t identifier_length(const char *word);
bool mentions_identifier(const char *code, const char *name);

/* Whether `typed` is probably a slip for `known`. */
bool is_near_miss(const char *typed, const char *known);

#endif

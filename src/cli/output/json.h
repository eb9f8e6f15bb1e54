/* What every JSON document of the command has in common. */
#ifndef SPW_CLI_OUTPUT_JSON_H
#define SPW_CLI_OUTPUT_JSON_H

#include <jansson.h>
#include <stdint.h>

#include "cli/output/destinations.h"

/* Changes only when a key goes or changes its meaning. */
#define SCHEMA_VERSION 1
#define JSON_START "{\n  \"schema\": "

/* The name that an array of names has for a value from outside, or else `unknown`. */
#define NAME_IN(names, value, unknown)                                                             \
    ((size_t)(value) < COUNT_OF(names) ? (names)[value] : (unknown))

/* Figures saturate at Jansson's largest integer. */
json_int_t as_json_int(uint64_t figure);

/* The functions that make a value return NULL without memory. */
json_t *as_json_figure(uint64_t figure, bool is_known); /* JSON's null if unknown */
json_t *as_json_list(const uint64_t *figures, size_t count);

/* Also accepts text that is not UTF-8, as a driver's may be. NULL becomes JSON's null. */
json_t *as_json_string(const char *text);

/* These two take over both references and return the container. If an argument is NULL or memory
 * runs out, they free everything and return NULL, so a document needs one check at its end. */
json_t *with_item(json_t *list, json_t *item);
json_t *with_member(json_t *object, const char *key, json_t *value);

/* The object may be NULL. A missing member is 0 or "", as is a negative integer. */
uint64_t number_at(const json_t *object, const char *key);
double real_at(const json_t *object, const char *key);
const char *text_at(const json_t *object, const char *key);

/* Takes the document over, where NULL means that memory ran out. "-" is standard output. */
outcome save_json(json_t *document, const char *path);
/* As save_json, but into a file that is open, and the caller keeps the document. */
outcome commit_json(const json_t *document, atomic_file *file);

#endif

/* What every JSON document of the command has in common. */
#ifndef SPW_CLI_OUTPUT_JSON_H
#define SPW_CLI_OUTPUT_JSON_H

#include <jansson.h>
#include <stdint.h>

#include "cli/output/destinations.h"

/* Changes only when a key goes or changes its meaning. */
#define SCHEMA_VERSION 1
#define JSON_START "{\n  \"schema\": "

/* Figures saturate at Jansson's largest integer. */
json_int_t as_json_int(uint64_t figure);

/* NULL without memory. */
json_t *as_json_list(const uint64_t *figures, size_t count);

/* A JSON string, also from text that is not UTF-8, as a driver's may be. NULL without memory. */
json_t *as_json_string(const char *text);

/* Appends `item`, taking it over. If either is NULL or memory runs out, returns NULL. */
json_t *with_item(json_t *list, json_t *item);

/* Takes the document over, where NULL means that memory ran out. "-" is standard output. */
outcome save_json(json_t *document, const char *path);
/* As save_json, but into a document that is open. */
outcome commit_json(json_t *document, atomic_file *file);

#endif

/* Findings and notes, as the JSON objects that the report holds. */
#ifndef SPW_CLI_WATCH_CHECK_ITEMS_H
#define SPW_CLI_WATCH_CHECK_ITEMS_H

#include <jansson.h>

#include "cli/watch/journals.h"
#include "interpose/check/records.h"

/* NULL for a number that is no class. */
const char *mistake_name(uint32_t number);

/* NULL without memory. `fix` and `kernel` may be NULL. */
__attribute__((format(printf, 5, 6))) json_t *item_create(mistake kind, certainty weight,
                                                          const char *kernel, const char *fix,
                                                          const char *format, ...);
/* Does nothing for a NULL text. */
void item_set(json_t *item, const char *key, const char *text);
/* "" if absent. */
const char *item_text(const json_t *item, const char *key);
json_int_t item_number(const json_t *item, const char *key);

/* Appends what the layer found, and gives the items already there their places. False without
 * memory. */
bool items_collect(const journal *journals, bool program_failed, json_t *items);

#endif

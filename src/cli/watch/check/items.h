/* What `spillway check` notices, from the first observation to the printed report. An item is a
 * JSON object for one observation, which ends as a finding or a note, or is suppressed. */
#ifndef SPW_CLI_WATCH_CHECK_ITEMS_H
#define SPW_CLI_WATCH_CHECK_ITEMS_H

#include "cli/watch/program.h"
#include "interpose/check/records.h"

/* NULL for a number that is no class. */
const char *mistake_name(uint32_t number);

/* NULL without memory. `fix` and `kernel` may be NULL. */
json_t *item_create(mistake kind, certainty weight, const char *kernel, const char *fix,
                    const char *format, ...) PRINTF_LIKE(5);
/* Does nothing for a NULL text. */
void item_set(json_t *item, const char *key, const char *text);

/* Puts the interposer's items in front of those from the replays, whose call sites it looks up.
 * False without memory. */
bool items_collect(const journal *journals, bool program_failed, json_t *items);

/* Add a rule of the form CLASS[:PLACE], or a file of such rules, to the JSON array `rules`. */
outcome suppression_add(const char *rule, void *rules);
outcome suppressions_load(const char *path, void *rules);

/* Sorts the items into findings and notes, folds repeated items, and drops the suppressed ones.
 * NULL without memory. */
json_t *items_to_report(json_t *items, const json_t *rules, const watched_program *run);
void say_report(const json_t *report);

#endif

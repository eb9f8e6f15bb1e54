/* From all that was noticed to what is reported. */
#ifndef SPW_CLI_WATCH_CHECK_JUDGE_H
#define SPW_CLI_WATCH_CHECK_JUDGE_H

#include "cli/watch/check/items.h"
#include "cli/watch/program.h"

/* Adds CLASS[:PLACE] to a list of rules. */
outcome suppression_add(json_t *rules, const char *rule);
outcome suppressions_load(json_t *rules, const char *path);

/* The report: findings and notes, folded and less the suppressed. NULL without memory. */
json_t *judge(json_t *items, const json_t *rules, const program *run);

void say_report(const json_t *report);

#endif

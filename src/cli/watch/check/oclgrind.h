/* Turning Oclgrind's log of one replay into items for the report. */
#ifndef SPW_CLI_WATCH_CHECK_OCLGRIND_H
#define SPW_CLI_WATCH_CHECK_OCLGRIND_H

#include "cli/watch/check/items.h"
#include "interpose/check/replay/capture.h"

enum {
    MOST_SYMPTOMS = 64,
    HEADLINE_BYTES = 200
};

/* The first of Oclgrind's messages of one kind on one line. */
typedef struct symptom {
    mistake kind;
    char headline[HEADLINE_BYTES], detail[HEADLINE_BYTES];
    /* A race has two lines and two work-items. */
    unsigned lines[2];
    uint64_t items[2][3];
    size_t line_count, item_count;
    bool in_header; /* the line is in an included file */
} symptom;

typedef struct symptoms {
    size_t count;
    symptom list[MOST_SYMPTOMS];
    char failure[HEADLINE_BYTES]; /* why Oclgrind gave up, if it did */
} symptoms;

void log_read(const char *path, const capture *launch, replay_scope part, symptoms *found);

/* Appends a finding for each symptom that does not just follow from another. */
bool diagnose(const symptoms *found, const capture *launch, json_t *items);

/* Appends the item, taking it over, and marks it as being about this launch. */
bool add_about_launch(json_t *items, json_t *item, const capture *launch);

#endif

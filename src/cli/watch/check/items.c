#include "cli/watch/check/items.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/output/json.h"
#include "cli/watch/places.h"
#include "cli/words.h"

enum {
    LEAK_COUNT = 10 /* fewer objects of one site are "a few" */
};

const char *mistake_name(uint32_t number) {
#define MISTAKE_NAME(constant, name) name,
    static const char *const names[] = {MISTAKES(MISTAKE_NAME)};
    return number < COUNT_OF(names) ? names[number] : NULL;
}

void item_set(json_t *item, const char *key, const char *text) {
    if (text)
        (void)json_object_set_new(item, key, as_json_string(text));
}

const char *item_text(const json_t *item, const char *key) {
    const char *text = json_string_value(json_object_get(item, key));
    return text ? text : "";
}

json_int_t item_number(const json_t *item, const char *key) {
    return json_integer_value(json_object_get(item, key));
}

json_t *item_create(mistake kind, certainty weight, const char *kernel, const char *fix,
                    const char *format, ...) {
    char *message;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&message, format, values);
    va_end(values);
    if (length < 0)
        return NULL;
    json_t *item = json_pack("{ss so si si}", "class", mistake_name(kind), "message",
                             as_json_string(message), "times", 1, "certainty", (int)weight);
    free(message);
    item_set(item, "fix", fix);
    item_set(item, "kernel", kernel);
    return item;
}

static json_t *located(json_t *item, const journal *source, record_id site) {
    if (json_object_set_new(item, "place", place_of(source, site)) == 0)
        return item;
    json_decref(item);
    return NULL;
}

static json_t *from_finding(const journal *source, const finding_record *found) {
    const char *message = journal_string(source, found->message);
    json_t *item = item_create((mistake)found->mistake, (certainty)found->certainty,
                               journal_string(source, found->kernel),
                               journal_string(source, found->fix), "%s", message ? message : "");
    item_set(item, "call", journal_string(source, found->call));
    item_set(item, "argument", journal_string(source, found->argument));
    if (found->times > 1)
        (void)json_object_set_new(item, "times", json_integer(as_json_int(found->times)));
    if (found->other_site) {
        item_set(item, "related", journal_string(source, found->other_role));
        (void)json_object_set_new(item, "related_place", place_of(source, found->other_site));
    }
    return located(item, source, found->site);
}

/* A program that fails may well skip its cleaning up. */
static json_t *from_tally(const journal *source, const tally_record *tally, bool program_failed) {
    const char *call = journal_string(source, tally->call);
    const char *noun = journal_string(source, tally->noun);
    const char *release = journal_string(source, tally->release_call);
    bool grows = tally->alive >= tally->pooled + LEAK_COUNT && tally->rounds >= LEAK_COUNT;
    char fix[128];
    (void)snprintf(fix, sizeof fix, "Call %s on each one when it is no longer needed.",
                   release ? release : "the release function");
    json_t *item =
        item_create(LEAK,
                    !grows           ? NOTE
                    : program_failed ? SUSPECT
                                     : PROVEN,
                    NULL, fix, "%" PRIu64 " of %" PRIu64 " %s%s from %s never released%s",
                    tally->alive, tally->made, noun ? noun : "object", tally->made == 1 ? "" : "s",
                    call ? call : "one call", grows ? "; the count grows with the work" : "");
    item_set(item, "call", call);
    return located(item, source, tally->site);
}

static bool place_replayed(const journal *source, json_t *items) {
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        if (item_number(item, "pid") == source->process->pid &&
            json_object_set_new(item, "place",
                                place_of(source, (record_id)item_number(item, "site"))))
            return false;
    }
    return true;
}

static bool collect_process(const journal *source, bool program_failed, json_t *items) {
    const finding_record *found = NULL;
    while ((found = journal_next(source, found, RECORD_FINDING, sizeof *found)))
        if (found->certainty < DORMANT && mistake_name(found->mistake) &&
            json_array_append_new(items, from_finding(source, found)) != 0)
            return false;
    const tally_record *tally = NULL;
    while ((tally = journal_next(source, tally, RECORD_TALLY, sizeof *tally)))
        if (tally->alive && json_array_append_new(items, from_tally(source, tally, program_failed)))
            return false;
    return true;
}

/* The host's findings come first: a wrong call often explains a kernel's trouble. */
bool items_collect(const journal *journals, bool program_failed, json_t *items) {
    json_t *replayed = json_copy(items);
    bool collected = replayed && json_array_clear(items) == 0;
    for (const journal *at = journals; collected && at; at = at->next)
        collected = place_replayed(at, replayed) && collect_process(at, program_failed, items);
    collected = collected && json_array_extend(items, replayed) == 0;
    json_decref(replayed);
    return collected;
}

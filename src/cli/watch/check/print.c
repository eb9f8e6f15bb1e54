/* The report, for people. */
#include <stdio.h>

#include "cli/units.h"
#include "cli/watch/check/judge.h"
#include "cli/words.h"

enum {
    MOST_NOTES = 20
};

static const char *place_text(const json_t *item, const char *key) {
    return item_text(json_object_get(item, key), "text");
}

static void say_finding(const json_t *item) {
    say("%s: %s", item_text(item, "class"), item_text(item, "message"));
    if (item_number(item, "kernel_line"))
        (void)fprintf(stderr, "    kernel %s, line %" JSON_INTEGER_FORMAT ": %s\n",
                      item_text(item, "kernel"), item_number(item, "kernel_line"),
                      item_text(item, "kernel_source"));
    (void)fprintf(stderr, "    %s %s", json_object_get(item, "call") ? "in" : "launched in",
                  place_text(item, "place"));
    if (item_number(item, "times") > 1)
        (void)fprintf(stderr, ", %" JSON_INTEGER_FORMAT " times", item_number(item, "times"));
    if (*place_text(item, "related_place"))
        (void)fprintf(stderr, "\n    %s in %s", item_text(item, "related"),
                      place_text(item, "related_place"));
    (void)fprintf(stderr, "\n    fix: %s\n", item_text(item, "fix"));
}

static void say_note(const json_t *item) {
    const char *kernel = item_text(item, "kernel"), *place = place_text(item, "place");
    if (same_string(item_text(item, "class"), mistake_name(COVERAGE)))
        say("note: %s%s%s", kernel, *kernel ? ": " : "", item_text(item, "message"));
    else
        say("note: %s, in %s", item_text(item, "message"), place);
}

static size_t say_notes(const json_t *notes, bool on_coverage, size_t said) {
    for (size_t i = 0; i < json_array_size(notes); i++) {
        const json_t *note = json_array_get(notes, i);
        if (same_string(item_text(note, "class"), mistake_name(COVERAGE)) == on_coverage &&
            said++ < MOST_NOTES)
            say_note(note);
    }
    return said;
}

void say_report(const json_t *report) {
    const json_t *findings = json_object_get(report, "findings");
    const json_t *notes = json_object_get(report, "notes");
    for (size_t i = 0; i < json_array_size(findings); i++)
        say_finding(json_array_get(findings, i));
    if (say_notes(notes, false, say_notes(notes, true, 0)) > MOST_NOTES)
        say("note: --report lists %zu more notes", json_array_size(notes) - MOST_NOTES);
    if (item_number(report, "program_status"))
        say("note: the program ended with status %" JSON_INTEGER_FORMAT,
            item_number(report, "program_status"));
    say("%s, %" JSON_INTEGER_FORMAT " suppressed; %s replayed",
        count_phrase(json_array_size(findings), "finding", "findings").text,
        item_number(report, "suppressed"),
        count_phrase((uint64_t)item_number(report, "replayed"), "launch", "launches").text);
}

#include "cli/watch/check/items.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

enum {
    MOST_NOTES = 20,
    LEAK_COUNT = 10 /* fewer unreleased objects from one call site are only a note */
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

static json_t *from_finding(const journal *source, const finding_record *found) {
    const char *message = journal_string(source, found->message);
    json_t *item = item_create((mistake)found->mistake, (certainty)found->certainty,
                               journal_string(source, found->kernel),
                               journal_string(source, found->fix), "%s", message ? message : "");
    item_set(item, "call", journal_string(source, found->call));
    item_set(item, "argument", journal_string(source, found->argument));
    if (found->kernel_line) {
        const char *line = journal_string(source, found->kernel_source);
        (void)json_object_set_new(item, "kernel_line", json_integer(found->kernel_line));
        item_set(item, "kernel_source", line ? line : "");
    }
    if (found->times > 1)
        (void)json_object_set_new(item, "times", json_integer(as_json_int(found->times)));
    if (found->other_site) {
        item_set(item, "related", journal_string(source, found->other_role));
        (void)json_object_set_new(item, "related_place", call_site_of(source, found->other_site));
    }
    return with_member(item, "place", call_site_of(source, found->site));
}

/* A program that fails may well skip its cleaning up. */
static json_t *from_tally(const journal *source, const tally_record *tally, bool program_failed) {
    const char *call = journal_string(source, tally->call);
    const char *noun = journal_string(source, tally->noun);
    const char *release = journal_string(source, tally->release_call);
    bool grows = tally->alive >= tally->pooled + LEAK_COUNT && tally->rounds >= LEAK_COUNT;
    phrase fix = phrase_printf("Call %s on each one when it is no longer needed.",
                               release ? release : "the release function");
    json_t *item =
        item_create(LEAK,
                    !grows           ? NOTE
                    : program_failed ? SUSPECT
                                     : PROVEN,
                    NULL, fix.text, "%" PRIu64 " of %" PRIu64 " %s%s from %s never released%s",
                    tally->alive, tally->made, noun ? noun : "object", tally->made == 1 ? "" : "s",
                    call ? call : "one call", grows ? "; the count grows with the work" : "");
    item_set(item, "call", call);
    return with_member(item, "place", call_site_of(source, tally->site));
}

static bool collect_process(const journal *source, bool program_failed, json_t *replayed,
                            json_t *items) {
    bool failed = false;
    /* A replay's item has had only the ids of its process and call site so far. */
    for (size_t i = 0; i < json_array_size(replayed); i++) {
        json_t *item = json_array_get(replayed, i);
        if (number_at(item, "pid") == source->process->pid)
            failed |=
                json_object_set_new(item, "place",
                                    call_site_of(source, (record_id)number_at(item, "site"))) != 0;
    }
    const finding_record *found = NULL;
    while ((found = journal_next(source, found, RECORD_FINDING, sizeof *found)))
        if (found->certainty < DORMANT && mistake_name(found->mistake))
            failed |= json_array_append_new(items, from_finding(source, found)) != 0;
    const tally_record *tally = NULL;
    while ((tally = journal_next(source, tally, RECORD_TALLY, sizeof *tally)))
        if (tally->alive)
            failed |= json_array_append_new(items, from_tally(source, tally, program_failed)) != 0;
    return !failed;
}

/* The host's findings come first: a wrong call often explains a kernel's trouble. */
bool items_collect(const journal *journals, bool program_failed, json_t *items) {
    json_t *replayed = json_copy(items);
    bool collected = replayed && json_array_clear(items) == 0;
    for (const journal *at = journals; collected && at; at = at->next)
        collected = collect_process(at, program_failed, replayed, items);
    collected = collected && json_array_extend(items, replayed) == 0;
    json_decref(replayed);
    return collected;
}

/* ---- Suppressions ---------------------------------------------------------------------------- */

outcome suppression_add(const char *rule, void *rules) {
    size_t length = strcspn(rule, ":");
    const char *place = rule[length] ? rule + length + 1 : "*";
    bool known = length == 1 && *rule == '*';
    for (uint32_t i = 0; mistake_name(i); i++)
        known |= substring_is((substring){rule, length}, mistake_name(i));
    if (!known || !*place)
        return say_error(WRONG_COMMAND,
                         "'%s' is not CLASS or CLASS:PLACE; `spillway check --help` lists "
                         "the classes",
                         rule);
    json_t *added = json_pack("{ss% so}", "class", rule, length, "place", as_json_string(place));
    return json_array_append_new(rules, added) == 0 ? SUCCESS : say_no_memory();
}

outcome suppressions_load(const char *path, void *rules) {
    FILE *file = fopen(path, "r");
    if (!file)
        return say_error(FAILURE, "cannot read %s: %s", path, strerror(errno));
    char *line = NULL;
    size_t capacity = 0;
    outcome result = SUCCESS;
    while (!result && getline(&line, &capacity, file) >= 0) {
        char *rule = line + strspn(line, " \t");
        size_t length = strcspn(rule, "#\r\n");
        while (length > 0 && strchr(" \t", rule[length - 1]))
            length--;
        rule[length] = '\0';
        result = length ? suppression_add(rule, rules) : SUCCESS;
    }
    free(line);
    bool failed = ferror(file);
    return (fclose(file) != 0 || failed) && !result ? say_error(FAILURE, "cannot read %s", path)
                                                    : result;
}

static bool matches(const char *pattern, const char *name, uint64_t line) {
    char with_line[PATH_MAX];
    (void)snprintf(with_line, sizeof with_line, "%s:%" PRIu64, name, line);
    return *name && (fnmatch(pattern, name, 0) == 0 || fnmatch(pattern, with_line, 0) == 0);
}

static bool is_at(const json_t *item, const char *pattern) {
    const json_t *place = json_object_get(item, "place");
    const char *file = text_at(place, "file");
    uint64_t line = number_at(place, "line");
    return same_string(pattern, "*") || matches(pattern, file, line) ||
           matches(pattern, basename(file), line) ||
           matches(pattern, text_at(place, "function"), line) ||
           matches(pattern, basename(text_at(place, "module")), 0) ||
           matches(pattern, text_at(item, "kernel"), number_at(item, "kernel_line"));
}

static bool is_suppressed(const json_t *item, const json_t *rules) {
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);
        if (matches(text_at(rule, "class"), text_at(item, "class"), 0) &&
            is_at(item, text_at(rule, "place")))
            return true;
    }
    return false;
}

/* ---- From items to a report ------------------------------------------------------------------ */

static bool is_about_coverage(const json_t *item) {
    return same_string(text_at(item, "class"), mistake_name(COVERAGE));
}

static bool agree(const json_t *a, const json_t *b, const char *key) {
    const json_t *first = json_object_get(a, key), *second = json_object_get(b, key);
    return first == second || json_equal(first, second);
}

/* A class of mistake is reported once for each line: the kernel's line if the item has one, and
 * otherwise the line of the host's call. */
static bool are_same_finding(const json_t *a, const json_t *b) {
    if (!agree(a, b, "class") || !agree(a, b, "kernel") || !agree(a, b, "kernel_line"))
        return false;
    if (is_about_coverage(a))
        return agree(a, b, "message");
    return json_object_get(a, "kernel_line") ||
           (agree(json_object_get(a, "place"), json_object_get(b, "place"), "text") &&
            agree(a, b, "argument") && agree(a, b, "call"));
}

static bool fold_into(json_t *list, json_t *item) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *earlier = json_array_get(list, i);
        if (are_same_finding(earlier, item))
            return json_integer_set(
                       json_object_get(earlier, "times"),
                       as_json_int(number_at(earlier, "times") + number_at(item, "times"))) == 0;
    }
    return json_array_append(list, item) == 0;
}

/* A suspicion becomes a finding only if the program failed and no proven mistake explains that. */
json_t *items_to_report(json_t *items, const json_t *rules, const watched_program *run) {
    json_t *findings = json_array(), *notes = json_array();
    int signal = WIFSIGNALED(run->wait_status) ? WTERMSIG(run->wait_status) : 0;
    bool crashed = signal == SIGSEGV || signal == SIGBUS;
    bool unexplained = program_status(run) != 0, whole = true;
    for (size_t i = 0; i < json_array_size(items); i++)
        unexplained &= number_at(json_array_get(items, i), "certainty") != PROVEN;
    json_int_t suppressed = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        uint64_t weight = number_at(item, "certainty");
        bool counts = weight == PROVEN ||
                      (unexplained && (weight == SUSPECT || (weight == IF_CRASHED && crashed)));
        (void)json_object_del(item, "certainty");
        (void)json_object_del(item, "pid");
        (void)json_object_del(item, "site");
        if (is_suppressed(item, rules))
            suppressed += counts;
        else if (counts || weight != IF_CRASHED)
            whole &= fold_into(counts ? findings : notes, item);
    }
    json_t *report = json_pack("{si si so so sI}", "schema", SCHEMA_VERSION, "program_status",
                               program_status(run), "findings", findings, "notes", notes,
                               "suppressed", suppressed);
    if (whole)
        return report;
    json_decref(report);
    return NULL;
}

/* ---- Printing the report --------------------------------------------------------------------- */

static const char *place_text(const json_t *item, const char *key) {
    return text_at(json_object_get(item, key), "text");
}

static void say_finding(const json_t *item) {
    say("%s: %s", text_at(item, "class"), text_at(item, "message"));
    if (number_at(item, "kernel_line"))
        (void)fprintf(stderr, "    kernel %s, line %" PRIu64 ": %s\n", text_at(item, "kernel"),
                      number_at(item, "kernel_line"), text_at(item, "kernel_source"));
    (void)fprintf(stderr, "    %s %s",
                  json_object_get(item, "call") && !number_at(item, "kernel_line") ? "in"
                                                                                   : "launched in",
                  place_text(item, "place"));
    if (number_at(item, "times") > 1)
        (void)fprintf(stderr, ", %" PRIu64 " times", number_at(item, "times"));
    if (*place_text(item, "related_place"))
        (void)fprintf(stderr, "\n    %s in %s", text_at(item, "related"),
                      place_text(item, "related_place"));
    (void)fprintf(stderr, "\n    fix: %s\n", text_at(item, "fix"));
}

static size_t say_notes(const json_t *notes, bool on_coverage, size_t said) {
    for (size_t i = 0; i < json_array_size(notes); i++) {
        const json_t *note = json_array_get(notes, i);
        const char *kernel = text_at(note, "kernel"), *message = text_at(note, "message");
        if (is_about_coverage(note) != on_coverage || said++ >= MOST_NOTES)
            continue;
        if (on_coverage)
            say("note: %s%s%s", kernel, *kernel ? ": " : "", message);
        else
            say("note: %s, in %s", message, place_text(note, "place"));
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
    if (number_at(report, "program_status"))
        say("note: the program ended with status %" PRIu64, number_at(report, "program_status"));
    say("%s, %" PRIu64 " suppressed; %s replayed",
        count_phrase(json_array_size(findings), "finding", "findings").text,
        number_at(report, "suppressed"),
        count_phrase(number_at(report, "replayed"), "launch", "launches").text);
}

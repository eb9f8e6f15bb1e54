#include "cli/watch/check/judge.h"

#include <errno.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "cli/output/json.h"
#include "cli/words.h"

outcome suppression_add(json_t *rules, const char *rule) {
    size_t length = strcspn(rule, ":");
    const char *place = rule[length] ? rule + length + 1 : "*";
    bool known = length == 1 && *rule == '*';
    for (uint32_t i = 0; mistake_name(i); i++)
        known |= strlen(mistake_name(i)) == length && strncmp(rule, mistake_name(i), length) == 0;
    if (!known || !*place)
        return say_error(WRONG_COMMAND,
                         "'%s' is not CLASS or CLASS:PLACE; `spillway check --help` lists "
                         "the classes",
                         rule);
    json_t *added = json_pack("{ss% so}", "class", rule, length, "place", as_json_string(place));
    return json_array_append_new(rules, added) == 0 ? SUCCESS : say_no_memory();
}

outcome suppressions_load(json_t *rules, const char *path) {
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
        result = length ? suppression_add(rules, rule) : SUCCESS;
    }
    free(line);
    bool failed = ferror(file);
    return (fclose(file) != 0 || failed) && !result ? say_error(FAILURE, "cannot read %s", path)
                                                    : result;
}

static bool names(const char *pattern, const char *name, json_int_t line) {
    char with_line[PATH_MAX];
    (void)snprintf(with_line, sizeof with_line, "%s:%" JSON_INTEGER_FORMAT, name, line);
    return *name && (fnmatch(pattern, name, 0) == 0 || fnmatch(pattern, with_line, 0) == 0);
}

static bool is_at(const json_t *item, const char *pattern) {
    const json_t *place = json_object_get(item, "place");
    const char *file = item_text(place, "file");
    json_int_t line = item_number(place, "line");
    return same_string(pattern, "*") || names(pattern, file, line) ||
           names(pattern, basename(file), line) ||
           names(pattern, item_text(place, "function"), line) ||
           names(pattern, basename(item_text(place, "module")), 0) ||
           names(pattern, item_text(item, "kernel"), item_number(item, "kernel_line"));
}

static bool is_suppressed(const json_t *item, const json_t *rules) {
    for (size_t i = 0; i < json_array_size(rules); i++) {
        const json_t *rule = json_array_get(rules, i);
        if (names(item_text(rule, "class"), item_text(item, "class"), 0) &&
            is_at(item, item_text(rule, "place")))
            return true;
    }
    return false;
}

static bool agree(const json_t *a, const json_t *b, const char *key) {
    const json_t *first = json_object_get(a, key), *second = json_object_get(b, key);
    return first == second || json_equal(first, second);
}

/* One finding a class and line: of the kernel if it has one, else of the host. */
static bool are_one(const json_t *a, const json_t *b) {
    if (!agree(a, b, "class") || !agree(a, b, "kernel") || !agree(a, b, "kernel_line"))
        return false;
    if (same_string(item_text(a, "class"), mistake_name(COVERAGE)))
        return agree(a, b, "message");
    return json_object_get(a, "kernel_line") ||
           (agree(json_object_get(a, "place"), json_object_get(b, "place"), "text") &&
            agree(a, b, "argument") && agree(a, b, "call"));
}

static bool fold_into(json_t *list, json_t *item) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *earlier = json_array_get(list, i);
        if (are_one(earlier, item))
            return json_integer_set(json_object_get(earlier, "times"),
                                    item_number(earlier, "times") + item_number(item, "times")) ==
                   0;
    }
    return json_array_append(list, item) == 0;
}

static bool crashed(const program *run) {
    int signal = WIFSIGNALED(run->wait_status) ? WTERMSIG(run->wait_status) : 0;
    return signal == SIGSEGV || signal == SIGBUS;
}

static bool any_proven(const json_t *items) {
    for (size_t i = 0; i < json_array_size(items); i++)
        if (item_number(json_array_get(items, i), "certainty") == PROVEN)
            return true;
    return false;
}

json_t *judge(json_t *items, const json_t *rules, const program *run) {
    json_t *findings = json_array(), *notes = json_array();
    bool unexplained = program_status(run) != 0 && !any_proven(items), whole = true;
    json_int_t suppressed = 0;
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        json_int_t weight = item_number(item, "certainty");
        bool counts =
            weight == PROVEN ||
            (unexplained && (weight == SUSPECT || (weight == IF_CRASHED && crashed(run))));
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

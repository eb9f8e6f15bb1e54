/* `spillway doctor`. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands/commands.h"
#include "cli/output/json.h"
#include "cli/signals.h"
#include "cli/units.h"
#include "cli/words.h"

static const char help[] =
    "usage: spillway doctor [--expect-gpu] [--timeout SECONDS] [--json]\n\n"
    "Follows the way from the OpenCL loader and the CUDA driver to a running kernel on each\n"
    "device, and gives each problem a cause and a fix. Exits with 3 if there is a problem.\n\n"
    "  --expect-gpu       having no GPU is a problem even if no such hardware shows\n"
    "  --timeout SECONDS  after which a driver counts as hung (default: 60)\n";

typedef struct findings {
    bool as_json;
    json_t *problems, *facts;
    uint64_t problem_count;
} findings;

static void collect(findings *self, const spw_finding *finding) {
    json_t **list = finding->fix ? &self->problems : &self->facts;
    *list = with_item(*list, json_pack("{ss so ss*}", "topic", finding->topic, "message",
                                       as_json_string(finding->message), "fix", finding->fix));
}

static bool on_finding(void *user, const spw_finding *finding) {
    findings *self = user;
    /* Ctrl-C also ends the child, which then looks like a crashed driver. */
    if (signals_interrupted())
        return false;
    self->problem_count += finding->fix != NULL;
    if (self->as_json) {
        collect(self, finding);
        return true;
    }
    (void)printf("%-8s %-9s %s\n", finding->fix ? "PROBLEM" : "ok", finding->topic,
                 finding->message);
    if (finding->fix)
        (void)printf("%-8s %-9s %s\n", "", "fix:", finding->fix);
    (void)fflush(stdout);
    return true;
}

static outcome conclude(const findings *self) {
    if (self->as_json)
        return save_json(json_pack("{si sO sO}", "schema", SCHEMA_VERSION, "problems",
                                   self->problems, "facts", self->facts),
                         "-");
    (void)printf("\n%s.\n", self->problem_count
                                ? count_phrase(self->problem_count, "problem", "problems").text
                                : "No problems");
    return flush_standard_output();
}

static outcome examine(spw_doctor_options *options, bool as_json) {
    findings found = {as_json, json_array(), json_array(), 0};
    options->user = &found;
    options->found = on_finding;
    outcome result = check(spw_doctor(options), NULL);
    if (!result)
        result = conclude(&found);
    json_decref(found.problems);
    json_decref(found.facts);
    return result || !found.problem_count ? result : FINDING;
}

static outcome take_timeout(const char *value, double *seconds) {
    char *end;
    *seconds = strtod(value, &end);
    if (*end || !(*seconds > 0))
        return say_error(WRONG_COMMAND, "--timeout %s: expected seconds above zero", value);
    return SUCCESS;
}

outcome command_doctor(char **words) {
    spw_doctor_options options = {.size = sizeof options};
    bool as_json = false;
    outcome result = SUCCESS;
    for (const char *value; !result && *words; words++) {
        if (asks_for_help(*words)) {
            (void)fputs(help, stdout);
            return flush_standard_output();
        }
        if (same_string(*words, "--json"))
            as_json = true;
        else if (same_string(*words, "--expect-gpu"))
            options.expect_gpu = true;
        else if ((value = take_option_value(&words, "--timeout")))
            result = take_timeout(value, &options.timeout_seconds);
        else
            result = say_error(WRONG_COMMAND,
                               "'%s' is no option, or lacks its value; see `spillway "
                               "doctor --help`",
                               *words);
    }
    return result ? result : examine(&options, as_json);
}

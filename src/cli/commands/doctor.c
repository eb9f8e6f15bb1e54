/* `spillway doctor` prints the findings of the library's doctor. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands/commands.h"
#include "cli/job/signals.h"
#include "cli/options.h"
#include "cli/output/json.h"

static const char help[] =
    "usage: spillway doctor [--expect-gpu] [--timeout SECONDS] [--json]\n\n"
    "Follows the way from the OpenCL loader and the CUDA driver to a running kernel on each\n"
    "device, and gives each problem a cause and a fix. Also tells whether kernels can be "
    "analysed.\n"
    "Exits with 3 if there is a problem.\n\n"
    "  --expect-gpu       having no GPU is a problem even if no such hardware shows\n"
    "  --timeout SECONDS  after which a driver counts as hung (default: 60)\n";

typedef struct doctor_findings {
    bool as_json;
    json_t *problems, *facts;
    uint64_t problem_count;
} doctor_findings;

static bool on_finding(void *user, const spw_finding *finding) {
    doctor_findings *self = user;
    /* Ctrl-C also ends the child, which then looks like a crashed driver. */
    if (signals_interrupted())
        return false;
    self->problem_count += finding->fix != NULL;
    if (self->as_json) {
        json_t **list = finding->fix ? &self->problems : &self->facts;
        *list = with_item(*list, json_pack("{ss so so*}", "topic", finding->topic, "message",
                                           as_json_string(finding->message), "fix",
                                           finding->fix ? as_json_string(finding->fix) : NULL));
        return true;
    }
    (void)printf("%-8s %-9s %s\n", finding->fix ? "PROBLEM" : "ok", finding->topic,
                 finding->message);
    if (finding->fix)
        (void)printf("%-8s %-9s %s\n", "", "fix:", finding->fix);
    (void)fflush(stdout);
    return true;
}

static outcome conclude(const doctor_findings *self) {
    if (self->as_json)
        return save_json(json_pack("{si sO sO}", "schema", SCHEMA_VERSION, "problems",
                                   self->problems, "facts", self->facts),
                         "-");
    (void)printf("\n%s.\n", self->problem_count
                                ? count_phrase(self->problem_count, "problem", "problems").text
                                : "No problems");
    return flush_standard_output();
}

static outcome take_timeout(const char *value, void *field) {
    double *seconds = field;
    char *end;
    *seconds = strtod(value, &end);
    if (*end || !(*seconds > 0))
        return say_error(WRONG_COMMAND, "--timeout %s: expected seconds above zero", value);
    return SUCCESS;
}

outcome command_doctor(char **words) {
    doctor_findings found = {0};
    spw_doctor_options chosen = {.size = sizeof chosen, .user = &found, .found = on_finding};
    const command_option options[] = {{"--json", NULL, &found.as_json},
                                      {"--expect-gpu", NULL, &chosen.expect_gpu},
                                      {"--timeout", take_timeout, &chosen.timeout_seconds},
                                      {0}};
    bool wants_help = false;
    outcome result = options_parse("doctor", options, words, &wants_help);
    if (result || wants_help)
        return result ? result : print_help(help);
    found.problems = json_array();
    found.facts = json_array();
    result = check(spw_doctor(&chosen), NULL);
    if (!result)
        result = conclude(&found);
    json_decref(found.problems);
    json_decref(found.facts);
    return result || !found.problem_count ? result : FINDING;
}

/* `spillway check` runs the user's program under the interposer, and reports its mistakes. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/options.h"
#include "cli/watch/check/replays.h"

static const char help[] =
    "usage: spillway check [OPTION ...] -- PROGRAM [ARGUMENT ...]\n\n"
    "Runs an OpenCL program as it is and names its mistakes. Kernels are analysed, and replayed\n"
    "on Oclgrind. "
    "The exit status is 3 if there is a finding, and otherwise the program's.\n\n"
    "  --report FILE             write the findings and notes as JSON\n"
    "  --limits FILE[:ID]        also keep to a device saved by `spillway devices --json`\n"
    "  --replays N               launches of each kernel to replay; default: 8\n"
    "  --host-only               replay none\n"
    "  --suppress CLASS[:PLACE]  hide findings; PLACE is a pattern for a file, FILE:LINE, a\n"
    "                            function, a library, a kernel or KERNEL:LINE\n"
    "  --suppressions FILE       the same, one a line\n\n"
    "Classes:";

typedef struct check_run {
    const char *report;
    const char *replay_count; /* of each kernel's launches, in digits */
    char limits[PATH_MAX];    /* the file, or "" */
    bool host_only;
    json_t *rules;
    replays replays;
    watched_program program;
} check_run;

/* Without an id, this returns the first GPU, or else the first device. */
static const json_t *choose_recorded(const json_t *devices, const char *id) {
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        if (same_string(text_at(device, id ? "id" : "type"), id ? id : "gpu"))
            return device;
    }
    return id ? NULL : json_array_get(devices, 0);
}

static outcome take_limits(const char *value, void *field) {
    char *path = field;
    if (snprintf(path, PATH_MAX, "%s", value) >= PATH_MAX)
        return say_error(WRONG_COMMAND, "the path of --limits is too long");
    char *id = strstr(path, ":opencl:") ? strstr(path, ":opencl:") : strstr(path, ":cuda:");
    if (id)
        *id++ = '\0';
    json_error_t error;
    json_t *listing = json_load_file(path, 0, &error);
    if (!listing)
        return say_error(FAILURE, "cannot read the limits in %s: %s", path, error.text);
    const json_t *device = choose_recorded(json_object_get(listing, "devices"), id);
    phrase limits =
        phrase_printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %.127s",
                      number_at(device, "global_bytes"), number_at(device, "max_alloc_bytes"),
                      number_at(device, "local_bytes"), number_at(device, "constant_bytes"),
                      number_at(device, "max_group_size"), text_at(device, "name"));
    outcome result =
        number_at(device, "global_bytes") > 0
            ? program_set(SETTING_LIMITS, limits.text)
            : say_error(FAILURE, "%s has no such device; save one with `spillway devices --json`",
                        path);
    json_decref(listing);
    return result;
}

/* Of --replays and --host-only, the later option wins. */
static outcome take_replay_count(const char *value, void *run) {
    check_run *self = run;
    self->replay_count = value;
    self->host_only = false;
    return *value && !value[strspn(value, DIGITS)]
               ? SUCCESS
               : say_error(WRONG_COMMAND, "--replays needs a count, not '%s'", value);
}

static outcome print_help_and_classes(void) {
    (void)fputs(help, stdout);
    for (uint32_t i = 0; i < COVERAGE; i++)
        (void)printf("%s%s", i % 6 ? " " : "\n  ", mistake_name(i));
    return print_help("\n");
}

static outcome add_note(json_t *items, const char *message) {
    return json_array_append_new(items, item_create(COVERAGE, NOTE, NULL, NULL, "%s", message))
               ? say_no_memory()
               : SUCCESS;
}

static outcome prepare_replays(check_run *self) {
    replays *kernels = &self->replays;
    bool wanted = !self->host_only && self->replay_count[strspn(self->replay_count, "0")];
    if (!wanted || !replays_find_oclgrind(kernels)) {
        outcome result = program_set(SETTING_REPLAYS, NULL);
        return result ? result
                      : add_note(kernels->items,
                                 wanted ? "no kernel was replayed; for races between work-items, "
                                          "barriers and unset values, install Oclgrind"
                                        : "no kernel was replayed, as asked");
    }
    outcome result = find_own_file("spillway/spillway-replay", kernels->helper);
    return result ? result : program_set(SETTING_REPLAYS, self->replay_count);
}

static void advance_replays(void *user) {
    replays_advance(&((check_run *)user)->replays);
}

static void finish_replays(void *user) {
    replays_finish(&((check_run *)user)->replays);
}

static outcome conclude(void *user, const journal *journals) {
    const check_run *self = user;
    json_t *items = self->replays.items;
    if (!journals && add_note(items, "nothing was checked: the program made no OpenCL call that "
                                     "Spillway could see"))
        return FAILURE;
    if (self->replays.failed || !items_collect(journals, program_status(&self->program), items))
        return say_no_memory();
    json_t *report = with_member(items_to_report(items, self->rules, &self->program), "replayed",
                                 json_integer(as_json_int(self->replays.count)));
    if (!report)
        return say_no_memory();
    say_report(report);
    bool found = json_array_size(json_object_get(report, "findings")) > 0;
    outcome result = self->report ? save_json(json_incref(report), self->report) : SUCCESS;
    json_decref(report);
    return result ? result : found ? FINDING : self->replays.interrupted ? FAILURE : SUCCESS;
}

static outcome check_program(check_run *self) {
    char destination[PATH_MAX];
    outcome result = SUCCESS;
    if (self->report)
        result = program_find_document(self->program.words, self->report, FILE_JSON, JSON_START,
                                       destination);
    if (!result && self->report)
        result = check_not_replaced(self->limits, destination);
    if (!result)
        result = prepare_replays(self);
    if (!result)
        result = program_set(SETTING_CHECK, "1");
    /* PyOpenCL's cache would hand the driver binaries, which tell neither names nor source. */
    if (!result)
        result = program_set("PYOPENCL_NO_CACHE", "1");
    return result ? result : program_watch(&self->program);
}

outcome command_check(char **words) {
    check_run self = {.replay_count = "8",
                      .rules = json_array(),
                      .replays = {.folder = self.program.journals, .items = json_array()},
                      .program = {.meanwhile = advance_replays,
                                  .afterwards = finish_replays,
                                  .conclude = conclude,
                                  .user = &self}};
    const command_option options[] = {{"--report", take_text, &self.report},
                                      {"--limits", take_limits, self.limits},
                                      {"--replays", take_replay_count, &self},
                                      {"--host-only", NULL, &self.host_only},
                                      {"--suppress", suppression_add, self.rules},
                                      {"--suppressions", suppressions_load, self.rules},
                                      {0}};
    outcome result = program_set(SETTING_LIMITS, NULL);
    if (!result)
        result = options_parse_before_program("check", options, words, &self.program.words);
    if (!result)
        result = self.program.words ? check_program(&self) : print_help_and_classes();
    json_decref(self.rules);
    json_decref(self.replays.items);
    if (!result)
        program_share_failure(&self.program);
    return result;
}

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/output/destinations.h"
#include "cli/output/json.h"
#include "cli/watch/check/judge.h"
#include "cli/watch/check/replays.h"
#include "cli/watch/line.h"
#include "cli/watch/places.h"
#include "cli/words.h"

static const char help[] =
    "usage: spillway check [OPTION ...] -- PROGRAM [ARGUMENT ...]\n\n"
    "Runs an OpenCL program as it is and names its mistakes. Kernels are replayed on Oclgrind.\n"
    "The exit status is 3 if there is a finding, and otherwise the program's.\n\n"
    "  --report FILE             write the findings and notes as JSON\n"
    "  --limits FILE[:ID]        also keep to a device saved by `spillway devices --json`\n"
    "  --replays N               launches of each kernel to replay; default: 8\n"
    "  --host-only               replay none\n"
    "  --suppress CLASS[:PLACE]  hide findings; PLACE is a pattern for a file, FILE:LINE, a\n"
    "                            function, a library, a kernel or KERNEL:LINE\n"
    "  --suppressions FILE       the same, one a line\n\n"
    "Classes:";

typedef struct options {
    const char *report, *replays;
    char limits[PATH_MAX]; /* the file, or "" */
    json_t *rules;
    char **program; /* NULL asks for help */
} options;

/* Without an id the first GPU, or else the first device. */
static const json_t *choose_recorded(const json_t *devices, const char *id) {
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        if (same_string(item_text(device, id ? "id" : "type"), id ? id : "gpu"))
            return device;
    }
    return id ? NULL : json_array_get(devices, 0);
}

static outcome pass_limits(const json_t *device) {
    static const char *const keys[] = {"global_bytes", "max_alloc_bytes", "local_bytes",
                                       "constant_bytes", "max_group_size"};
    char setting[320] = "";
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_int_t limit = item_number(device, keys[i]);
        (void)snprintf(setting + strlen(setting), 24, "%" JSON_INTEGER_FORMAT " ",
                       limit > 0 ? limit : 0);
    }
    (void)snprintf(setting + strlen(setting), 128, "%s", item_text(device, "name"));
    return program_set(SETTING_LIMITS, setting);
}

static outcome load_limits(const char *value, char path[PATH_MAX]) {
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
    outcome result =
        item_number(device, "global_bytes") > 0
            ? pass_limits(device)
            : say_error(FAILURE, "%s has no such device; save one with `spillway devices --json`",
                        path);
    json_decref(listing);
    return result;
}

static outcome apply(void *user, const char *name, const char *value) {
    options *self = user;
    if (same_string(name, "--host-only")) {
        self->replays = "0";
        return SUCCESS;
    }
    if (same_string(name, "--limits"))
        return load_limits(value, self->limits);
    if (same_string(name, "--suppress"))
        return suppression_add(self->rules, value);
    if (same_string(name, "--suppressions"))
        return suppressions_load(self->rules, value);
    if (same_string(name, "--report")) {
        self->report = value;
        return SUCCESS;
    }
    self->replays = value;
    return *value && !value[strspn(value, DIGITS)]
               ? SUCCESS
               : say_error(WRONG_COMMAND, "--replays needs a count, not '%s'", value);
}

static const char *const valued[] = {"--report",   "--limits",       "--replays",
                                     "--suppress", "--suppressions", NULL};
static const char *const flags[] = {"--host-only", NULL};
static const line_syntax syntax = {"check", valued, flags, apply};

static outcome print_help(void) {
    (void)fputs(help, stdout);
    for (uint32_t i = 0; i < COVERAGE; i++)
        (void)printf("%s%s", i % 6 ? " " : "\n  ", mistake_name(i));
    (void)putchar('\n');
    return flush_standard_output();
}

static outcome add_note(json_t *items, const char *message) {
    return json_array_append_new(items, item_create(COVERAGE, NOTE, NULL, NULL, "%s", message))
               ? say_no_memory()
               : SUCCESS;
}

static outcome prepare_replays(const options *chosen, replays *kernels) {
    bool wanted = chosen->replays[strspn(chosen->replays, "0")];
    if (!wanted || !replays_find_oclgrind(kernels)) {
        outcome result = program_set(SETTING_REPLAYS, NULL);
        return result ? result
                      : add_note(kernels->items,
                                 wanted ? "only the host side was checked; for races, barriers and "
                                          "accesses inside kernels, install Oclgrind"
                                        : "only the host side was checked, as asked");
    }
    outcome result = find_own_file("spillway-replay", kernels->helper);
    return result ? result : program_set(SETTING_REPLAYS, chosen->replays);
}

static outcome deliver(const options *chosen, json_t *report, uint64_t replayed) {
    if (json_object_set_new(report, "replayed", json_integer(as_json_int(replayed))) != 0) {
        json_decref(report);
        return say_no_memory();
    }
    say_report(report);
    bool found = json_array_size(json_object_get(report, "findings")) > 0;
    outcome result = chosen->report ? save_json(json_incref(report), chosen->report) : SUCCESS;
    json_decref(report);
    return result ? result : found ? FINDING : SUCCESS;
}

static outcome conclude(const options *chosen, const program *run, replays *kernels) {
    journal *journals = NULL;
    replays_finish(kernels);
    outcome result = journals_load(run->journals, &journals);
    if (!result && !journals)
        result = add_note(kernels->items, "nothing was checked: the program made no OpenCL call "
                                          "that Spillway could see");
    if (!result &&
        (kernels->failed || !items_collect(journals, program_status(run), kernels->items)))
        result = say_no_memory();
    if (!result)
        result = deliver(chosen, judge(kernels->items, chosen->rules, run), kernels->count);
    places_forget();
    journals_free(journals);
    return !result && kernels->interrupted ? FAILURE : result;
}

static outcome check_report_path(const options *chosen) {
    char destination[PATH_MAX];
    outcome result =
        program_find_document(chosen->program, chosen->report, FILE_JSON, JSON_START, destination);
    return result ? result : check_not_replaced(chosen->limits, destination);
}

static outcome check_program(const options *chosen, program *run) {
    replays kernels = {.folder = run->journals, .items = json_array()};
    *run = (program){.words = chosen->program, .meanwhile = replays_advance, .user = &kernels};
    outcome result = prepare_replays(chosen, &kernels);
    if (!result)
        result = program_set(SETTING_CHECK, "1");
    /* Its cache would hand the driver binaries, which tell neither names nor source. */
    if (!result)
        result = program_set("PYOPENCL_NO_CACHE", "1");
    if (!result)
        result = program_run(run);
    if (!result)
        result = conclude(chosen, run, &kernels);
    program_remove_journals(run);
    json_decref(kernels.items);
    run->user = NULL;
    return result;
}

outcome command_check(char **words) {
    options chosen = {.replays = "8", .rules = json_array()};
    program run = {0};
    outcome result = program_set(SETTING_LIMITS, NULL);
    if (!result)
        result = line_parse(&syntax, &chosen, words, &chosen.program);
    if (!result && chosen.program && chosen.report)
        result = check_report_path(&chosen);
    if (!result)
        result = chosen.program ? check_program(&chosen, &run) : print_help();
    json_decref(chosen.rules);
    if (!result && program_status(&run) != 0)
        program_end_alike(&run);
    return result;
}

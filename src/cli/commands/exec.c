#include <inttypes.h>
#include <stdio.h>

#include "cli/commands/commands.h"
#include "cli/output/destinations.h"
#include "cli/output/json.h"
#include "cli/watch/exec/account.h"
#include "cli/watch/exec/views.h"
#include "cli/watch/line.h"
#include "cli/watch/places.h"
#include "cli/words.h"

static const char help[] =
    "usage: spillway exec [OPTION ...] -- PROGRAM [ARGUMENT ...]\n\n"
    "Runs an OpenCL program as it is, says where its memory was, and moves idle buffers to the\n"
    "host when the device is full. The exit status is the program's.\n\n"
    "  --memory SIZE     the most to keep on each device; default: until it refuses\n"
    "  --advertise SIZE  tell the program that each device has this much memory\n"
    "  --checksum        check every buffer that is moved\n"
    "  --report FILE     write every figure as JSON\n"
    "  --html FILE       write a page with memory over time and the largest buffers\n"
    "  --quiet           print no summary\n";

typedef struct options {
    const char *memory, *advertise, *report, *html;
    bool checksum, quiet;
    char **program; /* NULL asks for help */
} options;

static outcome apply(void *user, const char *name, const char *value) {
    options *self = user;
    if (same_string(name, "--memory"))
        self->memory = value;
    else if (same_string(name, "--advertise"))
        self->advertise = value;
    else if (same_string(name, "--report"))
        self->report = value;
    else if (same_string(name, "--html"))
        self->html = value;
    else if (same_string(name, "--checksum"))
        self->checksum = true;
    else
        self->quiet = true;
    return SUCCESS;
}

static const char *const valued[] = {"--memory", "--advertise", "--report", "--html", NULL};
static const char *const flags[] = {"--checksum", "--quiet", NULL};
static const line_syntax syntax = {"exec", valued, flags, apply};

static outcome set_size(const char *setting, const char *option, const char *word,
                        uint64_t *bytes) {
    if (!word)
        return program_set(setting, NULL);
    if (!parse_size(word, bytes) || *bytes == 0)
        return say_error(WRONG_COMMAND, "%s needs a size above zero, such as 512M or 2G, not '%s'",
                         option, word);
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRIu64, *bytes);
    return program_set(setting, digits);
}

/* A path that cannot be written is found before the program's hours of work. */
static outcome prepare(const options *chosen, uint64_t *budget) {
    char report[PATH_MAX] = "", html[PATH_MAX] = "";
    uint64_t advertised;
    outcome result = set_size(SETTING_MEMORY, "--memory", chosen->memory, budget);
    if (!result)
        result = set_size(SETTING_ADVERTISE, "--advertise", chosen->advertise, &advertised);
    if (!result && chosen->report)
        result =
            program_find_document(chosen->program, chosen->report, FILE_JSON, JSON_START, report);
    if (!result && chosen->html)
        result = program_find_document(chosen->program, chosen->html, FILE_HTML, PAGE_START, html);
    if (!result && *html && same_string(report, html))
        result = say_error(WRONG_COMMAND, "--report and --html name the same file");
    return result ? result : program_set(SETTING_CHECKSUM, chosen->checksum ? "1" : NULL);
}

static outcome deliver(const options *chosen, json_t *account) {
    if (!account)
        return say_no_memory();
    if (!chosen->quiet)
        say_summary(account);
    /* The report comes last, so only the page can need to be put back. */
    outcome result = chosen->html ? undo_keep(chosen->html) : SUCCESS;
    if (!result && chosen->html)
        result = save_page(account, chosen->html);
    if (!result && chosen->report)
        result = save_json(json_incref(account), chosen->report);
    undo_finish(result != SUCCESS);
    json_decref(account);
    return result;
}

static outcome give_account(const options *chosen, run_facts facts) {
    journal *journals = NULL;
    outcome result = journals_load(facts.program->journals, &journals);
    facts.journals = journals;
    if (!result)
        result =
            deliver(chosen, account_create(&facts, chosen->report ? SIZE_MAX : BUFFERS_ON_PAGE));
    places_forget();
    journals_free(journals);
    return result;
}

outcome command_exec(char **words) {
    options chosen = {0};
    uint64_t budget = 0;
    outcome result = line_parse(&syntax, &chosen, words, &chosen.program);
    if (!result && !chosen.program) {
        (void)fputs(help, stdout);
        return flush_standard_output();
    }
    if (result || (result = prepare(&chosen, &budget)))
        return result;
    meters system;
    meters_start(&system);
    program run = {.words = chosen.program, .meanwhile = meters_sample, .user = &system};
    result = program_run(&run);
    if (!result)
        result = give_account(&chosen,
                              (run_facts){.program = &run, .meters = &system, .budget = budget});
    program_remove_journals(&run);
    /* The program's failure outranks a failure to report on it. */
    if (program_status(&run) != 0)
        program_end_alike(&run);
    return result;
}

/* `spillway exec` runs the user's program under the interposer, and reports on its memory. */
#include <inttypes.h>

#include "cli/commands/commands.h"
#include "cli/options.h"
#include "cli/watch/exec/account.h"

static const char help[] =
    "usage: spillway exec [OPTION ...] -- PROGRAM [ARGUMENT ...]\n\n"
    "Runs a CUDA or OpenCL program as it is, and says where its memory was. When the device is\n"
    "full, it streams the kernels whose accesses it can prove, and moves idle buffers to the host\n"
    "for the others. The exit status is the program's.\n\n"
    "  --memory SIZE       the most to keep on each device; default: until it refuses\n"
    "  --host-memory SIZE  how much more to grant in host memory, before allocations fail\n"
    "  --advertise SIZE    tell the program that each device has this much memory\n"
    "  --max-alloc SIZE    grant OpenCL buffers up to this size, and tell the program so\n"
    "  --eager             run recorded launches whenever the program waits; slow\n"
    "  --checksum          check every buffer that is moved; nothing streams then\n"
    "  --report FILE       write every figure as JSON\n"
    "  --html FILE         write a page with memory over time and the largest buffers\n"
    "  --quiet             print no summary\n";

typedef struct exec_run {
    const char *memory, *host_memory, *advertise, *max_alloc, *report, *html;
    bool eager, checksum, quiet;
    uint64_t budget;
    watched_program program;
} exec_run;

static outcome set_size(const char *setting, const char *option, const char *word,
                        uint64_t *bytes) {
    if (!word)
        return program_set(setting, NULL);
    if (!parse_size(word, bytes) || *bytes == 0)
        return say_error(WRONG_COMMAND, "%s needs a size above zero, such as 512M or 2G, not '%s'",
                         option, word);
    return program_set(setting, phrase_printf("%" PRIu64, *bytes).text);
}

/* A path that cannot be written is found before the program's hours of work. */
static outcome prepare(exec_run *self) {
    char report[PATH_MAX] = "", html[PATH_MAX] = "";
    uint64_t host_memory, advertised, max_alloc;
    outcome result = set_size(SETTING_MEMORY, "--memory", self->memory, &self->budget);
    if (!result)
        result = set_size(SETTING_HOST_MEMORY, "--host-memory", self->host_memory, &host_memory);
    if (!result)
        result = set_size(SETTING_ADVERTISE, "--advertise", self->advertise, &advertised);
    if (!result)
        result = set_size(SETTING_MAX_ALLOC, "--max-alloc", self->max_alloc, &max_alloc);
    if (!result && self->max_alloc && self->checksum)
        result =
            say_error(WRONG_COMMAND, "--max-alloc needs streaming, which --checksum turns off; "
                                     "give one of them");
    if (!result)
        result = program_set(SETTING_EAGER, self->eager ? "1" : NULL);
    if (!result && self->report)
        result =
            program_find_document(self->program.words, self->report, FILE_JSON, JSON_START, report);
    if (!result && self->html)
        result =
            program_find_document(self->program.words, self->html, FILE_HTML, PAGE_START, html);
    if (!result && *html && same_string(report, html))
        result = say_error(WRONG_COMMAND, "--report and --html name the same file");
    return result ? result : program_set(SETTING_CHECKSUM, self->checksum ? "1" : NULL);
}

static void sample_meters(void *user) {
    (void)user;
    meters_sample();
}

static bool has_untold_failure(const journal *journals) {
    for (const journal *source = journals; source; source = source->next)
        for (const device_record *at = NULL;
             (at = journal_next(source, at, RECORD_DEVICE, sizeof *at));)
            if (at->untold_failures)
                return true;
    return false;
}

static outcome conclude(void *user, const journal *journals) {
    const exec_run *self = user;
    json_t *account = account_create(&self->program, journals, self->budget,
                                     self->report ? SIZE_MAX : BUFFERS_ON_PAGE);
    if (!account)
        return say_no_memory();
    if (!self->quiet)
        say_summary(account);
    /* The report comes last, so only the page can need to be put back. */
    outcome result = self->html ? undo_keep(self->html) : SUCCESS;
    if (!result && self->html)
        result = save_page(account, self->html);
    if (!result && self->report)
        result = save_json(json_incref(account), self->report);
    undo_finish(result != SUCCESS);
    json_decref(account);
    if (!result && program_status(&self->program) == 0 && has_untold_failure(journals))
        return say_error(FAILURE,
                         "recorded commands failed after the last call that could have told "
                         "the program; with --eager, its waits report such a failure");
    return result;
}

outcome command_exec(char **words) {
    exec_run self = {
        .program = {
            .meanwhile = sample_meters, .conclude = conclude, .user = &self, .covers_cuda = true}};
    const command_option options[] = {{"--memory", take_text, &self.memory},
                                      {"--host-memory", take_text, &self.host_memory},
                                      {"--advertise", take_text, &self.advertise},
                                      {"--max-alloc", take_text, &self.max_alloc},
                                      {"--eager", NULL, &self.eager},
                                      {"--report", take_text, &self.report},
                                      {"--html", take_text, &self.html},
                                      {"--checksum", NULL, &self.checksum},
                                      {"--quiet", NULL, &self.quiet},
                                      {0}};
    outcome result = options_parse_before_program("exec", options, words, &self.program.words);
    if (!result && !self.program.words)
        return print_help(help);
    if (!result)
        result = prepare(&self);
    if (result)
        return result;
    meters_start();
    result = program_watch(&self.program);
    /* The program's failure outranks a failure to report on the program. */
    program_share_failure(&self.program);
    return result;
}

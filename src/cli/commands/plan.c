/* `spillway plan`. */
#include <stdio.h>

#include "cli/commands/commands.h"
#include "cli/commands/recording.h"
#include "cli/job/arrays.h"
#include "cli/job/outputs.h"
#include "cli/job/steps.h"
#include "cli/output/explanation.h"
#include "cli/signals.h"
#include "cli/words.h"

static const char help[] =
    "usage: spillway plan FILE[:KERNEL[,KERNEL...]] [NAME=VALUE ...] [options]\n\n"
    "Takes the arguments of `spillway run`, and explains that run without making it: groups,\n"
    "local memory, tiles, bytes moved, and a forecast of the time. It changes no file.\n\n"
    "  --recorded FILE  plan for another machine, from its `spillway devices --json`\n"
    "  --no-sample      run no kernel; by default a tile of each is timed on zeros\n"
    "  --json           print JSON\n";

typedef struct plan_request {
    request run;
    const char *recorded;
    bool skip_sample, as_json;
} plan_request;

/* Leaves the words that `run` knows. */
static void take_own_options(char **words, plan_request *self) {
    char **kept = words;
    for (const char *value; *words; words++) {
        if (same_string(*words, "--json"))
            self->as_json = true;
        else if (same_string(*words, "--no-sample"))
            self->skip_sample = true;
        else if ((value = take_option_value(&words, "--recorded")))
            self->recorded = value;
        else
            *kept++ = *words;
    }
    *kept = NULL;
}

static void on_note(void *user, const char *message) {
    (void)user;
    say("note: %s", message);
}

static bool on_progress(void *user, const spw_report *report) {
    (void)user;
    (void)report;
    return !signals_interrupted();
}

static outcome rehearse(job *job) {
    uint64_t steps = 0;
    outcome result = outputs_check_names(job);
    if (!result)
        result = arrays_open_all(job);
    if (!result)
        result = steps_count(job, &steps);
    if (!result && spw_context_report(job->context)->device->type == SPW_DEVICE_CPU)
        result = signals_blame_kernels();
    if (!result)
        result = steps_run(job, steps, false);
    return result ? result : outputs_rehearse(job);
}

static outcome plan_in_context(const plan_request *asked, const recording *devices) {
    const spw_options options = {.size = sizeof options,
                                 .device = asked->run.device,
                                 .memory = asked->run.memory,
                                 .host_memory = asked->run.host_memory,
                                 .note = asked->run.quiet ? NULL : on_note,
                                 .progress = on_progress};
    const spw_dry_options dry = {sizeof dry, asked->skip_sample, devices->list,
                                 sizeof(spw_device_info)};
    spw_context *context = NULL;
    outcome result = check(spw_context_create_dry(&options, &dry, &context), NULL);
    if (result)
        return result;
    job job;
    result = job_init(&job, &asked->run, context);
    if (!result)
        result = rehearse(&job);
    if (!result)
        result = asked->as_json ? explanation_print_json(&job) : explanation_print(&job);
    job_free(&job);
    spw_context_destroy(context);
    return result;
}

static outcome print_help(void) {
    (void)fputs(help, stdout);
    return flush_standard_output();
}

outcome command_plan(char **words) {
    plan_request asked = {0};
    recording devices = {0};
    take_own_options(words, &asked);
    outcome result = request_parse(words, &asked.run);
    if (!result && asked.run.mpi)
        result =
            say_error(WRONG_COMMAND, "a plan is of one process; drop --mpi, and plan one slab");
    if (!result && !asked.run.help && asked.recorded)
        result = recording_read(asked.recorded, &devices);
    if (!result)
        result = asked.run.help ? print_help() : plan_in_context(&asked, &devices);
    recording_free(&devices);
    request_free(&asked.run);
    return result;
}

/* `spillway run`, `map` and `reduce` share one course: a context, the work, outputs and report. */
#include "cli/commands/commands.h"
#include "cli/job/checkpoint/checkpoint.h"
#include "cli/job/cluster.h"
#include "cli/job/formulas.h"
#include "cli/job/outputs.h"
#include "cli/job/signals.h"
#include "cli/job/steps.h"
#include "cli/output/report.h"
#include "cli/output/trace.h"

/* What records a run. The library's callbacks feed the progress bar and the trace. */
typedef struct observers {
    trace trace;
    atomic_file report;
    bool shows_progress, has_delivered;
} observers;

static bool on_progress(void *user, const spw_report *report) {
    if (((observers *)user)->shows_progress)
        progress_update(report);
    return !signals_interrupted() && !cluster_should_stop();
}

static void on_trace(void *user, const spw_trace_event *event) {
    trace_add(&((observers *)user)->trace, event);
}

static outcome run_job(job *job, observers *watching) {
    const request *asked = job->request;
    outcome result = outputs_check_names(job);
    if (!result)
        result = asked->form == FORM_RUN ? steps_perform(job, true) : formula_compute(job);
    /* Not every file system lets a replaced file be put back, so a full disk is found first. */
    if (!result && asked->report)
        result = report_open(job, &watching->report);
    if (!result && asked->trace)
        result = trace_flush(&watching->trace);
    if (!result)
        result = outputs_deliver(job);
    watching->has_delivered = !result;
    if (!result)
        signals_enter(PHASE_DELIVERED);
    status_line_clear();
    if (!result)
        result = cluster_collect();
    if (!result && asked->report)
        result = report_save(job, &watching->report);
    if (result || asked->quiet)
        return result;
    report_summarize(job);
    cluster_summarize();
    if (!asked->outputs.count && !asked->every && !asked->checkpoint && !asked->json)
        say("note: nothing was saved; -o NAME=FILE saves an array, and -o NAME=- prints it");
    return SUCCESS;
}

static outcome run_in_context(const request *asked, observers *watching, checkpointer *checkpoint) {
    spw_options options = {.size = sizeof options,
                           .device = cluster_device(asked),
                           .memory = asked->memory,
                           .host_memory = asked->host_memory,
                           .user = watching,
                           .note = asked->quiet ? NULL : say_library_note,
                           .progress = on_progress,
                           .trace = asked->trace ? on_trace : NULL};
    spw_context *context = NULL;
    outcome result = check(spw_context_create(&options, &context), NULL);
    if (result)
        return result;
    job job;
    result = asked->form == FORM_RUN ? job_init(&job, asked, context)
                                     : formula_init(&job, asked, context);
    job.checkpoint = checkpoint;
    if (!result)
        result = cluster_attach(context);
    if (!result)
        result = run_job(&job, watching);
    cluster_detach();
    job_free(&job);
    spw_context_destroy(context);
    return result;
}

/* On all ranks of an MPI job but the first, this drops the report, the trace and the notes. */
static outcome run_request(request *asked) {
    if (!cluster_leads()) {
        asked->report = asked->trace = NULL;
        asked->quiet = true;
    }
    observers watching = {.shows_progress = !asked->quiet && !asked->mpi};
    signals_enter(PHASE_COMPUTING);
    outcome result = occupy_closed_streams(true);
    checkpointer *checkpoint = NULL;
    /* This comes first, since outputs may lie in the folder that it makes. */
    if (!result && asked->checkpoint)
        result = checkpoint_open(asked, &checkpoint);
    if (!result)
        result = outputs_check_paths(asked);
    if (!result && asked->trace)
        result = trace_open(&watching.trace, asked->trace);
    if (!result)
        result = run_in_context(asked, &watching, checkpoint);
    /* Trace events arrive late, the last ones while the context is destroyed. */
    if (!result && asked->trace)
        result = trace_commit(&watching.trace);
    atomic_file_close(&watching.trace.file);
    atomic_file_close(&watching.report);
    if (!result)
        signals_enter(PHASE_FINISHED);
    undo_finish(result && watching.has_delivered);
    checkpoint_close(checkpoint);
    return result;
}

static outcome run_form(form form, char **words) {
    request asked;
    outcome result = request_parse(form, words, &asked);
    if (!result)
        result = asked.help ? request_print_help(form) : run_request(&asked);
    request_free(&asked);
    return result;
}

outcome command_run(char **words) {
    return run_form(FORM_RUN, words);
}

outcome command_map(char **words) {
    return run_form(FORM_MAP, words);
}

outcome command_reduce(char **words) {
    return run_form(FORM_REDUCE, words);
}

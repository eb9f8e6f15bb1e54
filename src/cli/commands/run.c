/* `spillway run`, and the course that `map` and `reduce` share with it. */
#include "cli/commands/run.h"

#include "cli/commands/commands.h"
#include "cli/job/cluster.h"
#include "cli/job/outputs.h"
#include "cli/job/signals.h"
#include "cli/job/steps.h"
#include "cli/job/values.h"
#include "cli/output/destinations.h"
#include "cli/output/report.h"
#include "cli/output/trace.h"

/* What records a run. The library's callbacks feed the progress bar and the trace. */
typedef struct observers {
    progress_bar progress;
    trace trace;
    atomic_file report;
    bool has_delivered;
} observers;

static bool on_progress(void *user, const spw_report *report) {
    progress_update(&((observers *)user)->progress, report);
    return !signals_interrupted() && !cluster_should_stop();
}

static void on_trace(void *user, const spw_trace_event *event) {
    trace_add(&((observers *)user)->trace, event);
}

outcome prepare_steps(job *job, uint64_t *steps) {
    outcome result = arrays_open_all(job);
    if (!result)
        result = steps_count(job, steps);
    if (!result && spw_context_report(job->context)->device->type == SPW_DEVICE_CPU)
        result = signals_blame_kernels();
    return result;
}

static outcome compute(job *job, progress_bar *bar) {
    uint64_t steps = 0;
    outcome result = prepare_steps(job, &steps);
    if (result)
        return result;
    if (!job->request->quiet && !job->request->mpi)
        progress_start(bar, (double)steps * (double)job->kernel_count);
    return steps_run(job, steps, true);
}

static outcome run_job(job *job, const procedure *parts, observers *watching) {
    const request *asked = job->request;
    outcome result = outputs_check_names(job);
    if (!result)
        result = parts->compute(job, &watching->progress);
    /* Not every file system lets a replaced file be put back, so a full disk is found first. */
    if (!result && asked->report)
        result = report_open(job, &watching->report);
    if (!result && asked->trace)
        result = trace_flush(&watching->trace);
    if (!result)
        result = parts->deliver(job);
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
    if (!asked->outputs.count && !asked->json)
        say("note: nothing was saved; -o NAME=FILE saves an array, and -o NAME=- prints it");
    return SUCCESS;
}

static outcome run_in_context(const request *asked, const procedure *parts, observers *watching) {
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
    result = parts->init(&job, asked, context);
    if (!result)
        result = cluster_attach(context);
    if (!result)
        result = run_job(&job, parts, watching);
    cluster_detach();
    job_free(&job);
    spw_context_destroy(context);
    return result;
}

/* On all ranks of an MPI job but the first, this drops the report, the trace and the notes. */
static outcome run_request(request *asked, const procedure *parts) {
    if (!cluster_leads()) {
        asked->report = asked->trace = NULL;
        asked->quiet = true;
    }
    observers watching = {0};
    signals_enter(PHASE_COMPUTING);
    outcome result = occupy_closed_streams(true);
    if (!result)
        result = outputs_check_paths(asked);
    if (!result && asked->trace)
        result = trace_open(&watching.trace, asked->trace);
    if (!result)
        result = run_in_context(asked, parts, &watching);
    /* Trace events arrive late, the last ones while the context is destroyed. */
    if (!result && asked->trace)
        result = trace_commit(&watching.trace);
    atomic_file_close(&watching.trace.file);
    atomic_file_close(&watching.report);
    if (!result)
        signals_enter(PHASE_FINISHED);
    undo_finish(result && watching.has_delivered);
    return result;
}

outcome run_procedure(form form, char **words, const procedure *parts) {
    request asked;
    outcome result = request_parse(form, words, &asked);
    if (!result)
        result = asked.help ? request_print_help(form) : run_request(&asked, parts);
    request_free(&asked);
    return result;
}

outcome command_run(char **words) {
    return run_procedure(FORM_RUN, words, &(procedure){job_init, compute, outputs_deliver});
}

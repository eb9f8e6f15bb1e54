#include "cli/job/steps.h"

#include <stdlib.h>
#include <string.h>

#include "cli/job/checkpoint/checkpoint.h"
#include "cli/job/outputs.h"
#include "cli/job/sending.h"
#include "cli/job/signals.h"
#include "cli/job/snapshots.h"
#include "cli/job/values.h"
#include "cli/options.h"

outcome steps_read_options(job *job, const job_kernel *kernel, spw_launch_options *options) {
    const request *asked = job->request;
    const char *global = value_for_kernel(&asked->global, kernel->signature->name);
    const char *local = value_for_kernel(&asked->local, kernel->signature->name);
    const char *shared = value_for_kernel(&asked->shared, kernel->signature->name);
    *options = (spw_launch_options){.size = sizeof *options,
                                    .pad = asked->pad,
                                    .allow_narrow_indices = asked->allow_narrow_indices};
    outcome result = SUCCESS;
    size_t local_dimensions;
    if (global)
        result = evaluate_counts(&(scope){job, kernel, "--global"}, global, 0,
                                 COUNT_OF(options->global), options->global, &options->dimensions);
    if (!result && local)
        result = evaluate_counts(&(scope){job, kernel, "--local"}, local, 1,
                                 COUNT_OF(options->local), options->local, &local_dimensions);
    if (result || !shared || parse_size(shared, &options->shared_bytes))
        return result;
    return evaluate_count(&(scope){job, kernel, "--shared"}, shared, 0, &options->shared_bytes);
}

outcome steps_bind_arrays(const job *job, const job_kernel *kernel) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < kernel->signature->parameter_count; i++) {
        const char *name = kernel->signature->parameters[i]->name;
        const job_binding *holder = job_find(job, kernel, name)->holder;
        if (holder && holder->held)
            result = check(spw_bind_array(kernel->handle, name, holder->held), NULL);
    }
    return result;
}

/* The library sizes each new array from the arrays that are bound, so no new array is bound until
 * all have been made. */
static outcome create_unbound_arrays(const job *job, const job_kernel *kernel,
                                     const spw_launch_options *options) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < kernel->signature->parameter_count; i++) {
        const spw_parameter *parameter = kernel->signature->parameters[i];
        job_binding *holder = job_find(job, kernel, parameter->name)->holder;
        if (!holder || holder->held || !parameter->written)
            continue;
        spw_status status =
            spw_array_for(kernel->handle, parameter->name, options, &holder->created);
        result =
            status == SPW_ERROR_ARGUMENT && !parameter->cut
                ? say_error(WRONG_COMMAND,
                            "%s\n  %s is not bound, so its length is unknown. Another way is to "
                            "add %s=zeros:LENGTH, or declare its range in a `// spillway:` "
                            "comment directly above the kernel",
                            spw_error_message(), holder->name, holder->name)
                : check(status, NULL);
        holder->held = holder->created;
    }
    return result ? result : steps_bind_arrays(job, kernel);
}

/* Arguments may be given in terms of each other, so any mention counts for every kernel. */
static bool changes_with_step(const request *asked) {
    const pair_list *lists[] = {&asked->bindings, &asked->global, &asked->local};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (size_t k = 0; k < lists[i]->count; k++)
            if (strstr(lists[i]->items[k].value, STEP_WORD))
                return true;
    return false;
}

/* --verify tests the first step and, if the launches change with @step, the last step too. */
static bool verify_is_due(const job *job, uint64_t steps) {
    return job->request->verify && (job->step == job->first_step ||
                                    (job->step + 1 == steps && changes_with_step(job->request)));
}

static outcome check_launch(spw_status status) {
    return status == SPW_ERROR_DECLARATION ? say_error(FINDING, "%s", spw_error_message())
                                           : check(status, NULL);
}

static outcome verify(const job *job, const job_kernel *kernel, const spw_launch_options *options) {
    if (spw_context_plan(job->context)) {
        if (job->step == 0 && kernel == job->kernels && !job->request->quiet)
            say("note: a plan verifies nothing; `spillway run` does");
        return SUCCESS;
    }
    return check_launch(spw_verify(kernel->handle, options));
}

/* The refusal of the launch that needs the largest budget. After a first refusal the other launches
 * are only checked, so that the budget in the message serves them all. */
typedef struct refusal {
    uint64_t least_budget;
    char *message;
} refusal;

static outcome check_budget(const job *job, const job_kernel *kernel,
                            const spw_launch_options *options, uint64_t steps, refusal *worst) {
    bool verifies = verify_is_due(job, steps) && !spw_context_plan(job->context);
    uint64_t least = 0;
    outcome result = check(spw_least_budget(kernel->handle, options, verifies, &least), NULL);
    if (result || least <= worst->least_budget)
        return result;
    /* Only the refused call itself gives the message. */
    spw_status status;
    if (verifies)
        status = spw_verify(kernel->handle, options);
    else
        status = spw_launch(kernel->handle, options);
    if (status != SPW_ERROR_DEVICE_MEMORY)
        return check(status, NULL);
    free(worst->message);
    *worst = (refusal){least, strdup(spw_error_message())};
    return worst->message ? SUCCESS : say_no_memory();
}

/* Binds all of the kernel's parameters for the present step. */
static outcome prepare(job *job, const job_kernel *kernel, spw_launch_options *options) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < kernel->signature->parameter_count; i++)
        if (kernel->signature->parameters[i]->kind != SPW_PARAMETER_ARRAY)
            result = scalar_bind(job, kernel, kernel->signature->parameters[i]);
    if (!result)
        result = steps_read_options(job, kernel, options);
    if (!result)
        result = steps_bind_arrays(job, kernel);
    return result || job->step > 0 ? result : create_unbound_arrays(job, kernel, options);
}

static outcome launch(job *job, const job_kernel *kernel, uint64_t steps, refusal *worst) {
    spw_launch_options options;
    outcome result = prepare(job, kernel, &options);
    /* Where all launches are alike, the library's own refusal already names a budget for all. */
    bool may_differ =
        (job->step == job->first_step && job->kernel_count > 1) || changes_with_step(job->request);
    /* Verifying first runs all earlier launches, which a refusal would waste. */
    if (!result && (worst->message || (may_differ && verify_is_due(job, steps))))
        result = check_budget(job, kernel, &options, steps, worst);
    if (!result && !worst->message && verify_is_due(job, steps))
        result = verify(job, kernel, &options);
    if (result || worst->message)
        return result;
    spw_status status = spw_launch(kernel->handle, &options);
    if (status != SPW_ERROR_DEVICE_MEMORY || !may_differ)
        return check_launch(status);
    /* If the launch fits the budget after all, the device itself ran out of memory. */
    char cause[MESSAGE_BYTES];
    copy_string(cause, sizeof cause, spw_error_message());
    result = check_budget(job, kernel, &options, steps, worst);
    return result || worst->message ? result : say_error(FAILURE, "%s", cause);
}

/* Before the first step, this only checks the names of --swap. */
static outcome swap_arrays(const job *job) {
    for (size_t i = 0; i < job->request->swaps.count; i++) {
        const pair *names = &job->request->swaps.items[i];
        job_binding *first, *second;
        if (job_find_array(job, NULL, names->name, "--swap", &first) ||
            job_find_array(job, NULL, names->value, "--swap", &second))
            return WRONG_COMMAND;
        if (first->holder == second->holder)
            return say_error(WRONG_COMMAND, "--swap %s,%s: both name one array", names->name,
                             names->value);
        if (job->step == 0)
            continue;
        spw_array *held = first->holder->held;
        first->holder->held = second->holder->held;
        second->holder->held = held;
    }
    return SUCCESS;
}

outcome steps_count(job *job, uint64_t *steps) {
    outcome result = swap_arrays(job);
    *steps = 1;
    if (result || !job->request->steps)
        return result;
    return evaluate_count(&(scope){job, NULL, "--steps"}, job->request->steps, 1, steps);
}

/* Takes the snapshots and the checkpoint that are due after the present step. */
static outcome save_after_step(job *job, snapshots *series) {
    uint64_t done = job->step + 1;
    outcome result = snapshots_after_step(series, done);
    bool is_due = false;
    if (!result && job->checkpoint)
        result = checkpoint_after_step(job, done, &is_due);
    if (result || !is_due)
        return result;
    /* A resumed run does not take the snapshots before its checkpoint again. */
    result = snapshots_flush(series);
    return result ? result : checkpoint_save(job, done);
}

static outcome record_steps(job *job, uint64_t steps, snapshots *series, bool will_save) {
    outcome result = SUCCESS;
    refusal worst = {0};
    for (job->step = job->first_step; !result && job->step < steps; job->step++) {
        if (job->step > 0)
            result = swap_arrays(job);
        for (size_t i = 0; !result && i < job->kernel_count; i++)
            result =
                signals_interrupted() ? INTERRUPTED : launch(job, &job->kernels[i], steps, &worst);
        if (!result && !worst.message && job->step == job->first_step && will_save)
            result = outputs_check_sizes(job);
        if (!result && !worst.message && job->step + 1 < steps)
            result = save_after_step(job, series);
        /* Where launches grow with the step, the last step needs the most. */
        if (worst.message && steps - job->step > 2)
            job->step = steps - 2;
    }
    if (worst.message && !result)
        result = say_error(FAILURE, "%s", worst.message);
    free(worst.message);
    return result;
}

/* Binds the first step without launching it, so that unbound arrays and structs from files come
 * about exactly as in the run that wrote the checkpoint. Then the saved values take their place. */
static outcome resume(job *job) {
    outcome result = SUCCESS;
    spw_launch_options options;
    for (size_t i = 0; !result && i < job->kernel_count; i++)
        result = prepare(job, &job->kernels[i], &options);
    return result ? result : checkpoint_restore(job);
}

outcome steps_run(job *job, uint64_t steps, bool will_save) {
    snapshots series;
    outcome result = snapshots_init(&series, job, steps, will_save);
    if (!result && job->first_step)
        result = resume(job);
    if (!result && job->checkpoint)
        checkpoint_start(job->checkpoint);
    if (!result)
        result = record_steps(job, steps, &series, will_save);
    if (!result)
        result = sending_announce(job);
    /* Saving alone would skip the launches that no output needs, and their failures. */
    if (!result)
        result = check(spw_finish(job->context), NULL);
    if (!result)
        result = snapshots_take_last(&series, steps);
    if (!result && job->checkpoint && job->first_step < steps)
        result = checkpoint_save(job, steps);
    snapshots_finish(&series);
    signals_defer_termination(false);
    return !result && signals_interrupted() ? INTERRUPTED : result;
}

outcome steps_perform(job *job, bool will_save) {
    uint64_t steps = 0;
    outcome result = arrays_open_all(job);
    if (!result)
        result = steps_count(job, &steps);
    if (!result && job->checkpoint)
        result = checkpoint_match(job, steps);
    else if (!result && job->request->checkpoint && !job->request->quiet)
        say("note: a plan is of the whole run, and leaves checkpoints out");
    if (!result && spw_context_report(job->context)->device->type == SPW_DEVICE_CPU)
        result = signals_blame_kernels();
    progress_start((double)(steps - job->first_step) * (double)job->kernel_count);
    signals_watch(spw_context_report(job->context));
    if (!result)
        result = steps_run(job, steps, will_save);
    signals_watch(NULL);
    return result;
}

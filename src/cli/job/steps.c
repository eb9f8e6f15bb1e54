#include "cli/job/steps.h"

#include <stdlib.h>
#include <string.h>

#include "cli/job/outputs.h"
#include "cli/job/signals.h"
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
        result = status == SPW_ERROR_ARGUMENT && !parameter->cut
                     ? say_error(WRONG_COMMAND,
                                 "%s is not bound; add %s=zeros:LENGTH, or declare its range in a "
                                 "`// spillway:` comment directly above the kernel\n  %s",
                                 holder->name, holder->name, spw_error_message())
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
            if (strstr(lists[i]->items[k].value, "@step"))
                return true;
    return false;
}

/* --verify tests the first step and, if the launches change with @step, the last step too. */
static bool verify_is_due(const job *job, uint64_t steps) {
    return job->request->verify &&
           (job->step == 0 || (job->step + 1 == steps && changes_with_step(job->request)));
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

static outcome launch(job *job, const job_kernel *kernel, uint64_t steps, refusal *worst) {
    spw_launch_options options;
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < kernel->signature->parameter_count; i++)
        if (kernel->signature->parameters[i]->kind != SPW_PARAMETER_ARRAY)
            result = scalar_bind(job, kernel, kernel->signature->parameters[i]);
    if (!result)
        result = steps_read_options(job, kernel, &options);
    if (!result)
        result = steps_bind_arrays(job, kernel);
    if (!result && job->step == 0)
        result = create_unbound_arrays(job, kernel, &options);
    /* Where all launches are alike, the library's own refusal already names a budget for all. */
    bool may_differ = (job->step == 0 && job->kernel_count > 1) || changes_with_step(job->request);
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

outcome steps_run(job *job, uint64_t steps, bool will_save) {
    outcome result = SUCCESS;
    refusal worst = {0};
    for (job->step = 0; !result && job->step < steps; job->step++) {
        if (job->step > 0)
            result = swap_arrays(job);
        for (size_t i = 0; !result && i < job->kernel_count; i++)
            result =
                signals_interrupted() ? INTERRUPTED : launch(job, &job->kernels[i], steps, &worst);
        if (!result && !worst.message && job->step == 0 && will_save)
            result = outputs_check_sizes(job);
        /* Where launches grow with the step, the last step needs the most. */
        if (worst.message && steps - job->step > 2)
            job->step = steps - 2;
    }
    if (worst.message && !result)
        result = say_error(FAILURE, "%s", worst.message);
    free(worst.message);
    if (!result)
        result = outputs_announce(job);
    /* Saving alone would skip the launches that no output needs, and their failures. */
    return result ? result : check(spw_finish(job->context), NULL);
}

outcome steps_perform(job *job, bool will_save) {
    uint64_t steps = 0;
    outcome result = arrays_open_all(job);
    if (!result)
        result = steps_count(job, &steps);
    if (!result && spw_context_report(job->context)->device->type == SPW_DEVICE_CPU)
        result = signals_blame_kernels();
    progress_start((double)steps * (double)job->kernel_count);
    signals_watch(spw_context_report(job->context));
    if (!result)
        result = steps_run(job, steps, will_save);
    signals_watch(NULL);
    return result;
}

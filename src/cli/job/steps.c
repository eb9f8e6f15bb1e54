#include "cli/job/steps.h"

#include <stdlib.h>
#include <string.h>

#include "cli/job/expressions.h"
#include "cli/job/outputs.h"
#include "cli/job/scalars.h"
#include "cli/job/verifying.h"
#include "cli/signals.h"
#include "cli/units.h"
#include "cli/words.h"

static outcome read_range(job *job, const stage *kernel, spw_launch_options *options) {
    const char *global = value_for_kernel(&job->request->global, kernel->signature->name);
    const char *local = value_for_kernel(&job->request->local, kernel->signature->name);
    outcome result = SUCCESS;
    size_t local_dimensions;
    if (global)
        result = evaluate_counts(&(scope){job, kernel, "--global"}, global, 0,
                                 COUNT_OF(options->global), options->global, &options->dimensions);
    if (!result && local)
        result = evaluate_counts(&(scope){job, kernel, "--local"}, local, 1,
                                 COUNT_OF(options->local), options->local, &local_dimensions);
    return result;
}

static outcome read_launch_options(job *job, const stage *kernel, spw_launch_options *options) {
    *options = (spw_launch_options){.size = sizeof *options,
                                    .pad = job->request->pad,
                                    .allow_narrow_indices = job->request->allow_narrow_indices};
    const char *shared = value_for_kernel(&job->request->shared, kernel->signature->name);
    outcome result = read_range(job, kernel, options);
    if (result || !shared || parse_size(shared, &options->shared_bytes))
        return result;
    return evaluate_count(&(scope){job, kernel, "--shared"}, shared, 0, &options->shared_bytes);
}

static outcome bind_existing_arrays(const job *job, const stage *kernel) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < kernel->signature->parameter_count; i++) {
        const char *name = kernel->signature->parameters[i]->name;
        const binding *holder = job_find(job, kernel, name)->holder;
        if (holder && holder->held)
            result = check(spw_bind_array(kernel->kernel, name, holder->held), NULL);
    }
    return result;
}

/* The library sizes each from the bindings that exist, so none is bound before all are made. */
static outcome create_unbound_arrays(const job *job, const stage *kernel,
                                     const spw_launch_options *options) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < kernel->signature->parameter_count; i++) {
        const spw_parameter *parameter = kernel->signature->parameters[i];
        binding *holder = job_find(job, kernel, parameter->name)->holder;
        if (!holder || holder->held || !parameter->written || !parameter->cut)
            continue;
        result =
            check(spw_array_for(kernel->kernel, parameter->name, options, &holder->created), NULL);
        holder->held = holder->created;
    }
    return result ? result : bind_existing_arrays(job, kernel);
}

/* Of the launches that do not fit, the one that needs the largest budget. After a first refusal the
 * other launches are only checked, so that the budget in the message serves them all. */
typedef struct refusal {
    uint64_t least_budget;
    char *message;
} refusal;

static outcome check_budget(const job *job, const stage *kernel, const spw_launch_options *options,
                            uint64_t steps, refusal *worst) {
    bool verifies = verify_is_due(job, steps) && !spw_context_plan(job->context);
    uint64_t least = 0;
    outcome result = check(spw_least_budget(kernel->kernel, options, verifies, &least), NULL);
    if (result || least <= worst->least_budget)
        return result;
    /* The refused call has the explanation. */
    spw_status status = (verifies ? spw_verify : spw_launch)(kernel->kernel, options);
    if (status != SPW_ERROR_DEVICE_MEMORY)
        return check(status, NULL);
    free(worst->message);
    *worst = (refusal){least, strdup(spw_error_message())};
    return worst->message ? SUCCESS : say_no_memory();
}

static outcome launch(job *job, const stage *kernel, uint64_t steps, refusal *worst) {
    spw_launch_options options;
    outcome result = scalars_bind(job, kernel);
    if (!result)
        result = read_launch_options(job, kernel, &options);
    if (!result)
        result = bind_existing_arrays(job, kernel);
    if (!result && job->step == 0)
        result = create_unbound_arrays(job, kernel, &options);
    /* Where all launches are alike, the library's own refusal already names a budget for all. */
    bool may_differ = (job->step == 0 && job->stage_count > 1) || changes_with_step(job->request);
    if (!result && (may_differ || worst->message))
        result = check_budget(job, kernel, &options, steps, worst);
    if (result || worst->message)
        return result;
    result = verify_if_due(job, kernel, &options, steps);
    return result ? result : check(spw_launch(kernel->kernel, &options), NULL);
}

static outcome find_partners(const job *job, const pair *names, binding *partners[2]) {
    outcome result = job_find_holder(job, names->name, "--swap", &partners[0]);
    if (!result)
        result = job_find_holder(job, names->value, "--swap", &partners[1]);
    if (!result && partners[0] == partners[1])
        return say_error(WRONG_COMMAND, "--swap %s,%s: both name one array", names->name,
                         names->value);
    return result;
}

static outcome swap_arrays(const job *job) {
    const pair_list *swaps = &job->request->swaps;
    for (size_t i = 0; i < swaps->count; i++) {
        binding *partners[2];
        outcome result = find_partners(job, &swaps->items[i], partners);
        if (result)
            return result;
        spw_array *first = partners[0]->held;
        partners[0]->held = partners[1]->held;
        partners[1]->held = first;
    }
    return SUCCESS;
}

outcome steps_count(job *job, uint64_t *steps) {
    const request *asked = job->request;
    outcome result = SUCCESS;
    binding *partners[2];
    for (size_t i = 0; !result && i < asked->swaps.count; i++)
        result = find_partners(job, &asked->swaps.items[i], partners);
    *steps = 1;
    if (result || !asked->steps)
        return result;
    return evaluate_count(&(scope){job, NULL, "--steps"}, asked->steps, 1, steps);
}

outcome steps_run(job *job, uint64_t steps, bool will_save) {
    outcome result = SUCCESS;
    refusal worst = {0};
    for (job->step = 0; !result && job->step < steps; job->step++) {
        if (job->step > 0)
            result = swap_arrays(job);
        for (size_t i = 0; !result && i < job->stage_count; i++)
            result =
                signals_interrupted() ? INTERRUPTED : launch(job, &job->stages[i], steps, &worst);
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

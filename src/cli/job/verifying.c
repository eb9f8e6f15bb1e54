#include "cli/job/verifying.h"

#include <string.h>

#include "cli/signals.h"

static bool mentions_step(const pair_list *values) {
    for (size_t i = 0; i < values->count; i++)
        if (values->items[i].value && strstr(values->items[i].value, "@step"))
            return true;
    return false;
}

/* Arguments may be given in terms of each other, so any mention counts for every kernel. */
bool changes_with_step(const request *asked) {
    return mentions_step(&asked->bindings) || mentions_step(&asked->global) ||
           mentions_step(&asked->local);
}

bool verify_is_due(const job *job, uint64_t steps) {
    return job->request->verify &&
           (job->step == 0 || (job->step + 1 == steps && changes_with_step(job->request)));
}

outcome verify_if_due(const job *job, const stage *kernel, const spw_launch_options *options,
                      uint64_t steps) {
    if (!verify_is_due(job, steps))
        return SUCCESS;
    if (spw_context_plan(job->context)) {
        if (job->step == 0 && kernel == job->stages && !job->request->quiet)
            say("note: a plan verifies nothing; `spillway run` does");
        return SUCCESS;
    }
    /* Earlier launches run first, so that a fault in one is not put down to this kernel. */
    outcome result = check(spw_finish(job->context), NULL);
    if (result)
        return result;
    signals_set_verifying(true);
    spw_status status = spw_verify(kernel->kernel, options);
    signals_set_verifying(false);
    return status == SPW_ERROR_DECLARATION ? say_error(FINDING, "%s", spw_error_message())
                                           : check(status, NULL);
}

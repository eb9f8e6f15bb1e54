#include "cli/job/sending.h"

#include "base/formats.h"
#include "base/system.h"
#include "cli/job/outputs.h"

/* A smaller output is written too quickly for a copy within the pass to pay. */
#define LEAST_SENT_BYTES (64 * MIB)

enum {
    SMALL_OUTPUT_SHARE = 64
};

/* Whether the array should go straight from the device to its files. Otherwise it waits in host
 * memory until the run has ended, or in a scratch file if there is no room. */
static bool is_worth_sending(const job *job, spw_array *array) {
    const request *asked = job->request;
    const spw_report *report = spw_context_report(job->context);
    const spw_array_info info = *spw_array_description(array);
    uint64_t total = report->device->unified_memory ? report->budget_bytes : 0, largest = 0;
    for (size_t i = 0; i < job->binding_count; i++) {
        const spw_array_info *each = spw_array_description(job->bindings[i].created);
        total = add_or_max(total, each ? each->bytes : 0);
        largest = max_u64(largest, each ? each->bytes : 0);
    }
    if (!info.written || info.bytes < largest / SMALL_OUTPUT_SHARE)
        return false;
    /* A CPU without a budget computes in host memory, from where nothing has to be downloaded. */
    const bool downloads = report->device->type != SPW_DEVICE_CPU || asked->memory;
    return (downloads && info.bytes >= LEAST_SENT_BYTES) ||
           total > (asked->host_memory ? asked->host_memory : system_available_memory()) / 2;
}

/* Whether the run needs the array for its files alone, and none of them is a pipe. */
static outcome can_send(const job *job, spw_array *array, bool *can) {
    const request *asked = job->request;
    outcome result = SUCCESS;
    size_t files = 0, uses = 0;
    for (size_t i = 0; !result && outputs_at(asked, i); i++) {
        const pair *each = outputs_at(asked, i);
        if (outputs_array(job, each) != array)
            continue;
        uses++;
        char destination[PATH_MAX] = "";
        if (i < asked->outputs.count && !outputs_is_printed(each))
            result = outputs_check_file(each->value, SIZE_NOT_YET_KNOWN, destination);
        files += *destination != '\0';
    }
    *can = files && files == uses && !asked->mpi && !asked->checkpoint && !asked->json;
    return result;
}

static outcome send_if_worthwhile(job *job, job_binding *binding) {
    const pair_list *outputs = &job->request->outputs;
    outcome result = is_worth_sending(job, binding->created)
                         ? can_send(job, binding->created, &binding->is_sent)
                         : SUCCESS;
    for (size_t i = 0; !result && binding->is_sent && i < outputs->count; i++) {
        const spw_output file = outputs_file(job, &outputs->items[i]);
        if (file.array == binding->created)
            result = job_add_to_snapshot(job, &file, &job->saving);
    }
    return result;
}

outcome sending_announce(job *job) {
    outcome result = SUCCESS;
    for (size_t i = 0; !result && i < job->binding_count; i++) {
        job_binding *each = &job->bindings[i];
        /* The last binding of a map or a reduction is its result. */
        bool is_output = job->request->form != FORM_RUN && i + 1 == job->binding_count;
        for (size_t k = 0; outputs_at(job->request, k); k++)
            is_output |= outputs_array(job, outputs_at(job->request, k)) == each->created;
        if (each->created && is_output)
            result = send_if_worthwhile(job, each);
        const bool is_kept = is_output && !each->is_sent;
        if (!result && each->created && (is_kept || !job->checkpoint))
            result = check(is_kept ? spw_array_prefetch(each->created)
                                   : spw_array_discard(each->created),
                           each->name);
    }
    return result;
}

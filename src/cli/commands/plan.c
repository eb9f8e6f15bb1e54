/* `spillway plan` runs a job in a dry context, and explains what a real run would do. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/commands/commands.h"
#include "cli/commands/devices.h"
#include "cli/commands/options.h"
#include "cli/commands/run.h"
#include "cli/job/outputs.h"
#include "cli/job/signals.h"
#include "cli/job/steps.h"
#include "cli/output/report.h"

#define LABEL "  %-13s "
#define ARRAY_FORMAT "  %-13s %10s  %10s  %11s  %10s  %s\n"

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

static bool cpu_is_faster(const spw_plan *plan) {
    return plan->bus_is_limit && plan->cpu_seconds < plan->seconds;
}

static double steps_a_transfer(const job *job, const spw_plan *plan) {
    return (double)plan->launches_a_pass / (double)job->kernel_count;
}

static json_t *figure_or_null(spw_figure figure) {
    return figure.basis ? json_integer(as_json_int(figure.value)) : json_null();
}

static json_t *describe_kernel(const spw_kernel_plan *kernel) {
    // clang-format off
    return json_pack("{ss so so so ss sI so so ss?}",
        "name", kernel->name,
        "global", as_json_list(kernel->global, kernel->dimensions),
        "local", as_json_list(kernel->local, kernel->dimensions),
        "groups", as_json_list(kernel->groups, kernel->dimensions),
        "local_reason", kernel->local_reason,
        "cut", as_json_int(kernel->cut),
        "local_bytes", figure_or_null(kernel->local_bytes),
        "resident_groups", figure_or_null(kernel->resident_groups),
        "resident_limit", kernel->resident_limit);
    // clang-format on
}

static outcome print_json(const job *job) {
    const spw_plan *plan = spw_context_plan(job->context);
    const spw_report *totals = spw_context_report(job->context);
    json_t *kernels = json_array();
    for (size_t i = 0; i < plan->kernel_count; i++)
        kernels = with_item(kernels, describe_kernel(plan->kernels[i]));
    json_t *first = json_array_get(kernels, 0);
    // clang-format off
    return save_json(json_pack("{si ss so sO sO sI so sI sI sI sf sI sI sI sI so sf ss sf sf sf sb sb}",
        "schema", SCHEMA_VERSION,
        "device", totals->device->id,
        "device_name", as_json_string(totals->device->name),
        "local", json_object_get(first, "local"),
        "local_bytes", json_object_get(first, "local_bytes"),
        "local_limit_bytes", as_json_int(totals->device->local_bytes),
        "kernels", kernels,
        "launches", as_json_int(totals->launches_recorded),
        "passes", as_json_int(totals->passes),
        "tiles", as_json_int(totals->tiles),
        "steps_per_transfer", steps_a_transfer(job, plan),
        "budget_bytes", as_json_int(totals->budget_bytes),
        "peak_device_bytes", as_json_int(totals->peak_device_bytes),
        "bytes_to_device", as_json_int(totals->bytes_to_device),
        "bytes_from_device", as_json_int(totals->bytes_from_device),
        "arrays", report_describe_arrays(job),
        "seconds", plan->seconds,
        "seconds_basis", basis_name(plan->basis),
        "kernel_seconds", plan->kernel_seconds,
        "bus_seconds", plan->bus_seconds,
        "host_seconds", plan->host_seconds,
        "bus_is_limit", plan->bus_is_limit,
        "cpu_is_faster", cpu_is_faster(plan)), "-");
    // clang-format on
}

static void print_sizes(const char *label, const uint64_t *sizes, size_t dimensions) {
    (void)printf(LABEL, label);
    for (size_t d = 0; d < dimensions; d++)
        (void)printf("%s%" PRIu64, d ? " x " : "", sizes[d]);
}

/* Works the index out for a work-item well inside the range, along the widest side of a group. */
static void print_worked_index(const spw_kernel_plan *kernel, bool is_cuda) {
    size_t d = 0;
    for (size_t other = 1; other < kernel->dimensions; other++)
        d = kernel->local[other] > kernel->local[d] ? other : d;
    if (kernel->global[d] == 0)
        return;
    uint64_t index = (kernel->global[d] - 1) / 3 * 2, size = kernel->local[d];
    char axis = "xyz"[d];
    (void)printf(LABEL, "global index");
    if (is_cuda)
        (void)printf("blockIdx.%c * blockDim.%c + threadIdx.%c\n", axis, axis, axis);
    else
        (void)printf("get_global_id(%zu) = get_group_id(%zu) * get_local_size(%zu) + "
                     "get_local_id(%zu)\n",
                     d, d, d, d);
    (void)printf(LABEL "item %" PRIu64 " of group %" PRIu64 " is %" PRIu64 " * %" PRIu64
                       " + %" PRIu64 " = %" PRIu64 "\n",
                 "", index % size, index / size, index / size, size, index % size, index);
}

static void print_group_resources(const spw_kernel_plan *kernel, const spw_device_info *device) {
    (void)printf(LABEL "%s of the %s that a group may have\n", "local memory",
                 kernel->local_bytes.basis ? sized(kernel->local_bytes.value).text
                                           : "an unknown part",
                 sized(device->local_bytes).text);
    (void)printf(LABEL "that limit is separate from the %" PRIu64
                       " work-items that a group may have\n",
                 "", device->max_group_size);
    if (kernel->resident_groups.basis)
        (void)printf(LABEL "%s on each of %" PRIu32 " compute units, limited by %s\n", "at a time",
                     count_phrase(kernel->resident_groups.value, "group", "groups").text,
                     device->compute_units, kernel->resident_limit);
    else
        (void)printf(LABEL "the device does not tell how many groups a compute unit holds\n",
                     "at a time");
}

static void print_kernel(const spw_kernel_plan *kernel, const spw_device_info *device) {
    (void)printf("%s on %s (%s)\n", kernel->name, device->id, device->name);
    print_sizes("work-items", kernel->global, kernel->dimensions);
    (void)printf(", cut along dimension %zu\n", kernel->cut);
    print_sizes("group size", kernel->local, kernel->dimensions);
    (void)printf(": %s\n", kernel->local_reason);
    print_sizes("groups", kernel->groups, kernel->dimensions);
    (void)putchar('\n');
    print_worked_index(kernel, starts_with(device->id, "cuda"));
    print_group_resources(kernel, device);
    (void)putchar('\n');
}

static void print_data(const job *job, const spw_plan *plan) {
    const spw_report *totals = spw_context_report(job->context);
    (void)printf("%s in %s and %s; up to %.4g steps a transfer\n",
                 count_phrase(totals->launches_recorded, "launch", "launches").text,
                 count_phrase(totals->passes, "pass", "passes").text,
                 count_phrase(totals->tiles, "tile", "tiles").text, steps_a_transfer(job, plan));
    (void)printf(ARRAY_FORMAT, "array", "size", "to device", "from device", "resident", "lives");
    for (const job_binding *each = job->bindings; each < job->bindings + job->binding_count;
         each++) {
        if (!each->created)
            continue;
        const spw_array_info row = report_array_row(each);
        (void)printf(ARRAY_FORMAT, each->name, sized(row.bytes).text,
                     report_traffic_size(row.bytes_to_device, row.traffic_unknown).text,
                     report_traffic_size(row.bytes_from_device, row.traffic_unknown).text,
                     sized(row.resident_bytes).text, report_whereabouts(&row));
    }
    const char *least = report_explain_unknown_traffic(job, stdout) ? "at least " : "";
    (void)printf(LABEL "%s%s up, %s down\n", "bus", least, sized(totals->bytes_to_device).text,
                 sized(totals->bytes_from_device).text);
    (void)printf(LABEL "at most %s of a budget of %s\n\n", "device memory",
                 sized(totals->peak_device_bytes).text, sized(totals->budget_bytes).text);
}

static void print_forecast(const spw_plan *plan) {
    (void)printf("About %s, without compiling and saving (%s)\n", time_phrase(plan->seconds).text,
                 plan->basis == SPW_BASIS_MEASURED ? "from a sample"
                                                   : "if kernels run at the speed of memory");
    (void)printf(LABEL "kernels %s, transfers %s, the host's reading and staging %s\n", "busy",
                 time_phrase(plan->kernel_seconds).text, time_phrase(plan->bus_seconds).text,
                 time_phrase(plan->host_seconds).text);
    if (plan->bus_is_limit)
        (void)puts("  The bus, with the host's work of feeding it, is the limit: not the kernels.");
    if (cpu_is_faster(plan))
        (void)printf("  The CPU would probably be faster, at about %s; OpenCL kernels run there "
                     "with --device cpu.\n",
                     time_phrase(plan->cpu_seconds).text);
}

static outcome print_explanation(const job *job) {
    const spw_plan *plan = spw_context_plan(job->context);
    for (size_t i = 0; i < plan->kernel_count; i++)
        print_kernel(plan->kernels[i], spw_context_report(job->context)->device);
    print_data(job, plan);
    print_forecast(plan);
    return flush_standard_output();
}

static bool on_progress(void *user, const spw_report *report) {
    (void)user;
    (void)report;
    return !signals_interrupted();
}

static outcome plan_in_context(const plan_request *asked, const recorded_devices *devices) {
    const spw_options options = {.size = sizeof options,
                                 .device = asked->run.device,
                                 .memory = asked->run.memory,
                                 .host_memory = asked->run.host_memory,
                                 .note = asked->run.quiet ? NULL : say_library_note,
                                 .progress = on_progress};
    const spw_dry_options dry = {sizeof dry, asked->skip_sample, devices->list,
                                 sizeof(spw_device_info)};
    spw_context *context = NULL;
    outcome result = check(spw_context_create_dry(&options, &dry, &context), NULL);
    if (result)
        return result;
    job job;
    uint64_t steps = 0;
    result = job_init(&job, &asked->run, context);
    if (!result)
        result = outputs_check_names(&job);
    if (!result)
        result = prepare_steps(&job, &steps);
    if (!result)
        result = steps_run(&job, steps, false);
    if (!result)
        result = outputs_count_downloads(&job);
    if (!result)
        result = asked->as_json ? print_json(&job) : print_explanation(&job);
    job_free(&job);
    spw_context_destroy(context);
    return result;
}

outcome command_plan(char **words) {
    plan_request asked = {0};
    recorded_devices devices = {0};
    const command_option options[] = {{"--json", NULL, &asked.as_json},
                                      {"--no-sample", NULL, &asked.skip_sample},
                                      {"--recorded", take_text, &asked.recorded},
                                      {0}};
    /* The words that are left are those of `run`. */
    outcome result = SUCCESS;
    char **left = words;
    for (char **at = words; *at; at++)
        if (!option_take(options, &at, &result))
            *left++ = *at;
    *left = NULL;
    if (!result)
        result = request_parse(FORM_RUN, words, &asked.run);
    if (!result && asked.run.mpi)
        result =
            say_error(WRONG_COMMAND, "a plan is of one process; drop --mpi, and plan one slab");
    if (!result && !asked.run.help && asked.recorded)
        result = recorded_devices_read(asked.recorded, &devices);
    if (!result)
        result = asked.run.help ? print_help(help) : plan_in_context(&asked, &devices);
    recorded_devices_free(&devices);
    request_free(&asked.run);
    return result;
}

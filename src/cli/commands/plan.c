/* `spillway plan` runs a job in a dry context, and explains what a real run would do. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/commands/commands.h"
#include "cli/job/outputs.h"
#include "cli/job/signals.h"
#include "cli/job/steps.h"
#include "cli/options.h"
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

static bool cpu_is_faster(const spw_plan *plan) {
    return plan->bus_is_limit && plan->cpu_seconds < plan->seconds;
}

static double steps_a_transfer(const job *job, const spw_plan *plan) {
    return (double)plan->launches_a_pass / (double)job->kernel_count;
}

static json_t *describe_kernel(const spw_kernel_plan *kernel) {
    spw_figure resident = kernel->resident_groups;
    // clang-format off
    return json_pack("{ss so so so ss sI so so ss?}",
        "name", kernel->name,
        "global", as_json_list(kernel->global, kernel->dimensions),
        "local", as_json_list(kernel->local, kernel->dimensions),
        "groups", as_json_list(kernel->groups, kernel->dimensions),
        "local_reason", kernel->local_reason,
        "cut", as_json_int(kernel->cut),
        "local_bytes", as_json_figure(kernel->local_bytes.value, kernel->local_bytes.basis),
        "resident_groups", as_json_figure(resident.value, resident.basis),
        "resident_limit", kernel->resident_limit);
    // clang-format on
}

static outcome print_json(const job *job) {
    const spw_plan *plan = spw_context_plan(job->context);
    const spw_report *totals = spw_context_report(job->context);
    json_t *kernels = json_array();
    for (size_t i = 0; i < plan->kernel_count; i++)
        kernels = with_item(kernels, describe_kernel(plan->kernels[i]));
    json_t *parts = json_object();
    for (size_t i = 0; i < plan->part_count; i++)
        parts = with_member(parts, plan->parts[i].name, json_real(plan->parts[i].seconds));
    json_t *first = json_array_get(kernels, 0);
    // clang-format off
    json_t *document = json_pack(
        "{si ss so sO sO sI so sI sI sI sf sI sI sI sI so so sf ss so sf sf sf sb sb}",
        "schema", SCHEMA_VERSION,
        "device", totals->device->id,
        "device_name", as_json_string(totals->device->name),
        "local", json_object_get(first, "local"),
        "local_bytes", json_object_get(first, "local_bytes"),
        "local_limit_bytes", as_json_int(totals->device->local_bytes),
        "kernels", kernels,
        "launches", as_json_int(job_launches(job)),
        "passes", as_json_int(totals->passes),
        "tiles", as_json_int(totals->tiles),
        "steps_per_transfer", steps_a_transfer(job, plan),
        "budget_bytes", as_json_int(totals->budget_bytes),
        "peak_device_bytes", as_json_int(totals->peak_device_bytes),
        "bytes_to_device", as_json_int(totals->bytes_to_device),
        "bytes_from_device", as_json_int(totals->bytes_from_device),
        "arrays", report_describe_arrays(job),
        "pass_ends", report_describe_pass_ends(job),
        "seconds", plan->seconds,
        "seconds_basis", basis_name(plan->basis),
        "seconds_parts", parts,
        "kernel_seconds", plan->kernel_seconds,
        "bus_seconds", plan->bus_seconds,
        "host_seconds", plan->host_seconds,
        "bus_is_limit", plan->bus_is_limit,
        "cpu_is_faster", cpu_is_faster(plan));
    // clang-format on
    return save_json(document, "-");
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

static void print_kernel(const spw_kernel_plan *kernel, const spw_device_info *device) {
    (void)printf("%s on %s (%s)\n", kernel->name, device->id, device->name);
    print_sizes("work-items", kernel->global, kernel->dimensions);
    (void)printf(", cut along dimension %zu\n", kernel->cut);
    print_sizes("group size", kernel->local, kernel->dimensions);
    (void)printf(": %s\n", kernel->local_reason);
    print_sizes("groups", kernel->groups, kernel->dimensions);
    (void)putchar('\n');
    print_worked_index(kernel, starts_with(device->id, "cuda"));
    (void)printf(LABEL "%s of the %s that a group may have\n", "local memory",
                 kernel->local_bytes.basis ? sized(kernel->local_bytes.value).text
                                           : "an unknown part",
                 sized(device->local_bytes).text);
    (void)printf(LABEL "that limit is separate from the %" PRIu64
                       " work-items that a group may have\n",
                 "", device->max_group_size);
    if (kernel->resident_groups.basis)
        (void)printf(LABEL "%s on each of %" PRIu32 " compute units, limited by %s\n\n",
                     "at a time",
                     count_phrase(kernel->resident_groups.value, "group", "groups").text,
                     device->compute_units, kernel->resident_limit);
    else
        (void)printf(LABEL "the device does not tell how many groups a compute unit holds\n\n",
                     "at a time");
}

/* Rounds a part to whole steps so that all parts add up to `total` steps. Each is rounded down, and
 * the steps that are then missing go to the parts that lost most. */
static double rounded_part(const spw_plan *plan, size_t index, double step, double total) {
    double own, missing = total, rank = 0;
    const double own_loss = modf(plan->parts[index].seconds / step, &own);
    for (size_t i = 0; i < plan->part_count; i++) {
        double whole, loss = modf(plan->parts[i].seconds / step, &whole);
        missing -= whole;
        rank += loss > own_loss || (loss == own_loss && i < index);
    }
    return own + (rank < missing);
}

/* The total has three digits, or whole seconds, and the parts have its unit and its decimals. */
static void print_forecast(const spw_plan *plan) {
    const bool is_short = plan->seconds < 1;
    const char *unit = is_short ? "ms" : "s";
    const double unit_seconds = is_short ? 1e-3 : 1, amount = plan->seconds / unit_seconds;
    const int decimals = (amount < 100) + (amount < 10) + (amount < 1);
    const double last_digit = pow(10, -decimals), step = last_digit * unit_seconds;
    const double total = round(plan->seconds / step);
    (void)printf("About %.*f %s", decimals, total * last_digit, unit);
    if (total * step >= 60)
        (void)printf(", or %s", time_phrase(total * step).text);
    (void)printf(", without compiling and saving (%s). That is the sum of:\n",
                 plan->basis == SPW_BASIS_MEASURED ? "from a sample"
                                                   : "if kernels run at the speed of memory");
    size_t largest = 0;
    for (size_t i = 0; i < plan->part_count; i++) {
        const double steps = rounded_part(plan, i, step, total);
        largest = plan->parts[i].seconds > plan->parts[largest].seconds ? i : largest;
        if (steps > 0 || i == 0)
            (void)printf(LABEL "%7.*f %-2s  %s\n", plan->parts[i].name, decimals,
                         steps * last_digit, unit, plan->parts[i].meaning);
    }
    if (plan->part_count)
        (void)printf("  The largest part is %s%s%s.\n", largest ? "" : "the ",
                     plan->parts[largest].name, largest ? ", not the kernels" : "");
    if (cpu_is_faster(plan))
        (void)printf("  The CPU would probably be faster, at about %s; OpenCL kernels run there "
                     "with --device cpu.\n",
                     time_phrase(plan->cpu_seconds).text);
}

static outcome print_explanation(const job *job) {
    const spw_plan *plan = spw_context_plan(job->context);
    const spw_report *totals = spw_context_report(job->context);
    for (size_t i = 0; i < plan->kernel_count; i++)
        print_kernel(plan->kernels[i], totals->device);
    const double steps = steps_a_transfer(job, plan);
    (void)printf("%s in %s and %s; up to %.4g step%s a transfer\n",
                 count_phrase(job_launches(job), "launch", "launches").text,
                 count_phrase(totals->passes, "pass", "passes").text,
                 count_phrase(totals->tiles, "tile", "tiles").text, steps, steps == 1 ? "" : "s");
    report_list_pass_ends(job, stdout);
    (void)printf(ARRAY_FORMAT, "array", "size", "to device", "from device", "resident", "lives");
    for (array_row row = {0}; report_next_row(job, &row);)
        (void)printf(ARRAY_FORMAT, row.name, sized(row.info.bytes).text, row.up.text, row.down.text,
                     sized(row.info.resident_bytes).text, row.whereabouts);
    (void)printf(LABEL, "access");
    report_list_access(job, stdout);
    const char *least = report_explain_unknown_traffic(job, stdout) ? "at least " : "";
    (void)printf(LABEL "%s%s up, %s down\n", "bus", least, sized(totals->bytes_to_device).text,
                 sized(totals->bytes_from_device).text);
    (void)printf(LABEL "at most %s of a budget of %s\n\n", "device memory",
                 sized(totals->peak_device_bytes).text, sized(totals->budget_bytes).text);
    print_forecast(plan);
    return flush_standard_output();
}

static bool on_progress(void *user, const spw_report *report) {
    (void)user;
    (void)report;
    return !signals_interrupted();
}

static outcome plan_in_context(const request *asked, const spw_dry_options *dry, bool as_json) {
    const spw_options options = {.size = sizeof options,
                                 .device = asked->device,
                                 .memory = asked->memory,
                                 .host_memory = asked->host_memory,
                                 .note = asked->quiet ? NULL : say_library_note,
                                 .progress = on_progress};
    spw_context *context = NULL;
    outcome result = check(spw_context_create_dry(&options, dry, &context), NULL);
    if (result)
        return result;
    job job;
    result = job_init(&job, asked, context);
    if (!result)
        result = outputs_check_names(&job);
    if (!result)
        result = steps_perform(&job, false);
    if (!result)
        result = outputs_save(&job, true);
    if (!result)
        result = as_json ? print_json(&job) : print_explanation(&job);
    job_free(&job);
    spw_context_destroy(context);
    return result;
}

outcome command_plan(char **words) {
    const char *recording = NULL;
    const spw_device_info **devices = NULL;
    bool as_json = false, skip_sample = false;
    const command_option options[] = {{"--json", NULL, &as_json},
                                      {"--no-sample", NULL, &skip_sample},
                                      {"--recorded", take_text, &recording},
                                      {0}};
    /* The words that are left are those of `run`. None of the options above can fail. */
    outcome result = SUCCESS;
    char **left = words;
    for (char **at = words; *at; at++)
        if (!option_take(options, &at, &result))
            *left++ = *at;
    *left = NULL;
    request asked;
    result = request_parse(FORM_RUN, words, &asked);
    if (!result && asked.mpi)
        result =
            say_error(WRONG_COMMAND, "a plan is of one process; drop --mpi, and plan one slab");
    if (!result && !asked.help && recording)
        result = recorded_devices_read(recording, &devices);
    const spw_dry_options dry = {sizeof dry, skip_sample, devices, sizeof(spw_device_info)};
    if (!result)
        result = asked.help ? print_help(help) : plan_in_context(&asked, &dry, as_json);
    free(devices);
    request_free(&asked);
    return result;
}

#include "cli/output/explanation.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/output/report.h"
#include "cli/units.h"
#include "cli/words.h"

#define LABEL "  %-13s "
#define ARRAY_FORMAT "  %-13s %10s  %10s  %11s  %10s  %s\n"

static bool cpu_is_faster(const spw_plan *plan) {
    return plan->bus_is_limit && plan->cpu_seconds < plan->seconds;
}

static double steps_a_transfer(const job *job, const spw_plan *plan) {
    return (double)plan->launches_a_pass / (double)job->stage_count;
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

outcome explanation_print_json(const job *job) {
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

/* For an item well inside the range, in the dimension in which groups are widest. */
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
                 kernel->local_bytes.basis ? size_phrase(kernel->local_bytes.value).text
                                           : "an unknown part",
                 size_phrase(device->local_bytes).text);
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
    print_worked_index(kernel, after_prefix(device->id, "cuda"));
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
    for (const binding *each = job->bindings; each < job->bindings + job->binding_count; each++) {
        if (!each->created)
            continue;
        const spw_array_info row = report_array_row(each);
        (void)printf(ARRAY_FORMAT, each->name, size_phrase(row.bytes).text,
                     report_traffic_phrase(row.bytes_to_device, row.traffic_unknown).text,
                     report_traffic_phrase(row.bytes_from_device, row.traffic_unknown).text,
                     size_phrase(row.resident_bytes).text, report_whereabouts(&row));
    }
    const char *least = report_explain_unknown_traffic(job, stdout) ? "at least " : "";
    (void)printf(LABEL "%s%s up, %s down\n", "bus", least,
                 size_phrase(totals->bytes_to_device).text,
                 size_phrase(totals->bytes_from_device).text);
    (void)printf(LABEL "at most %s of a budget of %s\n\n", "device memory",
                 size_phrase(totals->peak_device_bytes).text,
                 size_phrase(totals->budget_bytes).text);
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

outcome explanation_print(const job *job) {
    const spw_plan *plan = spw_context_plan(job->context);
    for (size_t i = 0; i < plan->kernel_count; i++)
        print_kernel(plan->kernels[i], spw_context_report(job->context)->device);
    print_data(job, plan);
    print_forecast(plan);
    return flush_standard_output();
}

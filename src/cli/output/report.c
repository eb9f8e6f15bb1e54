#include "cli/output/report.h"

#include <stdio.h>
#include <string.h>

#include "cli/job/cluster.h"
#include "cli/output/json.h"
#include "cli/output/phrases.h"

#define PARTIAL_RESULTS "(partial results)"
#define ROW_FORMAT "  %-*s  %10s  %10s  %11s  %s%s\n"

static const char *place_name(spw_place place) {
    static const char *const names[] = {
        [SPW_PLACE_UNUSED] = "unused",
        [SPW_PLACE_DEVICE] = "device",
        [SPW_PLACE_STREAMED] = "streamed",
        [SPW_PLACE_HOST] = "host",
    };
    return (size_t)place < COUNT_OF(names) ? names[place] : "unknown";
}

static const char *backing_name(spw_backing backing) {
    static const char *const names[] = {
        [SPW_BACKING_NONE] = "none",       [SPW_BACKING_FILE] = "file",
        [SPW_BACKING_MEMORY] = "memory",   [SPW_BACKING_PINNED] = "pinned",
        [SPW_BACKING_SCRATCH] = "scratch",
    };
    return (size_t)backing < COUNT_OF(names) ? names[backing] : "unknown";
}

spw_array_info report_array_row(const job_binding *array) {
    spw_array_info row = *spw_array_description(array->created);
    const spw_array_info *last = spw_array_description(array->held);
    row.bytes_from_device = last->bytes_from_device;
    row.traffic_unknown |= last->traffic_unknown;
    return row;
}

size_text report_traffic_size(uint64_t bytes, bool unknown) {
    return unknown ? (size_text){"unknown"} : sized(bytes);
}

/* A reduction's partial results have no binding, but travel when the budget is small. Their traffic
 * is what the totals have beyond the bindings' rows. Returns false if there is no such traffic. */
static bool find_partial_results(const job *job, spw_array_info *row) {
    const spw_report *totals = spw_context_report(job->context);
    uint64_t up = 0, down = 0;
    for (size_t i = 0; i < job->binding_count; i++)
        if (job->bindings[i].created) {
            spw_array_info bound = report_array_row(&job->bindings[i]);
            up += bound.bytes_to_device;
            down += bound.bytes_from_device;
        }
    if (job->request->form != FORM_REDUCE || totals->bytes_to_device < up ||
        totals->bytes_from_device <= down)
        return false;
    *row = (spw_array_info){.bytes = totals->bytes_from_device - down,
                            .place = SPW_PLACE_STREAMED,
                            .bytes_to_device = totals->bytes_to_device - up,
                            .bytes_from_device = totals->bytes_from_device - down};
    return true;
}

static json_t *describe_array(const char *name, spw_array_info info) {
    // clang-format off
    return json_pack("{ss sI ss ss sI sI sI sb}",
        "name", name,
        "bytes", as_json_int(info.bytes),
        "place", place_name(info.place),
        "backing", backing_name(info.backing),
        "resident_bytes", as_json_int(info.resident_bytes),
        "bytes_to_device", as_json_int(info.bytes_to_device),
        "bytes_from_device", as_json_int(info.bytes_from_device),
        "traffic_unknown", info.traffic_unknown);
    // clang-format on
}

json_t *report_describe_arrays(const job *job) {
    json_t *arrays = json_array();
    for (size_t i = 0; i < job->binding_count; i++)
        if (job->bindings[i].created)
            arrays = with_item(
                arrays, describe_array(job->bindings[i].name, report_array_row(&job->bindings[i])));
    spw_array_info partial;
    if (find_partial_results(job, &partial))
        arrays = with_item(arrays, describe_array(PARTIAL_RESULTS, partial));
    return arrays;
}

static json_t *describe_devices(const job *job) {
    json_t *devices = json_array();
    const spw_device_report *each;
    for (size_t i = 0; (each = spw_context_device_report(job->context, i)); i++)
        // clang-format off
        devices = with_item(devices, json_pack("{ss so sf sI sI sI sI sI sb}",
            "id", each->device->id,
            "name", as_json_string(each->device->name),
            "launches", each->launches,
            "tiles", as_json_int(each->tiles),
            "budget_bytes", as_json_int(each->budget_bytes),
            "peak_device_bytes", as_json_int(each->peak_device_bytes),
            "bytes_to_device", as_json_int(each->bytes_to_device),
            "bytes_from_device", as_json_int(each->bytes_from_device),
            "failed", each->failed));
    // clang-format on
    return devices;
}

outcome report_open(const job *job, atomic_file *file) {
    outcome result = document_open(file, job->request->report, FILE_JSON);
    return result ? result
                  : check_base(atomic_file_reserve(file, (64 + job->binding_count) * KIB), NULL);
}

outcome report_save(const job *job, atomic_file *file) {
    const spw_report *totals = spw_context_report(job->context);
    // clang-format off
    json_t *document = json_pack("{si ss so sf sf sI sI sI sI sI sI sI sI sI so so}",
        "schema", SCHEMA_VERSION,
        "device", totals->device->id,
        "device_name", as_json_string(totals->device->name),
        "seconds", totals->seconds,
        "planning_seconds", totals->planning_seconds,
        "launches", as_json_int(totals->launches_recorded),
        "passes", as_json_int(totals->passes),
        "tiles", as_json_int(totals->tiles),
        "budget_bytes", as_json_int(totals->budget_bytes),
        "peak_device_bytes", as_json_int(totals->peak_device_bytes),
        "bytes_to_device", as_json_int(totals->bytes_to_device),
        "bytes_from_device", as_json_int(totals->bytes_from_device),
        "kernels_compiled", as_json_int(totals->kernels_compiled),
        "kernels_from_cache", as_json_int(totals->kernels_from_cache),
        "devices", describe_devices(job),
        "arrays", report_describe_arrays(job));
    // clang-format on
    return commit_json(cluster_with_ranks(document), file);
}

const char *report_whereabouts(const spw_array_info *info) {
    if (info->place != SPW_PLACE_STREAMED)
        return info->place == SPW_PLACE_DEVICE ? "on the device"
               : info->place == SPW_PLACE_HOST ? "in host memory, used in place"
                                               : "unused";
    switch (info->backing) {
    case SPW_BACKING_FILE:
        return "streamed from its file";
    case SPW_BACKING_MEMORY:
        return "streamed through host memory";
    case SPW_BACKING_PINNED:
        return "streamed through pinned memory";
    case SPW_BACKING_SCRATCH:
        return "streamed through a scratch file";
    default:
        return "streamed";
    }
}

static void summarize_array(const char *name, spw_array_info info, int name_columns) {
    phrase kept = {""};
    if (info.place == SPW_PLACE_STREAMED && info.resident_bytes)
        kept = phrase_printf(", %s kept on the device", sized(info.resident_bytes).text);
    (void)fprintf(stderr, ROW_FORMAT, name_columns, name, sized(info.bytes).text,
                  report_traffic_size(info.bytes_to_device, info.traffic_unknown).text,
                  report_traffic_size(info.bytes_from_device, info.traffic_unknown).text,
                  report_whereabouts(&info), kept.text);
}

static void summarize_arrays(const job *job) {
    spw_array_info partial;
    bool has_partial = find_partial_results(job, &partial);
    size_t longest = strlen(has_partial ? PARTIAL_RESULTS : "array");
    for (size_t i = 0; i < job->binding_count; i++)
        if (job->bindings[i].created && strlen(job->bindings[i].name) > longest)
            longest = strlen(job->bindings[i].name);
    (void)fprintf(stderr, ROW_FORMAT, (int)longest, "array", "size", "to device", "from device",
                  "lived", "");
    for (size_t i = 0; i < job->binding_count; i++)
        if (job->bindings[i].created)
            summarize_array(job->bindings[i].name, report_array_row(&job->bindings[i]),
                            (int)longest);
    if (has_partial)
        summarize_array(PARTIAL_RESULTS, partial, (int)longest);
}

bool report_explain_unknown_traffic(const job *job, FILE *out) {
    bool any = false;
    for (const job_binding *each = job->bindings; each < job->bindings + job->binding_count;
         each++) {
        if (!each->created || !report_array_row(each).traffic_unknown)
            continue;
        (void)fprintf(out, "%s%s", any ? ", " : "  traffic unknown for ", each->name);
        any = true;
    }
    if (any)
        (void)fputs(": without room on the device, kernels use such an array in host memory.\n"
                    "  On a card each access then crosses the bus, uncounted and slowly. Declare a "
                    "range to stream it, or raise --memory.\n",
                    out);
    return any;
}

static void summarize_devices(const job *job) {
    double launches = (double)spw_context_report(job->context)->launches_recorded;
    const spw_device_report *each;
    for (size_t i = 0; (each = spw_context_device_report(job->context, i)); i++)
        (void)fprintf(stderr, "  %s (%s): %.0f%% of the work, %s up, %s down%s\n", each->device->id,
                      each->device->name, launches > 0 ? 100 * each->launches / launches : 0,
                      sized(each->bytes_to_device).text, sized(each->bytes_from_device).text,
                      each->failed ? "; failed" : "");
}

void report_summarize(const job *job) {
    const spw_report *totals = spw_context_report(job->context);
    bool several = spw_context_device_report(job->context, 1) != NULL;
    say("%s in %s on %s (%s)%s", count_phrase(totals->launches_recorded, "launch", "launches").text,
        time_phrase(totals->seconds).text, totals->device->id, totals->device->name,
        several ? " and others" : "");
    if (several)
        summarize_devices(job);
    summarize_arrays(job);
    const char *least = report_explain_unknown_traffic(job, stderr) ? "at least " : "";
    double bytes = (double)totals->bytes_to_device + (double)totals->bytes_from_device;
    (void)fprintf(stderr, "  bus: %s%s up, %s down, %s; %s, %s\n", least,
                  sized(totals->bytes_to_device).text, sized(totals->bytes_from_device).text,
                  rate_phrase(totals->seconds > 0 ? bytes / totals->seconds : 0).text,
                  count_phrase(totals->passes, "pass", "passes").text,
                  count_phrase(totals->tiles, "tile", "tiles").text);
    (void)fprintf(stderr, "  device memory: at most %s of a budget of %s\n",
                  sized(totals->peak_device_bytes).text, sized(totals->budget_bytes).text);
}

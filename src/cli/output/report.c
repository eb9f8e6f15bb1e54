#include "cli/output/report.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/system.h"
#include "cli/job/cluster.h"

#define ROW_FORMAT "  %-*s  %10s  %10s  %11s  %s%s\n"

enum {
    MOST_LISTED_LAUNCHES = 6
};

static double started;

void report_start_clock(void) {
    started = system_seconds();
}

static double process_seconds(void) {
    return system_seconds() - started;
}

static const char *const place_names[] = {
    [SPW_PLACE_UNUSED] = "unused",
    [SPW_PLACE_DEVICE] = "device",
    [SPW_PLACE_STREAMED] = "streamed",
    [SPW_PLACE_HOST] = "host",
};

static const char *const backing_names[] = {
    [SPW_BACKING_NONE] = "none",       [SPW_BACKING_FILE] = "file",
    [SPW_BACKING_MEMORY] = "memory",   [SPW_BACKING_PINNED] = "pinned",
    [SPW_BACKING_SCRATCH] = "scratch",
};

static const char *const assurance_names[] = {
    [SPW_ASSURANCE_PROVED] = "proved",   [SPW_ASSURANCE_INFERRED] = "inferred",
    [SPW_ASSURANCE_SAMPLED] = "sampled", [SPW_ASSURANCE_TRUSTED] = "trusted",
    [SPW_ASSURANCE_WHOLE] = "whole",
};

static const char *whereabouts(const spw_array_info *info) {
    static const char *const streamed[] = {
        [SPW_BACKING_NONE] = "streamed",
        [SPW_BACKING_FILE] = "streamed from its file",
        [SPW_BACKING_MEMORY] = "streamed through host memory",
        [SPW_BACKING_PINNED] = "streamed through pinned memory",
        [SPW_BACKING_SCRATCH] = "streamed through a scratch file",
    };
    return info->place == SPW_PLACE_STREAMED ? NAME_IN(streamed, info->backing, "streamed")
           : info->place == SPW_PLACE_DEVICE ? "on the device"
           : info->place == SPW_PLACE_HOST   ? "in host memory, used in place"
                                             : "unused";
}

bool report_next_row(const job *job, array_row *row) {
    const spw_report *totals = spw_context_report(job->context);
    spw_array_info *info = &row->info;
    while (row->next < job->binding_count && !job->bindings[row->next].created)
        row->next++;
    if (row->next < job->binding_count) {
        const job_binding *array = &job->bindings[row->next++];
        const spw_array_info *last = spw_array_description(array->held);
        row->name = array->name;
        *info = *spw_array_description(array->created);
        info->bytes_from_device = last->bytes_from_device;
        info->traffic_unknown |= last->traffic_unknown;
    } else if (job->request->form == FORM_REDUCE && totals->bytes_to_device >= row->all_up &&
               totals->bytes_from_device > row->all_down) {
        /* A reduction's partial results have no binding, but travel when the budget is small. Their
         * traffic is what the totals have beyond the other rows. */
        row->name = "(partial results)";
        *info = (spw_array_info){.bytes = totals->bytes_from_device - row->all_down,
                                 .place = SPW_PLACE_STREAMED,
                                 .bytes_to_device = totals->bytes_to_device - row->all_up,
                                 .bytes_from_device = totals->bytes_from_device - row->all_down};
    } else {
        return false;
    }
    row->all_up += info->bytes_to_device;
    row->all_down += info->bytes_from_device;
    row->up = info->traffic_unknown ? (size_text){"unknown"} : sized(info->bytes_to_device);
    row->down = info->traffic_unknown ? (size_text){"unknown"} : sized(info->bytes_from_device);
    row->whereabouts = whereabouts(info);
    return true;
}

json_t *report_describe_arrays(const job *job) {
    json_t *arrays = json_array();
    for (array_row row = {0}; report_next_row(job, &row);)
        // clang-format off
        arrays = with_item(arrays, json_pack("{ss sI ss ss sI sI sI sb ss}",
            "name", row.name,
            "bytes", as_json_int(row.info.bytes),
            "place", NAME_IN(place_names, row.info.place, "unknown"),
            "backing", NAME_IN(backing_names, row.info.backing, "unknown"),
            "resident_bytes", as_json_int(row.info.resident_bytes),
            "bytes_to_device", as_json_int(row.info.bytes_to_device),
            "bytes_from_device", as_json_int(row.info.bytes_from_device),
            "traffic_unknown", row.info.traffic_unknown,
            "access", NAME_IN(assurance_names, row.info.access, "unknown")));
    // clang-format on
    return arrays;
}

json_t *report_describe_pass_ends(const job *job) {
    json_t *ends = json_array();
    const spw_pass_end *each;
    for (size_t i = 0; (each = spw_context_pass_end(job->context, i)); i++)
        ends = with_item(ends, json_pack("{sI so so}", "launch", as_json_int(each->launch),
                                         "kernel", as_json_string(each->kernel), "reason",
                                         as_json_string(each->reason)));
    return ends;
}

static bool end_alike(const spw_pass_end *a, const spw_pass_end *b) {
    return same_string(a->kernel, b->kernel) && same_string(a->reason, b->reason);
}

/* Prints one line for all passes that ended as this one did, unless an earlier pass has that line.
 */
static void list_passes_like(const spw_context *context, size_t first, FILE *out) {
    const spw_pass_end *own = spw_context_pass_end(context, first), *each;
    for (size_t i = 0; i < first; i++)
        if (end_alike(own, spw_context_pass_end(context, i)))
            return;
    size_t count = 0;
    for (size_t i = first; (each = spw_context_pass_end(context, i)); i++)
        count += end_alike(own, each);
    (void)fprintf(out, "  %s ended %s (launch ", own->kernel,
                  count_phrase(count, "pass", "passes").text);
    /* A launch that shares no pass ends both its own and the one before. */
    uint64_t latest = 0;
    for (size_t i = first, listed = 0;
         listed <= MOST_LISTED_LAUNCHES && (each = spw_context_pass_end(context, i)); i++) {
        if (!end_alike(own, each) || each->launch == latest)
            continue;
        latest = each->launch;
        if (listed++ == MOST_LISTED_LAUNCHES)
            (void)fputs(" and so on", out);
        else
            (void)fprintf(out, "%s%" PRIu64, listed > 1 ? ", " : "", latest);
    }
    (void)fprintf(out, "), because %s\n", own->reason);
}

void report_list_pass_ends(const job *job, FILE *out) {
    const uint64_t passes = spw_context_report(job->context)->passes;
    size_t count = 0;
    for (; passes > 1 && spw_context_pass_end(job->context, count); count++)
        list_passes_like(job->context, count, out);
    if (count && count < passes)
        (void)fprintf(out, "  only the first %zu passes are listed\n", count);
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
                  : check_base(atomic_file_reserve(file, (320 + job->binding_count) * KIB));
}

outcome report_save(const job *job, atomic_file *file) {
    const spw_report *totals = spw_context_report(job->context);
    // clang-format off
    json_t *document = json_pack("{si ss so sf sf sf sI sI sI sI sI sI sI sI sI so so so}",
        "schema", SCHEMA_VERSION,
        "device", totals->device->id,
        "device_name", as_json_string(totals->device->name),
        "total_seconds", process_seconds(),
        "seconds", totals->seconds,
        "planning_seconds", totals->planning_seconds,
        "launches", as_json_int(job_launches(job)),
        "passes", as_json_int(totals->passes),
        "tiles", as_json_int(totals->tiles),
        "budget_bytes", as_json_int(totals->budget_bytes),
        "peak_device_bytes", as_json_int(totals->peak_device_bytes),
        "bytes_to_device", as_json_int(totals->bytes_to_device),
        "bytes_from_device", as_json_int(totals->bytes_from_device),
        "kernels_compiled", as_json_int(totals->kernels_compiled),
        "kernels_from_cache", as_json_int(totals->kernels_from_cache),
        "devices", describe_devices(job),
        "pass_ends", report_describe_pass_ends(job),
        "arrays", report_describe_arrays(job));
    // clang-format on
    document = cluster_with_ranks(document);
    outcome result = commit_json(document, file);
    json_decref(document);
    return result;
}

static void summarize_arrays(const job *job) {
    int columns = (int)strlen("array");
    for (array_row row = {0}; report_next_row(job, &row);)
        columns = (int)max_i64(columns, (int)strlen(row.name));
    (void)fprintf(stderr, ROW_FORMAT, columns, "array", "size", "to device", "from device", "lived",
                  "");
    for (array_row row = {0}; report_next_row(job, &row);) {
        phrase kept = {""};
        if (row.info.place == SPW_PLACE_STREAMED && row.info.resident_bytes)
            kept = phrase_printf(", %s kept on the device", sized(row.info.resident_bytes).text);
        (void)fprintf(stderr, ROW_FORMAT, columns, row.name, sized(row.info.bytes).text,
                      row.up.text, row.down.text, row.whereabouts, kept.text);
    }
}

void report_list_access(const job *job, FILE *out) {
    const char *joint = "";
    for (size_t kind = 0; kind < COUNT_OF(assurance_names); kind++) {
        size_t listed = 0;
        for (array_row row = {0}; report_next_row(job, &row);) {
            if (row.info.access != kind)
                continue;
            if (listed++)
                (void)fprintf(out, ", %s", row.name);
            else
                (void)fprintf(out, "%s%s for %s", joint, assurance_names[kind], row.name);
            joint = "; ";
        }
    }
    (void)fputc('\n', out);
}

bool report_explain_unknown_traffic(const job *job, FILE *out) {
    bool any = false;
    for (array_row row = {0}; report_next_row(job, &row); any |= row.info.traffic_unknown)
        if (row.info.traffic_unknown)
            (void)fprintf(out, "%s%s", any ? ", " : "  traffic unknown for ", row.name);
    if (any)
        (void)fputs(": without room on the device, kernels use such an array in host memory.\n"
                    "  On a card each access then crosses the bus, uncounted and slowly. Declare a "
                    "range to stream it, or raise --memory.\n",
                    out);
    return any;
}

void report_summarize(const job *job) {
    const spw_report *totals = spw_context_report(job->context);
    bool several = spw_context_device_report(job->context, 1) != NULL;
    const double seconds = process_seconds();
    say("%s in %s on %s (%s)%s", count_phrase(job_launches(job), "launch", "launches").text,
        time_phrase(seconds).text, totals->device->id, totals->device->name,
        several ? " and others" : "");
    double launches = (double)totals->launches_recorded;
    const spw_device_report *each;
    for (size_t i = 0; several && (each = spw_context_device_report(job->context, i)); i++)
        (void)fprintf(stderr, "  %s (%s): %.0f%% of the work, %s up, %s down%s\n", each->device->id,
                      each->device->name, launches > 0 ? 100 * each->launches / launches : 0,
                      sized(each->bytes_to_device).text, sized(each->bytes_from_device).text,
                      each->failed ? "; failed" : "");
    summarize_arrays(job);
    if (job->request->form == FORM_RUN) {
        (void)fputs("  access: ", stderr);
        report_list_access(job, stderr);
    }
    const char *least = report_explain_unknown_traffic(job, stderr) ? "at least " : "";
    double bytes = (double)totals->bytes_to_device + (double)totals->bytes_from_device;
    (void)fprintf(stderr, "  bus: %s%s up, %s down, %s; %s, %s\n", least,
                  sized(totals->bytes_to_device).text, sized(totals->bytes_from_device).text,
                  rate_phrase(totals->seconds > 0 ? bytes / totals->seconds : 0).text,
                  count_phrase(totals->passes, "pass", "passes").text,
                  count_phrase(totals->tiles, "tile", "tiles").text);
    report_list_pass_ends(job, stderr);
    (void)fprintf(stderr, "  time: %s running and streaming, %s starting, compiling and saving\n",
                  time_phrase(totals->seconds).text,
                  time_phrase(fmax(seconds - totals->seconds, 0)).text);
    (void)fprintf(stderr, "  device memory: at most %s of a budget of %s\n",
                  sized(totals->peak_device_bytes).text, sized(totals->budget_bytes).text);
}

/* `spillway probe`. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/output/json.h"
#include "cli/signals.h"
#include "cli/units.h"
#include "cli/words.h"

enum {
    CHART_ROWS = 16,
    CHART_COLUMNS = 40
};

static const char help[] =
    "usage: spillway probe [--device SPEC] [--limit SIZE] [--json]\n\n"
    "Fills a device for some seconds, and measures how much memory it really gives, whether that\n"
    "keeps what is written, where any excess goes, and how fast transfers are. Exits with 3 if\n"
    "memory is corrupt.\n\n"
    "  --device SPEC  gpu, cpu, opencl:N or cuda:N (default: the best GPU)\n"
    "  --limit SIZE   the most to allocate (default: three times the claimed size); at most half\n"
    "                 of the host's available memory is ever put at stake\n";

typedef enum unit {
    BYTES,
    RATE,
    YES_OR_NO
} unit;

#define FIELD(name) offsetof(spw_probe, name)

static const struct row {
    const char *key, *label;
    unit unit;
    size_t offset;
} rows[] = {
    {"free_bytes", "free memory", BYTES, FIELD(free_bytes)},
    {"largest_block_bytes", "largest block", BYTES, FIELD(largest_block_bytes)},
    {"allocatable_bytes", "total in smaller blocks", BYTES, FIELD(allocatable_bytes)},
    {"resident_bytes", "of that, on the device", BYTES, FIELD(resident_bytes)},
    {"corrupt_bytes", "corrupt", BYTES, FIELD(corrupt_bytes)},
    {"overcommits", "overcommits", YES_OR_NO, FIELD(overcommits)},
    {"system_fall_bytes", "system's free RAM fell by", BYTES, FIELD(system_fall_bytes)},
    {"process_growth_bytes", "this process grew by", BYTES, FIELD(process_growth_bytes)},
    {"unowned_bytes", "excess in no process's RAM", BYTES, FIELD(unowned_bytes)},
    {"pinned_up_rate", "pinned, to the device", RATE, FIELD(pinned.up)},
    {"pinned_down_rate", "pinned, from the device", RATE, FIELD(pinned.down)},
    {"pinned_both_rate", "pinned, each way at once", RATE, FIELD(pinned.both)},
    {"ordinary_up_rate", "ordinary, to the device", RATE, FIELD(ordinary.up)},
    {"ordinary_down_rate", "ordinary, from the device", RATE, FIELD(ordinary.down)},
    {"ordinary_both_rate", "ordinary, each way at once", RATE, FIELD(ordinary.both)},
};

static spw_figure figure_of(const spw_probe *probe, const struct row *row) {
    spw_figure figure;
    memcpy(&figure, (const char *)probe + row->offset, sizeof figure);
    return figure;
}

static json_t *describe_points(const spw_probe *probe) {
    json_t *points = json_array();
    for (const spw_probe_point *at = probe->points; at < probe->points + probe->point_count; at++)
        points = with_item(points,
                           json_pack("{sI sI}", "allocated_bytes", as_json_int(at->allocated_bytes),
                                     "rate", as_json_int(at->bytes_per_second)));
    return points;
}

static bool add_figure(json_t *document, const struct row *row, spw_figure figure) {
    json_t *value = !figure.basis            ? json_null()
                    : row->unit == YES_OR_NO ? json_boolean(figure.value)
                                             : json_integer(as_json_int(figure.value));
    return json_object_set_new(document, row->key, value) == 0 &&
           json_object_set_new(json_object_get(document, "basis"), row->key,
                               json_string(basis_name(figure.basis))) == 0;
}

static outcome print_json(const spw_probe *probe) {
    // clang-format off
    json_t *document = json_pack("{si ss so sI sI sI sb s{} so}",
        "schema", SCHEMA_VERSION,
        "device", probe->device->id,
        "device_name", as_json_string(probe->device->name),
        "global_bytes", as_json_int(probe->device->global_bytes),
        "max_alloc_bytes", as_json_int(probe->device->max_alloc_bytes),
        "limit_bytes", as_json_int(probe->limit_bytes),
        "refused", probe->refused,
        "basis",
        "bandwidth", describe_points(probe));
    // clang-format on
    for (const struct row *row = rows; document && row < rows + COUNT_OF(rows); row++)
        if (!add_figure(document, row, figure_of(probe, row))) {
            json_decref(document);
            document = NULL;
        }
    return save_json(document, "-");
}

static void print_figure(const char *label, unit unit, spw_figure figure) {
    phrase value = unit == RATE ? rate_phrase((double)figure.value) : size_phrase(figure.value);
    const char *answer = figure.value ? "yes" : "no";
    (void)printf("  %-27s %12s  %s\n", label,
                 !figure.basis       ? "?"
                 : unit == YES_OR_NO ? answer
                                     : value.text,
                 basis_name(figure.basis));
}

static void print_chart(const spw_probe *probe) {
    uint64_t best = 1;
    for (size_t i = 0; i < probe->point_count; i++)
        if (probe->points[i].bytes_per_second > best)
            best = probe->points[i].bytes_per_second;
    size_t shown = probe->point_count < CHART_ROWS ? probe->point_count : CHART_ROWS;
    if (shown)
        (void)puts("\nA kernel's bandwidth against bytes allocated (measured):");
    for (size_t row = 1; row <= shown; row++) {
        const spw_probe_point *point = &probe->points[row * probe->point_count / shown - 1];
        double rate = (double)point->bytes_per_second;
        char bar[CHART_COLUMNS + 1] = "";
        memset(bar, '#', 1 + (size_t)(rate / (double)best * (CHART_COLUMNS - 1)));
        (void)printf("  %10s  %-*s %s\n", size_phrase(point->allocated_bytes).text, CHART_COLUMNS,
                     bar, rate_phrase(rate).text);
    }
}

static const char *whereabouts_of_excess(const spw_probe *probe, uint64_t excess) {
    if (probe->unowned_bytes.value > excess / 2)
        return "in host RAM that belongs to no process (inferred)";
    if (probe->process_growth_bytes.value > excess / 2)
        return "in this process's host RAM (inferred)";
    return "in an unknown place: the host's RAM does not show it";
}

static void print_verdicts(const spw_probe *probe) {
    uint64_t excess = probe->allocatable_bytes.value - probe->resident_bytes.value;
    (void)putchar('\n');
    if (!probe->refused)
        (void)printf("The probe stopped before the device refused, to spare the host or at its "
                     "limit of %s;\nthe device may give more.\n",
                     size_phrase(probe->limit_bytes).text);
    if (probe->overcommits.value)
        (void)printf("The driver overcommits: %s lay %s.\n", size_phrase(excess).text,
                     whereabouts_of_excess(probe, excess));
    (void)puts(probe->corrupt_bytes.value
                   ? "Memory did NOT keep what was written. Do not trust results from this device."
                   : "Every byte kept what was written.");
}

static outcome print_report(const spw_probe *probe) {
    const spw_device_info *device = probe->device;
    (void)printf("%s (%s)\n", device->id, device->name);
    print_figure("total memory", BYTES, (spw_figure){device->global_bytes, SPW_BASIS_CLAIMED});
    print_figure("cap on one block", BYTES,
                 (spw_figure){device->max_alloc_bytes, SPW_BASIS_CLAIMED});
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++)
        print_figure(row->label, row->unit, figure_of(probe, row));
    print_chart(probe);
    print_verdicts(probe);
    return flush_standard_output();
}

typedef struct watcher {
    bool announced, on_terminal;
    uint64_t shown_bytes;
} watcher;

static bool on_progress(void *user, const spw_probe *so_far) {
    watcher *self = user;
    if (!self->announced)
        say("probing %s, which claims %s, with at most %s", so_far->device->id,
            size_phrase(so_far->device->global_bytes).text, size_phrase(so_far->limit_bytes).text);
    self->announced = true;
    if (self->on_terminal && so_far->allocatable_bytes.value != self->shown_bytes) {
        self->shown_bytes = so_far->allocatable_bytes.value;
        status_line_show(size_phrase(self->shown_bytes).text);
    }
    return !signals_interrupted();
}

static outcome measure(spw_probe_options options, bool as_json) {
    watcher watching = {.on_terminal = isatty(STDERR_FILENO)};
    options.user = &watching;
    options.progress = on_progress;
    spw_probe *probe = NULL;
    spw_status status = spw_probe_create(&options, &probe);
    outcome result = signals_interrupted() ? INTERRUPTED : check(status, NULL);
    status_line_clear();
    if (!result)
        result = as_json ? print_json(probe) : print_report(probe);
    if (!result && probe->corrupt_bytes.value)
        result = FINDING;
    spw_probe_destroy(probe);
    return result;
}

outcome command_probe(char **words) {
    spw_probe_options options = {.size = sizeof options};
    bool as_json = false;
    for (const char *value; *words; words++) {
        if (asks_for_help(*words)) {
            (void)fputs(help, stdout);
            return flush_standard_output();
        }
        if (same_string(*words, "--json"))
            as_json = true;
        else if ((value = take_option_value(&words, "--device")))
            options.device = value;
        else if (!(value = take_option_value(&words, "--limit")))
            return say_error(WRONG_COMMAND,
                             "'%s' is no option, or lacks its value; see `spillway probe --help`",
                             *words);
        else if (!parse_size(value, &options.limit_bytes) || !options.limit_bytes)
            return say_error(WRONG_COMMAND, "--limit %s: expected a size above zero, such as 4G",
                             value);
    }
    return measure(options, as_json);
}

/* `spillway probe` prints what the library's probe measures. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/system.h"
#include "cli/commands/commands.h"
#include "cli/job/signals.h"
#include "cli/options.h"
#include "cli/output/json.h"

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

static outcome print_json(const spw_probe *probe) {
    json_t *bases = json_object(), *points = json_array();
    for (const spw_probe_point *at = probe->points; at < probe->points + probe->point_count; at++)
        points = with_item(points,
                           json_pack("{sI sI}", "allocated_bytes", as_json_int(at->allocated_bytes),
                                     "rate", as_json_int(at->bytes_per_second)));
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++)
        bases = with_member(bases, row->key, json_string(basis_name(figure_of(probe, row).basis)));
    // clang-format off
    json_t *document = json_pack("{si ss so sI sI sI sb so so}",
        "schema", SCHEMA_VERSION,
        "device", probe->device->id,
        "device_name", as_json_string(probe->device->name),
        "global_bytes", as_json_int(probe->device->global_bytes),
        "max_alloc_bytes", as_json_int(probe->device->max_alloc_bytes),
        "limit_bytes", as_json_int(probe->limit_bytes),
        "refused", probe->refused,
        "basis", bases,
        "bandwidth", points);
    // clang-format on
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++) {
        spw_figure figure = figure_of(probe, row);
        bool is_boolean = figure.basis && row->unit == YES_OR_NO;
        document = with_member(document, row->key,
                               is_boolean ? json_boolean(figure.value)
                                          : as_json_figure(figure.value, figure.basis));
    }
    return save_json(document, "-");
}

/* ---- The report. Where the probe stopped first, a size says only that the device gives that much.
 */

static bool block_is_lower_bound(const spw_probe *probe) {
    return probe->largest_block_bytes.value == probe->limit_bytes &&
           probe->limit_bytes < probe->device->max_alloc_bytes;
}

static bool is_lower_bound(const spw_probe *probe, const struct row *row) {
    if (row->offset == FIELD(largest_block_bytes))
        return block_is_lower_bound(probe);
    bool is_total = row->offset == FIELD(allocatable_bytes) ||
                    (row->offset == FIELD(resident_bytes) &&
                     probe->resident_bytes.value == probe->allocatable_bytes.value);
    return is_total && !probe->refused;
}

static phrase size_phrase(uint64_t bytes, bool is_lower_bound) {
    return phrase_printf("%s%s", is_lower_bound ? "at least " : "", sized(bytes).text);
}

static void print_figure(const char *label, unit unit, spw_figure figure, bool is_lower_bound) {
    phrase value = unit == RATE    ? rate_phrase((double)figure.value)
                   : unit == BYTES ? size_phrase(figure.value, is_lower_bound)
                                   : phrase_printf("%s", figure.value ? "yes" : "no");
    (void)printf("  %-27s %19s  %s\n", label, figure.basis ? value.text : "?",
                 basis_name(figure.basis));
}

static void print_chart(const spw_probe *probe) {
    uint64_t best = 1;
    for (size_t i = 0; i < probe->point_count; i++)
        best = max_u64(best, probe->points[i].bytes_per_second);
    size_t shown = min_u64(probe->point_count, CHART_ROWS);
    if (shown)
        (void)puts("\nA kernel's bandwidth against bytes allocated (measured):");
    for (size_t row = 1; row <= shown; row++) {
        const spw_probe_point *point = &probe->points[row * probe->point_count / shown - 1];
        double rate = (double)point->bytes_per_second;
        char bar[CHART_COLUMNS + 1] = "";
        memset(bar, '#', 1 + (size_t)(rate / (double)best * (CHART_COLUMNS - 1)));
        (void)printf("  %10s  %-*s %s\n", sized(point->allocated_bytes).text, CHART_COLUMNS, bar,
                     rate_phrase(rate).text);
    }
}

static void tell_capacity(const spw_probe *probe) {
    const spw_device_info *device = probe->device;
    const uint64_t total = probe->allocatable_bytes.value, fast = probe->resident_bytes.value;
    const phrase given = size_phrase(total, !probe->refused);
    if (probe->corrupt_bytes.value)
        (void)printf("The device hands out %s, but that memory is not safe to use.\n", given.text);
    else
        (void)printf("You can use %s on this device, which claims %s.\n", given.text,
                     sized(device->global_bytes).text);
    if (!probe->refused)
        (void)printf("The probe stopped %s, so the device may give more.\n",
                     total == probe->limit_bytes ? "at its limit" : "early to spare the host");
    /* Without a cliff, the resident size is the total up to the claimed size. */
    if (fast != min_u64(total, device->global_bytes))
        (void)printf("Kernels became several times slower once more than %s was in use.\n",
                     sized(fast).text);
    if (device->unified_memory)
        (void)puts("The device's memory is the host's RAM, which other programs need too.");
}

static void tell_largest_block(const spw_probe *probe) {
    const uint64_t largest = probe->largest_block_bytes.value, cap = probe->device->max_alloc_bytes;
    /* The probe rounds its sizes down to whole pages. */
    bool is_capped = subtract_or_zero(cap, largest) < 4 * KIB;
    if (block_is_lower_bound(probe))
        (void)printf("A single block can have at least %s.\n", sized(largest).text);
    else
        (void)printf("A single block can have up to %s%s.\n", sized(largest).text,
                     is_capped ? ", which is the driver's cap" : "");
}

static const char *excess_whereabouts(const spw_probe *probe, uint64_t excess) {
    if (probe->device->unified_memory)
        return "lies in the host's RAM, like the rest";
    if (probe->unowned_bytes.value > excess / 2)
        return "seems to lie in host RAM that is counted to no process";
    if (probe->process_growth_bytes.value > excess / 2)
        return "seems to lie in host RAM that is counted to this process";
    return "lies in a place that the probe could not find";
}

static void tell_overcommitting(const spw_probe *probe) {
    const uint64_t total = probe->allocatable_bytes.value;
    if (!probe->overcommits.basis) {
        (void)puts("Whether the driver overcommits is unknown, since the probe did not go past the "
                   "claimed size.");
        return;
    }
    if (!probe->overcommits.value) {
        (void)puts("The driver does not overcommit: it refused to give more.");
        return;
    }
    (void)puts(total > probe->device->global_bytes
                   ? "The driver overcommits: it gives more memory than it claims to have."
                   : "The driver probably overcommits: the slower memory is not the device's own.");
    const uint64_t own =
        probe->device->unified_memory ? probe->device->global_bytes : probe->resident_bytes.value;
    const uint64_t excess = subtract_or_zero(total, own);
    (void)printf("The excess of %s %s.\n", size_phrase(excess, !probe->refused).text,
                 excess_whereabouts(probe, excess));
}

static void tell_integrity(const spw_probe *probe) {
    if (probe->corrupt_bytes.value)
        (void)printf("The data did NOT stay intact: %s changed. Do not trust results from this "
                     "device.\n",
                     probe->corrupt_bytes.value == 1 ? "1 byte"
                                                     : sized(probe->corrupt_bytes.value).text);
    else
        (void)puts("The data stayed intact: every byte that was tested kept what was written.");
}

static outcome print_report(const spw_probe *probe) {
    const spw_device_info *device = probe->device;
    (void)printf("%s (%s)\n", device->id, device->name);
    print_figure("total memory", BYTES, (spw_figure){device->global_bytes, SPW_BASIS_CLAIMED},
                 false);
    print_figure("cap on one block", BYTES,
                 (spw_figure){device->max_alloc_bytes, SPW_BASIS_CLAIMED}, false);
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++)
        print_figure(row->label, row->unit, figure_of(probe, row), is_lower_bound(probe, row));
    print_chart(probe);
    (void)putchar('\n');
    tell_capacity(probe);
    tell_largest_block(probe);
    tell_overcommitting(probe);
    tell_integrity(probe);
    return flush_standard_output();
}

/* ---- The command */

typedef struct probe_progress {
    bool announced, on_terminal;
    uint64_t shown_bytes;
} probe_progress;

static void announce(const spw_probe *probe) {
    say("probing %s, which claims %s, with at most %s", probe->device->id,
        sized(probe->device->global_bytes).text, sized(probe->limit_bytes).text);
    const uint64_t room = process_mappable_memory();
    if (probe->device->unified_memory && room != UINT64_MAX)
        say("`ulimit -v` or `ulimit -d` leaves this process %s, of which the probe takes at most "
            "half",
            sized(room).text);
}

static bool on_progress(void *user, const spw_probe *so_far) {
    probe_progress *self = user;
    if (!self->announced)
        announce(so_far);
    self->announced = true;
    if (self->on_terminal && so_far->allocatable_bytes.value != self->shown_bytes) {
        self->shown_bytes = so_far->allocatable_bytes.value;
        status_line_show(sized(self->shown_bytes).text);
    }
    return !signals_interrupted();
}

static outcome take_limit(const char *value, void *field) {
    uint64_t *bytes = field;
    if (parse_size(value, bytes) && *bytes)
        return SUCCESS;
    return say_error(WRONG_COMMAND, "--limit %s: expected a size above zero, such as 4G", value);
}

outcome command_probe(char **words) {
    probe_progress shown = {.on_terminal = isatty(STDERR_FILENO)};
    spw_probe_options chosen = {.size = sizeof chosen, .user = &shown, .progress = on_progress};
    bool as_json = false, wants_help = false;
    const command_option options[] = {{"--json", NULL, &as_json},
                                      {"--device", take_text, &chosen.device},
                                      {"--limit", take_limit, &chosen.limit_bytes},
                                      {0}};
    outcome result = options_parse("probe", options, words, &wants_help);
    if (result || wants_help)
        return result ? result : print_help(help);
    spw_probe *probe = NULL;
    spw_status status = spw_probe_create(&chosen, &probe);
    result = signals_interrupted() ? INTERRUPTED : check(status, NULL);
    status_line_clear();
    if (!result)
        result = as_json ? print_json(probe) : print_report(probe);
    if (!result && probe->corrupt_bytes.value)
        result = FINDING;
    spw_probe_destroy(probe);
    return result;
}

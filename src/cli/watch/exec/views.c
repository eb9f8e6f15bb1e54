/* Showing the account of a program's memory to people. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "cli/watch/exec/account.h"

#define NO_OPENCL_NOTE                                                                             \
    "no OpenCL call was seen; CUDA programs are not covered, nor are those that call a driver "    \
    "without the OpenCL loader"

static size_text size_at(const json_t *object, const char *key) {
    return sized(number_at(object, key));
}

/* Such as "device, spilled 2 times", for an entry of `buffers`. */
static phrase whereabouts_of(const json_t *buffer) {
    uint64_t bytes = number_at(buffer, "bytes"), in_place = number_at(buffer, "host_launches");
    uint64_t spills = bytes ? number_at(buffer, "spilled_bytes") / bytes : 0;
    const char *reason = text_at(buffer, "anchor"), *where = text_at(buffer, "location");
    return phrase_printf("%s%s%s%s%s%s%s", same_string(where, "nowhere") ? "never used" : where,
                         *reason ? ", fixed: " : "", reason, spills ? ", spilled " : "",
                         spills ? count_phrase(spills, "time", "times").text : "",
                         in_place ? ", used on the host by " : "",
                         in_place ? count_phrase(in_place, "launch", "launches").text : "");
}

/* Such as "alloc (a.c:9) < main (a.c:40)", for the call site under `key`. */
static phrase place_at(const json_t *object, const char *key) {
    const json_t *site = json_object_get(object, key);
    const char *caller = text_at(json_object_get(site, "caller"), "text");
    return phrase_printf("%s%s%s", text_at(site, "text"), *caller ? " < " : "", caller);
}

/* Such as "64 MiB on the device, 96 MiB on the host", for the moment at which an entry of `devices`
 * was fullest. The parts add up to the entry's `peak_requested_bytes`. */
static phrase parts_of_peak(const json_t *device) {
    const json_t *timeline = json_object_get(device, "timeline");
    memory_levels peak = {0};
    for (size_t i = 0; i < json_array_size(timeline); i++) {
        const json_t *point = json_array_get(timeline, i);
        memory_levels levels = {number_at(point, "requested_bytes"),
                                number_at(point, "device_bytes"), number_at(point, "host_bytes")};
        peak = is_fuller(levels, peak) ? levels : peak;
    }
    uint64_t unused = peak.requested - peak.device - peak.host;
    return phrase_printf("%s on the device, %s on the host%s%s%s", sized(peak.device).text,
                         sized(peak.host).text, unused ? ", " : "",
                         unused ? sized(unused).text : "", unused ? " not used yet" : "");
}

/* Such as "2 GiB (measured, NVML)", for one of the system's figures under `key`. */
static phrase system_figure(const json_t *object, const char *key) {
    const json_t *figure = json_object_get(object, key);
    if (!json_is_integer(json_object_get(figure, "bytes")))
        return (phrase){"unknown"};
    return phrase_printf("%s (%s, %s)", size_at(figure, "bytes").text, text_at(figure, "basis"),
                         text_at(figure, "source"));
}

/* Such as "whole in 3 of 20 launches", for an entry of `kernels`. */
static phrase course_of(const json_t *kernel) {
    const char *ran = text_at(kernel, "ran");
    uint64_t all = number_at(kernel, "launches");
    uint64_t some =
        same_string(ran, "resident")
            ? all
            : number_at(kernel, same_string(ran, "whole") ? "whole_launches" : "streamed_launches");
    phrase count = count_phrase(all, "launch", "launches");
    return some == all ? phrase_printf("%s in %s", ran, count.text)
                       : phrase_printf("%s in %" PRIu64 " of %s", ran, some, count.text);
}

/* Such as "line 7: b[i] = a[at[i]];", for an entry of `kernels`. It is empty without a line. */
static phrase line_to_blame(const json_t *kernel) {
    uint64_t line = number_at(kernel, "line");
    return line ? phrase_printf("line %" PRIu64 ": %s", line, text_at(kernel, "code"))
                : (phrase){""};
}

/* For an entry of `devices` whose `oversized` is not null. */
static phrase oversized_advice(const json_t *device) {
    const json_t *refused = json_object_get(device, "oversized");
    return phrase_printf("a buffer of %s was refused, since the device's largest allocation is %s; "
                         "--max-alloc %" PRIu64 "M grants it",
                         size_at(refused, "bytes").text, size_at(device, "max_alloc_bytes").text,
                         divide_up(number_at(refused, "bytes"), MIB));
}

static bool has_oversized(const json_t *device) {
    return json_is_object(json_object_get(device, "oversized"));
}

/* ---- The summary ----------------------------------------------------------------------------- */

enum {
    DEVICES_IN_SUMMARY = 4,
    BUFFERS_IN_SUMMARY = 8,
    KERNELS_IN_SUMMARY = 40
};

/* Names come from the program's files, and must not be able to steer the terminal. */
static phrase printable(const char *text) {
    phrase result = phrase_printf("%s", text);
    for (char *at = result.text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    return result;
}

static void say_buffer(const json_t *buffer, const char *remark) {
    say("  %10s %-6s from %s: %s", size_at(buffer, "bytes").text, text_at(buffer, "kind"),
        printable(place_at(buffer, "created_at").text).text, remark);
}

static void say_device(const json_t *device) {
    say("%s (process %" PRIu64 ") on %s", printable(text_at(device, "process")).text,
        number_at(device, "pid"), printable(text_at(device, "name")).text);
    say("  at the peak: %s asked for of the device's %s; %s",
        size_at(device, "peak_requested_bytes").text, size_at(device, "global_bytes").text,
        parts_of_peak(device).text);
    if (number_at(device, "ran_out_at_bytes"))
        say("  the device ran out short of %s", size_at(device, "ran_out_at_bytes").text);
    if (number_at(device, "spilled_bytes"))
        say("  spilled %s and brought back %s, in %s", size_at(device, "spilled_bytes").text,
            size_at(device, "restored_bytes").text,
            time_phrase(real_at(device, "moving_seconds") + real_at(device, "streaming_seconds"))
                .text);
    if (number_at(device, "passes"))
        say("  recorded commands ran in %s; without --eager, the program's timers may be off",
            count_phrase(number_at(device, "passes"), "pass", "passes").text);
    say("  used on the whole device: %s", system_figure(device, "system_used").text);
}

static void say_devices(const json_t *devices) {
    size_t count = json_array_size(devices);
    for (size_t i = 0; i < count; i++) {
        const json_t *device = json_array_get(devices, i);
        if (i < DEVICES_IN_SUMMARY)
            say_device(device);
        if (number_at(device, "damaged_moves"))
            say("error: the checksum failed in %s on %s, whose data was not used; test the "
                "device with `spillway probe`",
                count_phrase(number_at(device, "damaged_moves"), "move", "moves").text,
                printable(text_at(device, "name")).text);
    }
    if (count > DEVICES_IN_SUMMARY)
        say("and %zu more uses of a device, which --report lists", count - DEVICES_IN_SUMMARY);
}

static void say_buffers(const json_t *account) {
    const json_t *buffers = json_object_get(account, "buffers");
    uint64_t count = number_at(account, "allocations");
    say("%s%s", count_phrase(count, "allocation", "allocations").text,
        count > BUFFERS_IN_SUMMARY ? "; the largest, and where each was last:"
                                   : ", and where each was last:");
    for (size_t i = 0; i < json_array_size(buffers) && i < BUFFERS_IN_SUMMARY; i++)
        say_buffer(json_array_get(buffers, i), whereabouts_of(json_array_get(buffers, i)).text);
}

/* Whole kernels come first, since they are the slow ones. */
static void say_kernels(const json_t *kernels) {
    static const char *const order[] = {"whole", "streamed", "resident"};
    size_t count = json_array_size(kernels), said = 0;
    if (count)
        say("%s:", count_phrase(count, "kernel", "kernels").text);
    for (size_t turn = 0; turn < COUNT_OF(order); turn++)
        for (size_t i = 0; i < count && said < KERNELS_IN_SUMMARY; i++) {
            const json_t *kernel = json_array_get(kernels, i);
            if (!same_string(text_at(kernel, "ran"), order[turn]))
                continue;
            const char *reason = text_at(kernel, "reason");
            say("  %s: %s%s%s", printable(text_at(kernel, "name")).text, course_of(kernel).text,
                *reason ? ", because " : "", printable(reason).text);
            if (number_at(kernel, "line"))
                say("    %s", printable(line_to_blame(kernel).text).text);
            said++;
        }
    if (count > said)
        say("  and %zu more, which --report and --html list", count - said);
}

static void say_errors(const json_t *device) {
    if (has_oversized(device))
        say("error: at %s, %s",
            printable(place_at(json_object_get(device, "oversized"), "at").text).text,
            oversized_advice(device).text);
    if (*text_at(device, "failure"))
        say("error: %s", printable(text_at(device, "failure")).text);
}

static void say_shortage(const json_t *shortage) {
    const json_t *holders = json_object_get(shortage, "holders");
    say("error: %s did not fit %s, at %s; the program held %s there that could not move%s",
        size_at(shortage, "needed_bytes").text, printable(text_at(shortage, "device")).text,
        printable(place_at(shortage, "at").text).text, size_at(shortage, "held_bytes").text,
        json_array_size(holders) ? ":" : "");
    for (size_t i = 0; i < json_array_size(holders); i++)
        say_buffer(json_array_get(holders, i), text_at(json_array_get(holders, i), "anchor"));
    say("  unmap or release memory, raise --memory, or end other users of the device");
}

void say_summary(const json_t *account) {
    const json_t *devices = json_object_get(account, "devices");
    bool was_refused = false;
    for (size_t i = 0; i < json_array_size(devices); i++)
        was_refused |= has_oversized(json_array_get(devices, i));
    if (!json_is_true(json_object_get(account, "saw_opencl"))) {
        say("note: " NO_OPENCL_NOTE);
    } else if (number_at(account, "allocations") > 0) {
        say_devices(devices);
        say("fall in free RAM: %s", system_figure(account, "free_ram_fall").text);
        say_buffers(account);
        say_kernels(json_object_get(account, "kernels"));
    } else if (!was_refused) {
        say("note: the program used OpenCL but allocated no memory");
    }
    for (size_t i = 0; i < json_array_size(devices); i++)
        say_errors(json_array_get(devices, i));
    const json_t *shortages = json_object_get(account, "shortages");
    for (size_t i = 0; i < json_array_size(shortages); i++)
        say_shortage(json_array_get(shortages, i));
}

/* ---- The page -------------------------------------------------------------------------------- */

enum {
    CHART_LEFT = 84,
    CHART_TOP = 12,
    CHART_WIDTH = 840,
    CHART_HEIGHT = 220,
    CHART_STEPS = 4
};

/* The page has no script, and its policy forbids any. */
static const char head[] = PAGE_START
    "<meta name=viewport content='width=device-width'>\n"
    "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; "
    "style-src 'unsafe-inline'\">\n"
    "<title>Device memory</title>\n<style>\n"
    ":root{color-scheme:light dark;--device:#2f7fd1;--host:#e8963a;--rule:#8885}\n"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:64em;margin:2em auto;padding:0 1em;"
    "overflow-wrap:anywhere}\n"
    "h1{margin:0}h2{font-size:1.15em;margin:1.8em 0 .5em}\n"
    "dl{display:flex;flex-wrap:wrap;gap:.6em 2.2em}dt{font-size:.85em;opacity:.75}"
    "dd{margin:0;font-weight:600}\n"
    "svg{width:100%}text{font-size:13px;fill:currentColor}line{stroke:var(--rule)}\n"
    ".device{fill:var(--device);color:var(--device)}.host{fill:var(--host);color:var(--host)}\n"
    ".asked{fill:none;stroke:currentColor;stroke-width:1.5}\n"
    ".limit{stroke:#d33;stroke-width:1.5;stroke-dasharray:6 4;color:#d33}\n"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;overflow-wrap:normal}\n"
    "th,td{text-align:left;padding:.3em .6em;border-bottom:1px solid var(--rule)}\n"
    ".size{text-align:right;white-space:nowrap}\n"
    ".alert{border-left:4px solid #d33;padding-left:1em}\n"
    "</style>\n<h1>Device memory</h1>\n";

/* A failed write shows when the page is committed. */
PRINTF_LIKE(2) static void markup(FILE *page, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vfprintf(page, format, arguments);
    va_end(arguments);
}

/* Everything that came from the program or the driver goes through here. */
static void element(FILE *page, const char *tag, const char *text) {
    markup(page, "<%s>", tag);
    for (; *text; text++) {
        if (*text == '<' || *text == '>' || *text == '&')
            markup(page, "&#%d;", *text);
        else
            (void)fputc(*text, page);
    }
    markup(page, "</%s>", tag);
}

static void write_code(FILE *page, const json_t *strings) {
    for (size_t i = 0; i < json_array_size(strings); i++) {
        element(page, "code", json_string_value(json_array_get(strings, i)));
        markup(page, " ");
    }
}

static void write_fact(FILE *page, const char *label, const char *value) {
    markup(page, "<div><dt>%s</dt>", label);
    element(page, "dd", value);
    markup(page, "</div>\n");
}

static void write_alert(FILE *page, const char *message) {
    markup(page, "<p class=alert>Error: ");
    element(page, "span", message);
    markup(page, "</p>\n");
}

typedef struct chart {
    const json_t *points;
    double seconds, bytes; /* at the right and at the top */
} chart;

static double x_of(const chart *self, double seconds) {
    return CHART_LEFT + CHART_WIDTH * fmin(seconds / self->seconds, 1);
}

static double y_of(const chart *self, uint64_t bytes) {
    return CHART_TOP + CHART_HEIGHT * (1 - (double)bytes / self->bytes);
}

/* Draws the sum of two figures as a staircase. */
static void draw_series(FILE *page, const chart *self, const char *style, const char *key,
                        const char *second_key) {
    markup(page, "<path class=%s d='M%d %.1f", style, CHART_LEFT, y_of(self, 0));
    for (size_t i = 0; i < json_array_size(self->points); i++) {
        const json_t *point = json_array_get(self->points, i);
        uint64_t bytes = number_at(point, key) + number_at(point, second_key);
        markup(page, "H%.1fV%.1f", x_of(self, real_at(point, "seconds")), y_of(self, bytes));
    }
    markup(page, "H%dV%.1f'/>\n", CHART_LEFT + CHART_WIDTH, y_of(self, 0));
}

static void draw_level(FILE *page, const chart *self, const char *style, uint64_t bytes) {
    double y = y_of(self, bytes);
    markup(page, "<line class='%s' x1=%d x2=%d y1=%.1f y2=%.1f />\n", style, CHART_LEFT,
           CHART_LEFT + CHART_WIDTH, y, y);
}

static void draw_axes(FILE *page, const chart *self) {
    for (int i = 0; i <= CHART_STEPS; i++) {
        uint64_t bytes = (uint64_t)(self->bytes * i / CHART_STEPS);
        double seconds = self->seconds * i / CHART_STEPS;
        draw_level(page, self, "", bytes);
        markup(page, "<text x=%d y=%.1f text-anchor=end>%s</text>\n", CHART_LEFT - 8,
               y_of(self, bytes) + 4, sized(bytes).text);
        markup(page, "<text x=%.1f y=%d text-anchor=middle>%s</text>\n", x_of(self, seconds),
               CHART_TOP + CHART_HEIGHT + 20, time_phrase(seconds).text);
    }
}

static void draw_chart(FILE *page, const json_t *account, const json_t *device) {
    /* The chart has the least height that has round steps and holds the peak. */
    double step = fmax((double)number_at(device, "peak_requested_bytes") / CHART_STEPS, 4);
    double unit = exp2(floor(log2(step)) - 2);
    chart self = {.points = json_object_get(device, "timeline"),
                  .seconds = fmax(real_at(account, "seconds"), 1e-3),
                  .bytes = CHART_STEPS * ceil(step / unit) * unit};
    uint64_t budget = number_at(account, "budget_bytes");
    uint64_t limit = budget ? budget : number_at(device, "global_bytes");
    bool shows_limit = (double)limit <= self.bytes;
    markup(page, "<svg viewBox='0 0 %d %d' role=img aria-label='Memory over time'>\n",
           CHART_LEFT + CHART_WIDTH + 40, CHART_TOP + CHART_HEIGHT + 28);
    draw_axes(page, &self);
    draw_series(page, &self, "host", "device_bytes", "host_bytes");
    draw_series(page, &self, "device", "device_bytes", "");
    draw_series(page, &self, "asked", "requested_bytes", "");
    if (shows_limit)
        draw_level(page, &self, "limit", limit);
    markup(page, "</svg>\n<p><span class=device>&#9632;</span> on the device &emsp;"
                 "<span class=host>&#9632;</span> on the host &emsp;&#9472; asked for");
    if (shows_limit)
        markup(page, " &emsp;<span class=limit>- -</span> %s", budget ? "budget" : "device's size");
    markup(page, "</p>\n");
}

static void write_device(FILE *page, const json_t *account, const json_t *device) {
    markup(page, "<h2>");
    element(page, "code", text_at(device, "process"));
    markup(page, " (process %" PRIu64 ") on ", number_at(device, "pid"));
    element(page, "span", text_at(device, "name"));
    markup(page, "</h2>\n<dl>");
    write_fact(page, "Peak asked for", size_at(device, "peak_requested_bytes").text);
    write_fact(page, "Where that was", parts_of_peak(device).text);
    write_fact(page, "Device's size", size_at(device, "global_bytes").text);
    write_fact(page, "Peak on the device", size_at(device, "peak_device_bytes").text);
    write_fact(page, "Spilled", size_at(device, "spilled_bytes").text);
    write_fact(page, "Brought back", size_at(device, "restored_bytes").text);
    write_fact(page, "Used on the whole device", system_figure(device, "system_used").text);
    markup(page, "</dl>\n");
    if (has_oversized(device))
        write_alert(page, oversized_advice(device).text);
    if (*text_at(device, "failure"))
        write_alert(page, text_at(device, "failure"));
    if (number_at(device, "damaged_moves"))
        markup(page, "<p class=alert>The checksum failed in %s.</p>\n",
               count_phrase(number_at(device, "damaged_moves"), "move", "moves").text);
    draw_chart(page, account, device);
}

/* Starts the row of a buffer in a table. */
static void write_buffer(FILE *page, const json_t *buffer, const char *remark) {
    markup(page, "<tr><td class=size>%s</td>", size_at(buffer, "bytes").text);
    element(page, "td", text_at(buffer, "kind"));
    element(page, "td", place_at(buffer, "created_at").text);
    element(page, "td", remark);
}

static void write_shortage(FILE *page, const json_t *shortage) {
    const json_t *holders = json_object_get(shortage, "holders");
    markup(page, "<section class=alert><h2>%s did not fit, at ",
           size_at(shortage, "needed_bytes").text);
    element(page, "span", place_at(shortage, "at").text);
    markup(page, "</h2>\n<table><tr><th class=size>Held<th>Kind<th>Created in<th>Why it stayed\n");
    for (size_t i = 0; i < json_array_size(holders); i++)
        write_buffer(page, json_array_get(holders, i),
                     text_at(json_array_get(holders, i), "anchor"));
    markup(page, "</table></section>\n");
}

static void write_buffers(FILE *page, const json_t *account) {
    const json_t *buffers = json_object_get(account, "buffers");
    markup(page,
           "<h2>The largest of %s</h2>\n<div class=scroll><table id=buffers><thead><tr>"
           "<th class=size>Size<th>Kind<th>Created in<th>Last place<th class=size>Written"
           "<th class=size>Read<th>Kernels<tbody>\n",
           count_phrase(number_at(account, "allocations"), "allocation", "allocations").text);
    for (size_t i = 0; i < json_array_size(buffers) && i < BUFFERS_ON_PAGE; i++) {
        const json_t *buffer = json_array_get(buffers, i);
        write_buffer(page, buffer, whereabouts_of(buffer).text);
        markup(page, "<td class=size>%s<td class=size>%s<td>",
               size_at(buffer, "written_bytes").text, size_at(buffer, "read_bytes").text);
        write_code(page, json_object_get(buffer, "kernels"));
        markup(page, "%s\n",
               json_is_true(json_object_get(buffer, "more_kernels")) ? "&hellip;" : "");
    }
    markup(page, "</table></div>\n");
}

static void write_kernels(FILE *page, const json_t *kernels) {
    markup(page, "<h2>Kernels</h2>\n<div class=scroll><table id=kernels><thead><tr>"
                 "<th>Name<th>Ran<th>Why it did not stream<th>Where<tbody>\n");
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        markup(page, "<tr>");
        element(page, "td", text_at(kernel, "name"));
        element(page, "td", course_of(kernel).text);
        element(page, "td", text_at(kernel, "reason"));
        markup(page, "<td>");
        element(page, "code", line_to_blame(kernel).text);
        markup(page, "\n");
    }
    markup(page, "</table></div>\n");
}

static void write_page(FILE *page, const json_t *account) {
    const json_t *devices = json_object_get(account, "devices");
    const json_t *shortages = json_object_get(account, "shortages");
    markup(page, "%s<p id=command>", head);
    write_code(page, json_object_get(account, "command"));
    markup(page, "</p>\n<dl><div><dt>Exit status<dd>%" PRIu64 "</div>",
           number_at(account, "status"));
    write_fact(page, "Time", time_phrase(real_at(account, "seconds")).text);
    write_fact(page, "Fall in free RAM", system_figure(account, "free_ram_fall").text);
    markup(page, "</dl>\n");
    if (!json_is_true(json_object_get(account, "saw_opencl")))
        markup(page, "<p class=alert>Note: " NO_OPENCL_NOTE ".</p>\n");
    for (size_t i = 0; i < json_array_size(shortages); i++)
        write_shortage(page, json_array_get(shortages, i));
    for (size_t i = 0; i < json_array_size(devices); i++)
        write_device(page, account, json_array_get(devices, i));
    if (json_array_size(json_object_get(account, "kernels")))
        write_kernels(page, json_object_get(account, "kernels"));
    if (number_at(account, "allocations"))
        write_buffers(page, account);
}

outcome save_page(const json_t *account, const char *path) {
    atomic_file file;
    outcome result = document_open(&file, path, FILE_HTML);
    if (!result) {
        write_page(file.stream, account);
        result = document_commit(&file);
    }
    atomic_file_close(&file);
    return result;
}

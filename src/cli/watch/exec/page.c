/* The account as one web page. */
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "cli/watch/exec/wording.h"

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
    write_fact(page, "Used on the whole device", system_figure_at(device, "system_used").text);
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
    write_fact(page, "Fall in free RAM", system_figure_at(account, "free_ram_fall").text);
    markup(page, "</dl>\n");
    if (!saw_calls(account))
        markup(page, "<p class=alert>Note: " NO_CALL_NOTE ".</p>\n");
    const json_t *uncovered = json_object_get(account, "uncovered");
    for (size_t i = 0; i < json_array_size(uncovered); i++) {
        markup(page, "<p class=alert>Not covered (");
        element(page, "span", uncovered_amount(json_array_get(uncovered, i)).text);
        markup(page, "): ");
        element(page, "span", text_at(json_array_get(uncovered, i), "advice"));
        markup(page, "</p>\n");
    }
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

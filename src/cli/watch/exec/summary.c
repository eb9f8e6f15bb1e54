/* The account as a few lines on standard error. */
#include <inttypes.h>
#include <string.h>

#include "cli/watch/exec/wording.h"

enum {
    DEVICES_IN_SUMMARY = 4,
    BUFFERS_IN_SUMMARY = 8,
    KERNELS_IN_SUMMARY = 40,
    NAME_IN_SUMMARY = 72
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
        say("  the device ran out of memory before it held %s",
            size_at(device, "ran_out_at_bytes").text);
    if (number_at(device, "spilled_bytes"))
        say("  spilled %s and brought back %s, in %s", size_at(device, "spilled_bytes").text,
            size_at(device, "restored_bytes").text,
            time_phrase(real_at(device, "moving_seconds") + real_at(device, "streaming_seconds"))
                .text);
    if (number_at(device, "passes"))
        say("  recorded commands ran in %s; without --eager, the program's timers may be off",
            count_phrase(number_at(device, "passes"), "pass", "passes").text);
    say("  used on the whole device: %s", system_figure_at(device, "system_used").text);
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

/* The names of C++ templates can fill a screen. */
static phrase short_name(const json_t *kernel) {
    phrase name = printable(text_at(kernel, "name"));
    return strlen(name.text) > NAME_IN_SUMMARY
               ? phrase_printf("%.*s...", NAME_IN_SUMMARY, name.text)
               : name;
}

/* Whole kernels come first, since they are the slow ones. A library's kernels tend to share one
 * reason, which is then given once. */
static void say_kernels(const json_t *kernels) {
    static const char *const order[] = {"whole", "streamed", "resident"};
    size_t count = json_array_size(kernels), said = 0;
    const char *last_reason = "";
    if (count)
        say("%s:", count_phrase(count, "kernel", "kernels").text);
    for (size_t turn = 0; turn < COUNT_OF(order); turn++)
        for (size_t i = 0; i < count && said < KERNELS_IN_SUMMARY; i++) {
            const json_t *kernel = json_array_get(kernels, i);
            if (!same_string(text_at(kernel, "ran"), order[turn]))
                continue;
            const char *reason = text_at(kernel, "reason");
            bool repeats = *reason && same_string(reason, last_reason);
            say("  %s: %s%s%s", short_name(kernel).text, course_of(kernel).text,
                repeats   ? ", for the same reason"
                : *reason ? ", because "
                          : "",
                repeats ? "" : printable(reason).text);
            last_reason = reason;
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
    bool host_is_full = json_is_true(json_object_get(shortage, "host_is_full"));
    say("error: %s did not fit %s%s, at %s; the program held %s%s%s",
        size_at(shortage, "needed_bytes").text, printable(text_at(shortage, "device")).text,
        host_is_full ? " or the host" : "", printable(place_at(shortage, "at").text).text,
        size_at(shortage, "held_bytes").text, host_is_full ? "" : " there that could not move",
        json_array_size(holders) ? ":" : "");
    for (size_t i = 0; i < json_array_size(holders); i++)
        say_buffer(json_array_get(holders, i), text_at(json_array_get(holders, i), "anchor"));
    say("  %s, or end other users of the device",
        host_is_full ? "free memory, raise --host-memory or --memory"
                     : "unmap or release memory, raise --memory");
}

void say_summary(const json_t *account) {
    const json_t *devices = json_object_get(account, "devices");
    bool was_refused = false;
    for (size_t i = 0; i < json_array_size(devices); i++)
        was_refused |= has_oversized(json_array_get(devices, i));
    const json_t *uncovered = json_object_get(account, "uncovered");
    if (!saw_calls(account)) {
        say("note: " NO_CALL_NOTE);
    } else if (number_at(account, "allocations") > 0) {
        say_devices(devices);
        say("fall in free RAM: %s", system_figure_at(account, "free_ram_fall").text);
        say_buffers(account);
        say_kernels(json_object_get(account, "kernels"));
    } else if (!was_refused && json_array_size(uncovered) == 0) {
        say("note: the program used %s but allocated no memory",
            json_is_true(json_object_get(account, "saw_opencl")) ? "OpenCL" : "CUDA");
    }
    for (size_t i = 0; i < json_array_size(uncovered); i++)
        say("not covered (%s): %s", uncovered_amount(json_array_get(uncovered, i)).text,
            text_at(json_array_get(uncovered, i), "advice"));
    for (size_t i = 0; i < json_array_size(devices); i++)
        say_errors(json_array_get(devices, i));
    const json_t *shortages = json_object_get(account, "shortages");
    for (size_t i = 0; i < json_array_size(shortages); i++)
        say_shortage(json_array_get(shortages, i));
}

#include <inttypes.h>
#include <stdio.h>

#include "cli/watch/exec/account.h"
#include "cli/watch/exec/views.h"

enum {
    DEVICES_IN_SUMMARY = 4
};

/* Names come from the program's files, and must not be able to steer the terminal. */
static sentence printable(const char *text) {
    sentence result;
    (void)snprintf(result.text, sizeof result.text, "%s", text);
    for (char *at = result.text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    return result;
}

static sentence printable_place(const json_t *object, const char *key) {
    return printable(place_at(object, key).text);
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
            time_phrase(json_real_value(json_object_get(device, "moving_seconds"))).text);
    say("  used on the whole device: %s",
        system_figure(json_object_get(device, "system_used")).text);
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
    for (size_t i = 0; i < json_array_size(buffers) && i < BUFFERS_IN_SUMMARY; i++) {
        const json_t *buffer = json_array_get(buffers, i);
        say("  %10s %-6s from %s: %s", size_at(buffer, "bytes").text, text_at(buffer, "kind"),
            printable_place(buffer, "created_at").text, whereabouts_of(buffer).text);
    }
}

static void say_shortage(const json_t *shortage) {
    const json_t *holders = json_object_get(shortage, "holders");
    say("error: %s did not fit %s, at %s; the program held %s there that could not move%s",
        size_at(shortage, "needed_bytes").text, printable(text_at(shortage, "device")).text,
        printable_place(shortage, "at").text, size_at(shortage, "held_bytes").text,
        json_array_size(holders) ? ":" : "");
    for (size_t i = 0; i < json_array_size(holders); i++) {
        const json_t *holder = json_array_get(holders, i);
        say("  %10s %-6s from %s: %s", size_at(holder, "bytes").text, text_at(holder, "kind"),
            printable_place(holder, "created_at").text, text_at(holder, "anchor"));
    }
    say("  unmap or release memory, raise --memory, or end other users of the device");
}

void say_summary(const json_t *account) {
    if (!json_is_true(json_object_get(account, "saw_opencl"))) {
        say("note: " NO_OPENCL_NOTE);
    } else if (number_at(account, "allocations") == 0) {
        say("note: the program used OpenCL but allocated no memory");
    } else {
        say_devices(json_object_get(account, "devices"));
        say("fall in free RAM: %s", system_figure(json_object_get(account, "free_ram_fall")).text);
        say_buffers(account);
    }
    const json_t *shortages = json_object_get(account, "shortages");
    for (size_t i = 0; i < json_array_size(shortages); i++)
        say_shortage(json_array_get(shortages, i));
}

#include "cli/watch/exec/wording.h"

#include <inttypes.h>

bool saw_calls(const json_t *account) {
    return json_is_true(json_object_get(account, "saw_opencl")) ||
           json_is_true(json_object_get(account, "saw_cuda"));
}

size_text size_at(const json_t *object, const char *key) {
    return sized(number_at(object, key));
}

phrase whereabouts_of(const json_t *buffer) {
    uint64_t bytes = number_at(buffer, "bytes"), in_place = number_at(buffer, "host_launches");
    uint64_t spills = bytes ? number_at(buffer, "spilled_bytes") / bytes : 0;
    const char *reason = text_at(buffer, "anchor"), *where = text_at(buffer, "location");
    return phrase_printf("%s%s%s%s%s%s%s", same_string(where, "nowhere") ? "never used" : where,
                         *reason ? ", fixed: " : "", reason, spills ? ", spilled " : "",
                         spills ? count_phrase(spills, "time", "times").text : "",
                         in_place ? ", used on the host by " : "",
                         in_place ? count_phrase(in_place, "launch", "launches").text : "");
}

phrase place_at(const json_t *object, const char *key) {
    const json_t *site = json_object_get(object, key);
    const char *caller = text_at(json_object_get(site, "caller"), "text");
    return phrase_printf("%s%s%s", text_at(site, "text"), *caller ? " < " : "", caller);
}

phrase parts_of_peak(const json_t *device) {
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

phrase system_figure_at(const json_t *object, const char *key) {
    const json_t *figure = json_object_get(object, key);
    if (!json_is_integer(json_object_get(figure, "bytes")))
        return (phrase){"unknown"};
    return phrase_printf("%s (%s, %s)", size_at(figure, "bytes").text, text_at(figure, "basis"),
                         text_at(figure, "source"));
}

phrase course_of(const json_t *kernel) {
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

phrase line_to_blame(const json_t *kernel) {
    uint64_t line = number_at(kernel, "line");
    return line ? phrase_printf("line %" PRIu64 ": %s", line, text_at(kernel, "code"))
                : (phrase){""};
}

phrase oversized_advice(const json_t *device) {
    const json_t *refused = json_object_get(device, "oversized");
    return phrase_printf("a buffer of %s was refused, since the device's largest allocation is %s; "
                         "--max-alloc %" PRIu64 "M grants it",
                         size_at(refused, "bytes").text, size_at(device, "max_alloc_bytes").text,
                         divide_up(number_at(refused, "bytes"), MIB));
}

phrase uncovered_amount(const json_t *entry) {
    bool has_bytes = number_at(entry, "bytes") > 0;
    return phrase_printf("%s, %s%s%s", text_at(entry, "kind"),
                         count_phrase(number_at(entry, "count"), "call", "calls").text,
                         has_bytes ? ", " : "", has_bytes ? size_at(entry, "bytes").text : "");
}

bool has_oversized(const json_t *device) {
    return json_is_object(json_object_get(device, "oversized"));
}

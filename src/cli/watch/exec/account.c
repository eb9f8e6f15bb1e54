#include "cli/watch/exec/account.h"

#include <stdlib.h>
#include <string.h>

#include "cli/output/json.h"
#include "cli/watch/call_sites.h"

static const char *const kind_names[] = {
    [KIND_BUFFER] = "buffer", [KIND_IMAGE] = "image", [KIND_SVM] = "svm", [KIND_PIPE] = "pipe"};

static const char *const location_names[] = {
    [LOCATION_NOWHERE] = "nowhere", [LOCATION_DEVICE] = "device", [LOCATION_HOST] = "host"};

static const char *const pin_reason_names[] = {
    [PIN_MAPPED] = "mapped",
    [PIN_IMAGE] = "image",
    [PIN_SVM] = "SVM",
    [PIN_GRAPHICS] = "shared with graphics",
    [PIN_EXTENSION] = "shared with an extension",
    [PIN_PIPE] = "pipe",
    [PIN_HOST_POINTER] = "host pointer that the host may not read",
    [PIN_IN_USE] = "in use",
};

static json_t *string_from(const journal *source, record_id id) {
    const char *text = journal_string(source, id);
    return as_json_string(text ? text : "?");
}

static json_t *name_of_device(const journal *source, record_id id) {
    const device_record *device = journal_record(source, id, RECORD_DEVICE, sizeof *device);
    return string_from(source, device ? device->name : 0);
}

static json_t *describe_buffer(const journal *source, const allocation_record *entry) {
    json_t *kernels = json_array();
    for (size_t i = 0; i < LISTED_KERNELS && entry->kernels[i]; i++)
        kernels = with_item(kernels, string_from(source, entry->kernels[i]));
    return json_pack("{ss? sI sI so ss? ss? sb sI sI sI sI sI sI so sb so sI}", "kind",
                     NAME_IN(kind_names, entry->kind, NULL),                     //
                     "bytes", as_json_int(entry->bytes),                         //
                     "count", as_json_int(entry->count),                         //
                     "created_at", call_site_of(source, entry->site),            //
                     "location", NAME_IN(location_names, entry->location, NULL), //
                     "anchor", NAME_IN(pin_reason_names, entry->pin, NULL),      //
                     "released", entry->released,                                //
                     "written_bytes", as_json_int(entry->written_bytes),         //
                     "read_bytes", as_json_int(entry->read_bytes),               //
                     "spilled_bytes", as_json_int(entry->spilled_bytes),         //
                     "restored_bytes", as_json_int(entry->restored_bytes),       //
                     "launches", as_json_int(entry->launches),                   //
                     "host_launches", as_json_int(entry->host_launches),         //
                     "kernels", kernels, "more_kernels", entry->more_kernels,    //
                     "device", name_of_device(source, entry->device),            //
                     "pid", (json_int_t)source->process->pid);
}

typedef struct found_buffer {
    const journal *source;
    const allocation_record *entry;
    size_t order;
} found_buffer;

/* Counts the buffers, and fills as much of the list as there is room for. */
static size_t find_buffers(const journal *first, found_buffer *list, size_t room) {
    size_t count = 0;
    for (const journal *source = first; source; source = source->next) {
        const allocation_record *at = NULL;
        for (; (at = journal_next(source, at, RECORD_ALLOCATION, sizeof *at)); count++)
            if (count < room)
                list[count] = (found_buffer){source, at, count};
    }
    return count;
}

static int larger_first(const void *first, const void *second) {
    const found_buffer *a = first, *b = second;
    if (a->entry->bytes != b->entry->bytes)
        return a->entry->bytes > b->entry->bytes ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static json_t *list_buffers(const journal *first, size_t most, uint64_t *allocations) {
    size_t count = find_buffers(first, NULL, 0);
    found_buffer *found = calloc(count + 1, sizeof *found);
    if (!found || find_buffers(first, found, count) < count) {
        free(found);
        return NULL;
    }
    qsort(found, count, sizeof *found, larger_first);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        *allocations += found[i].entry->count;
        if (i < most)
            list = with_item(list, describe_buffer(found[i].source, found[i].entry));
    }
    free(found);
    return list;
}

static json_t *describe_point(double seconds, memory_levels levels) {
    return json_pack("{sf sI sI sI}", "seconds", seconds, "requested_bytes",
                     as_json_int(levels.requested), "device_bytes", as_json_int(levels.device),
                     "host_bytes", as_json_int(levels.host));
}

/* Each point holds until the next. */
static json_t *describe_timeline(const device_record *device, const watched_program *run) {
    json_t *list = json_array();
    double start = device->start_seconds - run->start_seconds;
    size_t count = min_u64(device->points, TIMELINE_POINTS);
    for (size_t i = 0; i <= count; i++) {
        const memory_levels *levels = i < count ? &device->timeline[i] : &device->now;
        if (i == 0 || memcmp(levels, &device->timeline[i - 1], sizeof *levels) != 0)
            list =
                with_item(list, describe_point(start + (double)i * device->step_seconds, *levels));
    }
    return list;
}

static json_t *describe_device(const run_facts *facts, const journal *source,
                               const device_record *device) {
    phrase name =
        phrase_printf("%.*s", (int)sizeof source->process->name - 1, source->process->name);
    return json_pack("{so so sI sI so sI sI sI sI sI sf sI so so}",     //
                     "name", string_from(source, device->name),         //
                     "process", as_json_string(name.text),              //
                     "pid", (json_int_t)source->process->pid,           //
                     "global_bytes", as_json_int(device->global_bytes), //
                     "ran_out_at_bytes",
                     as_json_figure(device->found_limit, device->found_limit),    //
                     "peak_requested_bytes", as_json_int(device->peak.requested), //
                     "peak_device_bytes", as_json_int(device->peak.device),       //
                     "peak_host_bytes", as_json_int(device->peak.host),           //
                     "spilled_bytes", as_json_int(device->spilled_bytes),         //
                     "restored_bytes", as_json_int(device->restored_bytes),       //
                     "moving_seconds", device->moving_seconds,                    //
                     "damaged_moves", (json_int_t)device->damaged_moves,          //
                     "system_used", meters_device_used(facts->meters, device),    //
                     "timeline", describe_timeline(device, facts->program));
}

static json_t *list_devices(const run_facts *facts) {
    json_t *list = json_array();
    for (const journal *source = facts->journals; source; source = source->next)
        for (const device_record *at = NULL;
             (at = journal_next(source, at, RECORD_DEVICE, sizeof *at));)
            list = with_item(list, describe_device(facts, source, at));
    return list;
}

static json_t *describe_shortage(const journal *source, const shortage_record *shortage) {
    json_t *holders = json_array();
    for (size_t i = 0; i < LISTED_HOLDERS; i++) {
        const struct shortage_holder *holder = &shortage->holders[i];
        const allocation_record *entry =
            journal_record(source, holder->allocation, RECORD_ALLOCATION, sizeof *entry);
        if (entry)
            holders = with_item(holders,
                                json_pack("{ss? sI ss? so}",                                      //
                                          "kind", NAME_IN(kind_names, entry->kind, NULL),         //
                                          "bytes", as_json_int(entry->bytes),                     //
                                          "anchor", NAME_IN(pin_reason_names, holder->pin, NULL), //
                                          "created_at", call_site_of(source, entry->site)));
    }
    return json_pack("{so sI sI sI so so}", "device", name_of_device(source, shortage->device), //
                     "needed_bytes", as_json_int(shortage->needed_bytes),                       //
                     "held_bytes", as_json_int(shortage->held_bytes),                           //
                     "times", as_json_int(shortage->times),                                     //
                     "at", call_site_of(source, shortage->site), "holders", holders);
}

static json_t *list_shortages(const journal *first) {
    json_t *list = json_array();
    for (const journal *source = first; source; source = source->next)
        for (const shortage_record *at = NULL;
             (at = journal_next(source, at, RECORD_SHORTAGE, sizeof *at));)
            list = with_item(list, describe_shortage(source, at));
    return list;
}

static json_int_t highest(const json_t *devices, const char *key) {
    uint64_t most = 0;
    for (size_t i = 0; i < json_array_size(devices); i++)
        most = max_u64(most, number_at(json_array_get(devices, i), key));
    return as_json_int(most);
}

static json_int_t total(const json_t *devices, const char *key) {
    uint64_t sum = 0;
    for (size_t i = 0; i < json_array_size(devices); i++)
        sum += number_at(json_array_get(devices, i), key);
    return as_json_int(sum);
}

static json_t *list_words(char **words) {
    json_t *list = json_array();
    for (; *words; words++)
        list = with_item(list, as_json_string(*words));
    return list;
}

json_t *account_create(const run_facts *facts, size_t most_buffers) {
    uint64_t allocations = 0;
    json_t *buffers = list_buffers(facts->journals, most_buffers, &allocations);
    json_t *devices = list_devices(facts);
    return json_pack(
        "{si so si sf sb so sI sI sI sI sI sI so so so so}",                          //
        "schema", SCHEMA_VERSION, "command", list_words(facts->program->words),       //
        "status", program_status(facts->program), "seconds", facts->program->seconds, //
        "saw_opencl", facts->journals != NULL, "budget_bytes",
        as_json_figure(facts->budget, facts->budget),                     //
        "peak_requested_bytes", highest(devices, "peak_requested_bytes"), //
        "peak_device_bytes", highest(devices, "peak_device_bytes"),       //
        "peak_host_bytes", highest(devices, "peak_host_bytes"),           //
        "spilled_bytes", total(devices, "spilled_bytes"),                 //
        "restored_bytes", total(devices, "restored_bytes"),               //
        "allocations", as_json_int(allocations),                          //
        "free_ram_fall", meters_ram_fall(facts->meters),                  //
        "shortages", list_shortages(facts->journals), "devices", devices, "buffers", buffers);
}

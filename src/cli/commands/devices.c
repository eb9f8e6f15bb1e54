/* `spillway devices`. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/output/json.h"
#include "cli/units.h"
#include "cli/words.h"

#define ROW_FORMAT "%-9s %-5s %-10s %-10s %-10s %-6s %-11s %-7s %s"

static const char help[] =
    "usage: spillway devices [--json]\n\n"
    "Lists every OpenCL and CUDA device, with the limits that its driver claims.\n\n"
    "  MEMORY     global memory\n"
    "  MAX ALLOC  the largest single allocation\n"
    "  LOCAL      local (CUDA: shared) memory for each work-group\n"
    "  GROUP      the most work-items in a group\n"
    "  SVM        the strongest kind of shared virtual memory\n"
    "  ENQUEUE    whether kernels can launch kernels\n";

static const char *device_type_name(spw_device_type type) {
    return type == SPW_DEVICE_GPU ? "gpu" : type == SPW_DEVICE_CPU ? "cpu" : "other";
}

static const char *svm_name(spw_svm svm) {
    static const char *const names[] = {
        [SPW_SVM_NONE] = "none",
        [SPW_SVM_COARSE] = "coarse",
        [SPW_SVM_FINE_BUFFER] = "fine-buffer",
        [SPW_SVM_FINE_SYSTEM] = "fine-system",
    };
    return (size_t)svm < COUNT_OF(names) ? names[svm] : "unknown";
}

static json_t *describe(const spw_device_info *device) {
    // clang-format off
    return json_pack("{ss so so so so ss sI sI sI sI sI sI sI ss sb sb sb sb so so sI}",
        "id", device->id,
        "name", as_json_string(device->name),
        "platform", as_json_string(device->platform),
        "version", as_json_string(device->version),
        "driver", as_json_string(device->driver),
        "type", device_type_name(device->type),
        "global_bytes", as_json_int(device->global_bytes),
        "max_alloc_bytes", as_json_int(device->max_alloc_bytes),
        "local_bytes", as_json_int(device->local_bytes),
        "constant_bytes", as_json_int(device->constant_bytes),
        "max_group_size", as_json_int(device->max_group_size),
        "compute_units", as_json_int(device->compute_units),
        "address_bits", as_json_int(device->address_bits),
        "svm", svm_name(device->svm),
        "unified_memory", device->unified_memory,
        "doubles", device->doubles,
        "device_enqueue", device->device_enqueue,
        "uses_host_memory", device->uses_host_memory,
        "max_local_size", as_json_list(device->max_local_size, 3),
        "max_groups", as_json_list(device->max_groups, 3),
        "granule_bytes", as_json_int(device->granule_bytes));
    // clang-format on
}

static outcome print_json(const spw_device_list *list) {
    json_t *devices = json_array();
    for (size_t i = 0; spw_device_list_get(list, i); i++)
        devices = with_item(devices, describe(spw_device_list_get(list, i)));
    return save_json(json_pack("{si so}", "schema", SCHEMA_VERSION, "devices", devices), "-");
}

static void print_row(const spw_device_info *device) {
    char group[24];
    (void)snprintf(group, sizeof group, "%" PRIu64, device->max_group_size);
    (void)printf(ROW_FORMAT " (%s)\n", device->id, device_type_name(device->type),
                 size_phrase(device->global_bytes).text, size_phrase(device->max_alloc_bytes).text,
                 size_phrase(device->local_bytes).text, group, svm_name(device->svm),
                 device->device_enqueue ? "yes" : "no", device->name, device->platform);
}

static outcome print_table(const spw_device_list *list) {
    if (spw_device_list_get(list, 0))
        (void)printf(ROW_FORMAT "\n", "ID", "TYPE", "MEMORY", "MAX ALLOC", "LOCAL", "GROUP", "SVM",
                     "ENQUEUE", "NAME");
    for (size_t i = 0; spw_device_list_get(list, i); i++)
        print_row(spw_device_list_get(list, i));
    return flush_standard_output();
}

static void say_remarks(const spw_device_list *list) {
    for (const char *line = spw_device_list_remarks(list); *line;) {
        size_t length = strcspn(line, "\n");
        say("note: %.*s", (int)length, line);
        line += length + (line[length] != '\0');
    }
    if (!spw_device_list_get(list, 0))
        say("note: no device was found; install the GPU's driver, or PoCL (pocl-opencl-icd on "
            "Debian and Ubuntu) to run on the CPU");
}

outcome command_devices(char **words) {
    bool as_json = false;
    for (; *words; words++) {
        if (asks_for_help(*words)) {
            (void)fputs(help, stdout);
            return flush_standard_output();
        }
        if (!same_string(*words, "--json"))
            return say_error(WRONG_COMMAND, "`spillway devices` takes only --json, not '%s'",
                             *words);
        as_json = true;
    }
    spw_device_list *list = NULL;
    outcome result = check(spw_device_list_create(&list), NULL);
    if (result)
        return result;
    result = as_json ? print_json(list) : print_table(list);
    say_remarks(list);
    spw_device_list_destroy(list);
    return result;
}

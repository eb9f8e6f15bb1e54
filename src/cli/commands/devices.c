/* `spillway devices` lists the devices. Its JSON is read back here, to plan for another machine. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/commands/commands.h"
#include "cli/output/json.h"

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

static const char *const svm_names[] = {
    [SPW_SVM_NONE] = "none",
    [SPW_SVM_COARSE] = "coarse",
    [SPW_SVM_FINE_BUFFER] = "fine-buffer",
    [SPW_SVM_FINE_SYSTEM] = "fine-system",
};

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
        "svm", NAME_IN(svm_names, device->svm, "unknown"),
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

static outcome print_table(const spw_device_list *list) {
    if (spw_device_list_get(list, 0))
        (void)printf(ROW_FORMAT "\n", "ID", "TYPE", "MEMORY", "MAX ALLOC", "LOCAL", "GROUP", "SVM",
                     "ENQUEUE", "NAME");
    const spw_device_info *device;
    for (size_t i = 0; (device = spw_device_list_get(list, i)); i++)
        (void)printf(ROW_FORMAT " (%s)\n", device->id, device_type_name(device->type),
                     sized(device->global_bytes).text, sized(device->max_alloc_bytes).text,
                     sized(device->local_bytes).text,
                     phrase_printf("%" PRIu64, device->max_group_size).text,
                     NAME_IN(svm_names, device->svm, "unknown"),
                     device->device_enqueue ? "yes" : "no", device->name, device->platform);
    return flush_standard_output();
}

outcome command_devices(char **words) {
    bool as_json = false;
    for (; *words; words++) {
        if (asks_for_help(*words))
            return print_help(help);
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
    for (substring line = {0}; next_word(spw_device_list_remarks(list), '\n', &line);)
        if (line.length > 0)
            say("note: %.*s", (int)line.length, line.start);
    if (!spw_device_list_get(list, 0))
        say("note: no device was found; install the GPU's driver, or PoCL (pocl-opencl-icd on "
            "Debian and Ubuntu) to run on the CPU");
    spw_device_list_destroy(list);
    return result;
}

/* ---- Reading the JSON back ------------------------------------------------------------------- */

/* A negative size becomes a huge one, which the library refuses. */
static bool read_device(json_t *entry, spw_device_info *info, json_error_t *error) {
    const char *id, *name, *version, *type;
    int unified, uses_host;
    json_int_t global, alloc, local, constant, group, granule, units, bits, sizes[3], groups[3];
    // clang-format off
    if (json_unpack_ex(entry, error, 0, "{ss ss ss ss sb sb sI sI sI sI sI sI sI sI s[III] s[III]}",
            "id", &id,
            "name", &name,
            "version", &version,
            "type", &type,
            "unified_memory", &unified,
            "uses_host_memory", &uses_host,
            "global_bytes", &global,
            "max_alloc_bytes", &alloc,
            "local_bytes", &local,
            "constant_bytes", &constant,
            "max_group_size", &group,
            "granule_bytes", &granule,
            "compute_units", &units,
            "address_bits", &bits,
            "max_local_size", &sizes[0], &sizes[1], &sizes[2],
            "max_groups", &groups[0], &groups[1], &groups[2]) != 0)
        return false;
    // clang-format on
    copy_string(info->id, sizeof info->id, id);
    copy_string(info->name, sizeof info->name, name);
    copy_string(info->version, sizeof info->version, version);
    info->type = !strcasecmp(type, "gpu")   ? SPW_DEVICE_GPU
                 : !strcasecmp(type, "cpu") ? SPW_DEVICE_CPU
                                            : SPW_DEVICE_OTHER;
    info->unified_memory = unified;
    info->uses_host_memory = uses_host;
    info->global_bytes = (uint64_t)global;
    info->max_alloc_bytes = (uint64_t)alloc;
    info->local_bytes = (uint64_t)local;
    info->constant_bytes = (uint64_t)constant;
    info->max_group_size = (uint64_t)group;
    info->granule_bytes = (uint64_t)granule;
    info->compute_units = (uint32_t)units;
    info->address_bits = (uint32_t)bits;
    for (size_t d = 0; d < 3; d++) {
        info->max_local_size[d] = (uint64_t)sizes[d];
        info->max_groups[d] = (uint64_t)groups[d];
    }
    return true;
}

static outcome refuse(const char *path, const char *cause) {
    return say_error(
        FAILURE,
        "cannot take devices from %s: %s; make it with `spillway devices --json` on the "
        "other machine",
        path, cause);
}

static outcome read_devices(const char *path, const json_t *entries,
                            const spw_device_info ***list) {
    size_t count = json_array_size(entries);
    if (count == 0)
        return refuse(path, "it lists none");
    *list = calloc(count + 1, sizeof(const spw_device_info *) + sizeof(spw_device_info));
    if (!*list)
        return say_no_memory();
    spw_device_info *devices = (spw_device_info *)(*list + count + 1);
    for (size_t i = 0; i < count; i++) {
        json_error_t error;
        if (!read_device(json_array_get(entries, i), &devices[i], &error))
            return refuse(path, error.text);
        (*list)[i] = &devices[i];
    }
    return SUCCESS;
}

/* JSON forbids the mark. */
static void skip_byte_order_mark(FILE *file) {
    for (const char *mark = BYTE_ORDER_MARK; *mark; mark++) {
        int next = getc(file);
        if (next != (unsigned char)*mark) {
            (void)ungetc(next, file);
            return;
        }
    }
}

outcome recorded_devices_read(const char *path, const spw_device_info ***list) {
    json_error_t error;
    FILE *file = fopen(path, "re");
    if (!file)
        return refuse(path, strerror(errno));
    skip_byte_order_mark(file);
    json_t *document = json_loadf(file, JSON_REJECT_DUPLICATES, &error);
    (void)fclose(file);
    if (!document)
        return refuse(path, error.text);
    outcome result = number_at(document, "schema") == SCHEMA_VERSION
                         ? read_devices(path, json_object_get(document, "devices"), list)
                         : refuse(path, "its schema is not this version's");
    json_decref(document);
    return result;
}

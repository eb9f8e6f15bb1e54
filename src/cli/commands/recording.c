#include "cli/commands/recording.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli/output/json.h"
#include "cli/words.h"

/* A negative size becomes one that the library refuses as absurd. */
static bool read_sizes(json_t *entry, spw_device_info *info, json_error_t *error) {
    json_int_t values[14];
    uint64_t units, bits;
    uint64_t *const fields[COUNT_OF(values)] = {&info->global_bytes,
                                                &info->max_alloc_bytes,
                                                &info->local_bytes,
                                                &info->constant_bytes,
                                                &info->max_group_size,
                                                &info->granule_bytes,
                                                &units,
                                                &bits,
                                                &info->max_local_size[0],
                                                &info->max_local_size[1],
                                                &info->max_local_size[2],
                                                &info->max_groups[0],
                                                &info->max_groups[1],
                                                &info->max_groups[2]};
    // clang-format off
    if (json_unpack_ex(entry, error, 0, "{sI sI sI sI sI sI sI sI s[III] s[III]}",
            "global_bytes", &values[0],
            "max_alloc_bytes", &values[1],
            "local_bytes", &values[2],
            "constant_bytes", &values[3],
            "max_group_size", &values[4],
            "granule_bytes", &values[5],
            "compute_units", &values[6],
            "address_bits", &values[7],
            "max_local_size", &values[8], &values[9], &values[10],
            "max_groups", &values[11], &values[12], &values[13]) != 0)
        return false;
    // clang-format on
    for (size_t i = 0; i < COUNT_OF(values); i++)
        *fields[i] = (uint64_t)values[i];
    info->compute_units = (uint32_t)units;
    info->address_bits = (uint32_t)bits;
    return true;
}

static bool read_device(json_t *entry, spw_device_info *info, json_error_t *error) {
    const char *id, *name, *version, *type;
    int unified, uses_host;
    // clang-format off
    if (json_unpack_ex(entry, error, 0, "{ss ss ss ss sb sb}",
            "id", &id,
            "name", &name,
            "version", &version,
            "type", &type,
            "unified_memory", &unified,
            "uses_host_memory", &uses_host) != 0)
        return false;
    // clang-format on
    (void)snprintf(info->id, sizeof info->id, "%s", id);
    (void)snprintf(info->name, sizeof info->name, "%s", name);
    (void)snprintf(info->version, sizeof info->version, "%s", version);
    info->type = !strcasecmp(type, "gpu")   ? SPW_DEVICE_GPU
                 : !strcasecmp(type, "cpu") ? SPW_DEVICE_CPU
                                            : SPW_DEVICE_OTHER;
    info->unified_memory = unified;
    info->uses_host_memory = uses_host;
    return read_sizes(entry, info, error);
}

static outcome refuse(const char *path, const char *cause) {
    return say_error(
        FAILURE,
        "cannot take devices from %s: %s; make it with `spillway devices --json` on the "
        "other machine",
        path, cause);
}

static outcome read_devices(const char *path, const json_t *entries, recording *self) {
    size_t count = json_array_size(entries);
    if (count == 0)
        return refuse(path, "it lists none");
    self->devices = calloc(count, sizeof *self->devices);
    self->list = calloc(count + 1, sizeof(const spw_device_info *));
    if (!self->devices || !self->list)
        return say_no_memory();
    for (size_t i = 0; i < count; i++) {
        json_error_t error;
        if (!read_device(json_array_get(entries, i), &self->devices[i], &error))
            return refuse(path, error.text);
        self->list[i] = &self->devices[i];
    }
    return SUCCESS;
}

/* Windows editors start a file with a byte order mark, which JSON forbids. */
static void skip_byte_order_mark(FILE *file) {
    for (const char *mark = "\xef\xbb\xbf"; *mark; mark++) {
        int next = getc(file);
        if (next != (unsigned char)*mark) {
            (void)ungetc(next, file);
            return;
        }
    }
}

outcome recording_read(const char *path, recording *self) {
    *self = (recording){0};
    json_error_t error;
    FILE *file = fopen(path, "re");
    if (!file)
        return refuse(path, strerror(errno));
    skip_byte_order_mark(file);
    json_t *document = json_loadf(file, JSON_REJECT_DUPLICATES, &error);
    (void)fclose(file);
    if (!document)
        return refuse(path, error.text);
    outcome result = json_integer_value(json_object_get(document, "schema")) == SCHEMA_VERSION
                         ? read_devices(path, json_object_get(document, "devices"), self)
                         : refuse(path, "its schema is not this version's");
    json_decref(document);
    return result;
}

void recording_free(recording *self) {
    free(self->devices);
    free(self->list);
    *self = (recording){0};
}

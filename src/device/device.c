/* The list of back ends, the devices that they find, and the helpers that they share. */
#include "device/backend.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ADDRESS_OF(table) &(table),
static const backend *const backends[] = {BACKENDS(ADDRESS_OF)};

const backend *backend_named(substring name) {
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (substring_is(name, backends[i]->name))
            return backends[i];
    return NULL;
}

/* Every device is found through here, so this is the one place that validates a table of hooks.
 * Other code calls the required hooks untested, and tests one hook of each optional group. */
static spw_status list_backend(const backend *self, device_list *list) {
    bool has_required = self->list && self->open && self->close && self->free_bytes &&
                        self->allocate && self->release && self->pin && self->unpin &&
                        self->compile && self->read_data && self->load && self->unload &&
                        self->fence_create && self->fence_destroy && self->submit && self->wait;
    bool has_whole_groups = !self->borrow == !self->publish && !self->share == !self->unshare &&
                            !self->share == !self->map && !self->share == !self->unmap;
    if (!has_required || !has_whole_groups)
        return fail(SPW_ERROR_NO_DEVICE, "the %s back end lacks a hook", self->name);
    return self->list(list);
}

spw_status device_list_all(device_list *list) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(backends); i++)
        status = list_backend(backends[i], list);
    return status ? status : text_status(&list->remarks);
}

spw_status device_list_language(device_list *list, language language) {
    spw_status status = SPW_OK;
    for (size_t i = 0; !status && i < COUNT_OF(backends); i++)
        if (backends[i]->language == language)
            status = list_backend(backends[i], list);
    return status;
}

void device_list_free(device_list *list) {
    free(list->items);
    text_free(&list->remarks);
    *list = (device_list){0};
}

spw_status device_adopt(const foreign_context *foreign, device_tracer tracer, device **opened) {
    const backend *backend = foreign->backend;
    device_list list = {0};
    size_t index = 0;
    spw_status status =
        backend->list_foreign
            ? backend->list_foreign(foreign, &list, &index)
            : fail(SPW_ERROR_NO_DEVICE, "the %s back end cannot adopt a context", backend->name);
    if (!status)
        status = backend->open(&list.items[index], foreign->context, tracer, opened);
    device_list_free(&list);
    return status;
}

spw_status device_list_add(device_list *list, const device_facts *facts) {
    unsigned ordinal = 0;
    for (size_t i = 0; i < list->count; i++)
        ordinal += list->items[i].backend == facts->backend;
    device_facts added = *facts;
    (void)snprintf(added.info.id, sizeof added.info.id, "%s:%u", facts->backend->name, ordinal);
    return APPEND(list->items, list->count, list->capacity, added) ? SPW_OK : fail_no_memory();
}

spw_status vendor_library_load(vendor_library *self) {
    pthread_mutex_lock(&self->lock);
    if (!self->tried) {
        spw_status status = library_load(self->variable, self->names, self->symbols,
                                         self->symbol_count, self->functions);
        failure_keep(&self->outcome, status || !self->start ? status : self->start());
        self->tried = true;
    }
    pthread_mutex_unlock(&self->lock);
    return failure_repeat(&self->outcome);
}

void vendor_library_supply(vendor_library *self, void *(*find)(const char *name)) {
    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; !self->tried && i < self->symbol_count; i++) {
        void *address = find(self->symbols[i].name);
        memcpy((char *)self->functions + self->symbols[i].offset, &address, sizeof address);
        if (!address && !self->symbols[i].is_optional)
            failure_keep(&self->outcome,
                         fail(SPW_ERROR_NO_DEVICE, "the driver lacks %s", self->symbols[i].name));
    }
    self->tried = true;
    pthread_mutex_unlock(&self->lock);
}

void copy_flags_except(const char *flags, const char *unwanted, text *out) {
    for (substring flag = {0}; next_word(flags, ' ', &flag);) {
        bool is_wanted = flag.length > 0;
        for (substring word = {0}; is_wanted && next_word(unwanted, ' ', &word);)
            is_wanted =
                word.length != flag.length || memcmp(word.start, flag.start, flag.length) != 0;
        if (is_wanted)
            text_printf(out, " %.*s", (int)flag.length, flag.start);
    }
}

spw_trace_event command_event(const command *command) {
    static const spw_activity activities[] = {
        [COMMAND_UPLOAD] = SPW_ACTIVITY_UPLOAD, [COMMAND_DOWNLOAD] = SPW_ACTIVITY_DOWNLOAD,
        [COMMAND_COPY] = SPW_ACTIVITY_COPY,     [COMMAND_ZERO] = SPW_ACTIVITY_COPY,
        [COMMAND_LAUNCH] = SPW_ACTIVITY_KERNEL,
    };
    return (spw_trace_event){.activity = activities[command->kind],
                             .name = command->name ? command->name : "",
                             .launch = command->launch,
                             .bytes = command->bytes * max_u64(command->rows, 1)};
}

/* ROCm refuses more than 2^32 - 1 items in a dimension, and no query tells. Tiles of that length
 * cost nothing on other drivers, so every driver gets the limit. */
uint64_t device_most_tile_groups(const device_facts *facts, const grid *grid) {
    return min_u64(facts->info.max_groups[grid->cut], UINT32_MAX / grid->local[grid->cut]);
}

bool device_is_pocl(const spw_device_info *info) {
    return strstr(info->platform, "Portable Computing Language") != NULL;
}

/* ---- Timing commands by the host's clock */

double device_clock(const device *device) {
    return device->hooks->clock ? device->hooks->clock(device) : system_seconds();
}

spw_status device_time(device *device, const command *commands, size_t count, unsigned repeats,
                       double *seconds) {
    /* The first attempt pays for whatever the driver sets up. */
    const int attempts = 3;
    spw_status status = SPW_OK;
    *seconds = INFINITY;
    for (int attempt = 0; !status && attempt < attempts; attempt++) {
        double start = device_clock(device);
        for (size_t i = 0; !status && i < repeats * count; i++)
            status = device->hooks->submit(device, &commands[i % count]);
        spw_status drained = device->hooks->wait(device, NULL);
        status = drained ? drained : status;
        *seconds = fmin(*seconds, fmax(device_clock(device) - start, 1e-9) / repeats);
    }
    return status;
}

spw_status device_time_bus(device *device, device_buffer *const buffers[2], char *host,
                           uint64_t bytes, bus_rates *result) {
    command ways[] = {
        {COMMAND_UPLOAD, QUEUE_UPLOAD, .to = {buffers[0], 0}, .bytes = bytes},
        {COMMAND_DOWNLOAD, QUEUE_DOWNLOAD, .from = {buffers[1], 0}, .bytes = bytes},
    };
    ways[0].host = host;
    ways[1].host = host + bytes;
    double up, down, both;
    spw_status status = device_time(device, &ways[0], 1, 4, &up);
    if (!status)
        status = device_time(device, &ways[1], 1, 4, &down);
    if (!status)
        status = device_time(device, ways, 2, 4, &both);
    if (!status)
        *result = (bus_rates){(double)bytes / up, (double)bytes / down, (double)bytes / both};
    return status;
}

#include "device/device.h"

#include <stdio.h>
#include <string.h>

#include "base/sizes.h"

spw_status device_list_add(device_list *list, const device_facts *facts) {
    device_facts *items = room_for_one(list->items, list->count, &list->capacity, sizeof *items);
    if (!items)
        return fail_no_memory();
    list->items = items;
    unsigned ordinal = 0;
    for (size_t i = 0; i < list->count; i++)
        ordinal += items[i].backend == facts->backend;
    device_facts *added = &items[list->count++];
    *added = *facts;
    added->info.uses_host_memory = facts->uses_host_memory;
    added->info.granule_bytes = facts->granule;
    memcpy(added->info.max_local_size, facts->max_local, sizeof facts->max_local);
    memcpy(added->info.max_groups, facts->max_groups, sizeof facts->max_groups);
    (void)snprintf(added->info.id, sizeof added->info.id, "%s:%u", facts->backend->name, ordinal);
    return SPW_OK;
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
 * cost nothing on other drivers, so all of them get the limit. */
uint64_t device_most_tile_groups(const device_facts *facts, const grid *grid) {
    return min_u64(facts->max_groups[grid->cut], UINT32_MAX / grid->local[grid->cut]);
}

bool device_is_pocl(const spw_device_info *info) {
    return strstr(info->platform, "Portable Computing Language") != NULL;
}

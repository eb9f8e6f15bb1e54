/* Dealing a machine's devices to the ranks that run on it. */
#include <stdio.h>
#include <string.h>

#include "mpi/job.h"

static const char *word_in_turn(spw_mpi *self, const char *list) {
    int words = 1;
    for (const char *at = list; *at; at++)
        words += *at == ',';
    for (int skipped = 0; skipped < self->rank_on_machine % words; skipped++)
        list += strcspn(list, ",") + 1;
    (void)snprintf(self->device, sizeof self->device, "%.*s", (int)strcspn(list, ","), list);
    return self->device;
}

/* One card shows under both back ends, and one built into the processor is no match for a card. */
static bool is_of_kind(const spw_device_info *device, const char *backend, bool built_in) {
    return device->type == SPW_DEVICE_GPU && device->unified_memory == built_in &&
           strncmp(device->id, backend, strlen(backend)) == 0;
}

static bool take_gpu(spw_mpi *self, const spw_device_list *list, const char *backend,
                     bool built_in) {
    const spw_device_info *device;
    int count = 0;
    for (size_t i = 0; (device = spw_device_list_get(list, i)); i++)
        count += is_of_kind(device, backend, built_in);
    int turn = count ? self->rank_on_machine % count : 0;
    for (size_t i = 0; (device = spw_device_list_get(list, i)); i++)
        if (is_of_kind(device, backend, built_in) && turn-- == 0)
            (void)snprintf(self->device, sizeof self->device, "%s", device->id);
    return count > 0;
}

/* Where there is no GPU, creating the context will say so, or take the CPU. */
static const char *gpu_in_turn(spw_mpi *self, const char *backend, const char *otherwise) {
    spw_device_list *list;
    if (!job_check(self, spw_device_list_create(&list)))
        return otherwise;
    bool found = false;
    for (int built_in = 0; !found && built_in < 2; built_in++)
        found = take_gpu(self, list, backend ? backend : "opencl", built_in) ||
                (!backend && take_gpu(self, list, "cuda", built_in));
    spw_device_list_destroy(list);
    return found ? self->device : otherwise;
}

const char *spw_mpi_device(spw_mpi *self, const char *choice, const char *backend) {
    if (!self)
        return choice;
    if (choice && strchr(choice, ','))
        return word_in_turn(self, choice);
    if (!choice || strcmp(choice, "all") == 0)
        return gpu_in_turn(self, backend, NULL);
    return strcmp(choice, "gpu") == 0 ? gpu_in_turn(self, backend, choice) : choice;
}

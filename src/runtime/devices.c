#include <stdlib.h>

#include "device/choose.h"

struct spw_device_list {
    device_list devices;
};

spw_status spw_device_list_create(spw_device_list **list) {
    if (!list)
        return fail(SPW_ERROR_ARGUMENT, "spw_device_list_create needs room for the list");
    spw_device_list *self = calloc(1, sizeof *self);
    spw_status status = self ? device_list_all(&self->devices) : fail_no_memory();
    if (status)
        spw_device_list_destroy(self);
    else
        *list = self;
    return status;
}

void spw_device_list_destroy(spw_device_list *list) {
    if (list)
        device_list_free(&list->devices);
    free(list);
}

const spw_device_info *spw_device_list_get(const spw_device_list *list, size_t index) {
    return list && index < list->devices.count ? &list->devices.items[index].info : NULL;
}

const char *spw_device_list_remarks(const spw_device_list *list) {
    return list ? text_string(&list->devices.remarks) : "";
}

/* The public calls that need no context, and the reading of option structs. These stand here and
 * not in `base`, which is linked into the command and the MPI library too, where a public name
 * would hide the library's. */
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "base/types.h"
#include "runtime/runtime.h"

const char *spw_version(void) {
    return SPW_VERSION;
}

const char *spw_error_message(void) {
    return current_message();
}

spw_caller spw_set_caller(spw_caller caller) {
    return set_current_caller(caller);
}

const char *spw_type_name(spw_type type) {
    return type_name(type);
}

enum {
    /* No version of an options struct will be larger, so a larger size was never set. */
    MOST_OPTIONS_BYTES = 4096
};

spw_status options_read(const void *given, void *options, size_t known_bytes) {
    memset(options, 0, known_bytes);
    if (!given)
        return SPW_OK;
    size_t bytes;
    memcpy(&bytes, given, sizeof bytes);
    if (bytes < sizeof bytes || bytes > MOST_OPTIONS_BYTES)
        return fail(SPW_ERROR_ARGUMENT, "set the options' `size` to the size of their struct");
    for (size_t i = known_bytes; i < bytes; i++)
        if (((const char *)given)[i])
            return fail(SPW_ERROR_ARGUMENT,
                        "the options use a field that Spillway %s does not know; use a newer "
                        "library, or check their `size`",
                        spw_version());
    memcpy(options, given, min_u64(bytes, known_bytes));
    return SPW_OK;
}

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

/* Arrays that bounds look entries up in, such as the row starts of a sparse matrix. */
#include <inttypes.h>

#include "runtime/calls.h"

static spw_status check_share(void *job, uint64_t first, uint64_t count) {
    const table *self = job;
    int64_t previous = table_entry(self, (int64_t)first - 1);
    for (uint64_t i = first; i < first + count; i++) {
        int64_t entry = table_entry(self, (int64_t)i);
        if (entry < previous)
            return fail(SPW_ERROR_ARGUMENT,
                        "falls from %" PRId64 " to %" PRId64 " at element %" PRIu64, previous,
                        entry, i);
        previous = entry;
    }
    return SPW_OK;
}

static spw_status check_sorted(storage *storage, const char *name, table *table) {
    if (!storage->known_sorted &&
        workers_run(storage->tier->workers, check_share, table, table->count, MIB))
        return fail(SPW_ERROR_ARGUMENT, "%s gives bounds, so it must never decrease, but it %s",
                    name, current_message());
    storage->known_sorted = true;
    return SPW_OK;
}

spw_status table_open(spw_array *array, const char *name, table *result) {
    spw_context *context = array->context;
    if (array->acquired || array->layout.items == 0)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s gives bounds, so its array must be neither empty nor acquired", name);
    if (array->tenant)
        return fail(SPW_ERROR_ARGUMENT, "%s gives bounds, so it needs an array, not a region",
                    name);
    void *entries;
    spw_status status = delegate_settle(context, array, SPW_ACCESS_READ);
    if (!status)
        status =
            chain_download(context, chain_needed_for(context, array, SPW_ACCESS_READ), &array, 1);
    if (!status && array->storage.was_written && !context_has_values(context))
        return fail(SPW_ERROR_ARGUMENT,
                    "a plan needs the values of %s, which gives bounds, but does not compute or "
                    "convert them; bind a file that holds them in the parameter's type",
                    name);
    if (!status)
        status = storage_open_view(&array->storage, SPW_ACCESS_READ, &entries);
    if (status)
        return status;
    table opened = {entries, array->layout.type, array->layout.items};
    status = check_sorted(&array->storage, name, &opened);
    if (status)
        storage_close_view(&array->storage);
    else
        *result = opened;
    return status;
}

/* A store in a scratch file, for an array that the host memory budget has no room for. */
#include "array/stores/stores.h"

typedef struct scratch_store {
    file_store base;
    char *mapped;
} scratch_store;

static spw_status write_spans(store *base, strided_span bytes, const char *from) {
    uint64_t length = span_bytes(bytes.first);
    spw_status status = SPW_OK;
    for (uint64_t i = 0; !status && i < bytes.count; i++)
        status = file_write(&((file_store *)base)->file, strided_at(bytes, i).begin,
                            from + i * length, length);
    return status;
}

static spw_status map(store *base, char **memory) {
    scratch_store *self = (scratch_store *)base;
    spw_status status = self->mapped ? SPW_OK : file_map(&self->base.file, &self->mapped);
    *memory = self->mapped;
    return status;
}

static void unmap(store *base) {
    scratch_store *self = (scratch_store *)base;
    file_unmap(&self->base.file, self->mapped);
    self->mapped = NULL;
}

static void close_scratch(store *base) {
    unmap(base);
    file_store_close(base);
}

spw_status scratch_store_create(uint64_t bytes, store **created) {
    static const store_hooks hooks = {file_store_read, write_spans, .close = close_scratch,
                                      .map = map, .unmap = unmap};
    scratch_store *self = store_allocate(
        sizeof *self, (store){&hooks, bytes, 1, .is_thread_safe = true, .writers_queue = true});
    if (!self)
        return fail_no_memory();
    spw_status status = file_open_scratch(bytes, &self->base.file);
    if (status)
        store_close(&self->base.base);
    else
        *created = &self->base.base;
    return status;
}

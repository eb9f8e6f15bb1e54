/* Raw files: nothing but the elements. Behind its header, a .npy file is such a store too. */
#include <inttypes.h>

#include "array/stores/stores.h"
#include "base/types.h"

spw_status file_store_read(store *base, strided_span bytes, char *to) {
    const file_store *self = (file_store *)base;
    uint64_t length = span_bytes(bytes.first);
    spw_status status = SPW_OK;
    for (uint64_t i = 0; !status && i < bytes.count; i++)
        status = file_read(&self->file, self->offset + strided_at(bytes, i).begin, to + i * length,
                           length);
    return status;
}

void file_store_close(store *base) {
    file_close(&((file_store *)base)->file);
}

static spw_status check_unchanged(store *base) {
    return file_check_unchanged(&((file_store *)base)->file);
}

static spw_status open_part(store *base, span bytes, store **part) {
    const file_store *self = (file_store *)base;
    file input = {0};
    spw_status status = file_duplicate(&self->file, &input);
    span elements = {self->offset + bytes.begin, self->offset + bytes.end};
    return status ? status : raw_store_open(&input, elements, part);
}

spw_status raw_store_open(file *input, span elements, store **opened) {
    static const store_hooks hooks = {.read = file_store_read,
                                      .close = file_store_close,
                                      .check_unchanged = check_unchanged,
                                      .open_part = open_part};
    file_store *self = store_allocate(
        sizeof *self, (store){&hooks, span_bytes(elements), 1, .is_thread_safe = true});
    if (!self) {
        file_close(input);
        return fail_no_memory();
    }
    self->file = *input;
    self->offset = elements.begin;
    *input = (file){0};
    *opened = &self->base;
    return SPW_OK;
}

typedef struct raw_output {
    store base;
    atomic_file *output;
} raw_output;

static spw_status append(store *base, strided_span bytes, const char *from) {
    return file_append(&((raw_output *)base)->output->file, from, strided_bytes(bytes));
}

static spw_status commit(store *base) {
    return atomic_file_seal(((raw_output *)base)->output);
}

spw_status raw_store_create(atomic_file *output, const layout *layout, store **created) {
    static const store_hooks hooks = {.write = append, .commit = commit};
    raw_output *self =
        store_allocate(sizeof *self, (store){&hooks, layout->bytes, .chunk_bytes = 1});
    if (!self)
        return fail_no_memory();
    self->output = output;
    *created = &self->base;
    return SPW_OK;
}

static spw_status open_raw(file *input, spw_type type, layout *layout, encoding *encoding,
                           store **opened) {
    if (!type_is_known(type))
        return fail(SPW_ERROR_ARGUMENT, "%s is raw, so its element type must be given",
                    input->name);
    uint64_t items = input->bytes / type_bytes(type);
    if (input->bytes % type_bytes(type))
        return fail(SPW_ERROR_FILE,
                    "%s has %" PRIu64 " bytes, which is no whole number of %s elements; it is "
                    "short, or of another type",
                    input->name, input->bytes, type_name(type));
    encoding->type = type;
    spw_status status = layout_init(layout, type, 1, &items);
    return status ? status : raw_store_open(input, (span){0, input->bytes}, opened);
}

static spw_status no_header(const layout *layout, text *header) {
    (void)layout;
    (void)header;
    return SPW_OK;
}

const array_format raw_format = {open_raw, raw_store_create, no_header};

/* Stores whose elements lie side by side in a file: raw files, the part of a .npy file behind its
 * header, and scratch files. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#include "array/stores/stores.h"
#include "base/temporary.h"
#include "base/types.h"

#define LEAST_RESERVED_BYTES (64 * MIB)

typedef struct file_store {
    store base;
    file file;
    uint64_t offset; /* of the first element */
    char *mapped;    /* a scratch file, while it is in view */
} file_store;

static spw_status read_spans(store *base, strided_span bytes, char *to) {
    const file_store *self = (file_store *)base;
    uint64_t length = span_bytes(bytes.first);
    spw_status status = SPW_OK;
    for (uint64_t i = 0; !status && i < bytes.count; i++)
        status = file_read(&self->file, self->offset + strided_at(bytes, i).begin, to + i * length,
                           length);
    return status;
}

static void unmap(store *base) {
    file_store *self = (file_store *)base;
    if (self->mapped)
        (void)munmap(self->mapped, self->file.bytes);
    self->mapped = NULL;
}

static void close_file(store *base) {
    unmap(base);
    file_close(&((file_store *)base)->file);
}

/* Takes the file over, failed or not, and leaves it closed. */
static spw_status adopt_file(const store_hooks *hooks, file *opened, span elements, store **made) {
    file_store *self =
        store_allocate(sizeof *self, (store){hooks, span_bytes(elements), 1, .is_thread_safe = true,
                                             .writers_queue = true});
    if (!self) {
        file_close(opened);
        return fail_no_memory();
    }
    self->file = *opened;
    self->offset = elements.begin;
    *opened = (file){0};
    *made = &self->base;
    return SPW_OK;
}

/* ---- Scratch files, for arrays that the host memory budget has no room for */

static spw_status write_spans(store *base, strided_span bytes, const char *from) {
    const file_store *self = (file_store *)base;
    uint64_t length = span_bytes(bytes.first);
    spw_status status = SPW_OK;
    for (uint64_t i = 0; !status && i < bytes.count; i++)
        status = file_write(&self->file, self->offset + strided_at(bytes, i).begin,
                            from + i * length, length);
    return status;
}

/* The file's space is reserved first, since a full disk would raise SIGBUS. */
static spw_status map(store *base, char **memory) {
    file_store *self = (file_store *)base;
    const file *scratch = &self->file;
    if (!self->mapped) {
        errno = posix_fallocate(scratch->descriptor, 0, (off_t)scratch->bytes);
        if (errno)
            return fail_with_errno("reserve space for", scratch->name);
        char *mapped =
            mmap(NULL, scratch->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, scratch->descriptor, 0);
        if (mapped == MAP_FAILED)
            return fail_with_errno("map", scratch->name);
        self->mapped = mapped;
    }
    *memory = self->mapped;
    return SPW_OK;
}

/* The file has no name, so that it vanishes however the process ends. */
spw_status scratch_store_create(uint64_t bytes, store **created) {
    static const store_hooks hooks = {read_spans, write_spans, .close = close_file, .map = map,
                                      .unmap = unmap};
    const char *directory = temporary_scratch_folder();
    char label[512], name[PATH_MAX];
    (void)snprintf(label, sizeof label,
                   "a scratch file in %s (SPILLWAY_SCRATCH_DIR chooses the folder)", directory);
    file scratch = {0};
    spw_status status =
        file_adopt(temporary_open(directory, 0600, false, name), "create", label, &scratch);
    if (name[0])
        (void)unlink(name);
    scratch.bytes = max_u64(bytes, 1);
    if (!status && ftruncate(scratch.descriptor, (off_t)scratch.bytes) != 0)
        status = fail_with_errno("extend", label);
    if (!status)
        status = adopt_file(&hooks, &scratch, (span){0, bytes}, created);
    file_close(&scratch);
    return status;
}

/* ---- Inputs and outputs */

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
    static const store_hooks hooks = {read_spans, .close = close_file,
                                      .check_unchanged = check_unchanged, .open_part = open_part};
    return adopt_file(&hooks, input, elements, opened);
}

static spw_status append(store *base, strided_span bytes, const char *from) {
    return file_append(&((file_store *)base)->file, from, strided_bytes(bytes));
}

/* The store only borrows the file, so it has no `close`. */
spw_status raw_store_create(atomic_file *output, const layout *layout, store **created) {
    static const store_hooks in_any_order = {read_spans, .write = write_spans};
    static const store_hooks in_order = {.write = append};
    const bool is_pipe = !output->destination[0];
    const off_t start = is_pipe ? 0 : lseek(output->file.descriptor, 0, SEEK_CUR);
    if (start < 0)
        return fail_with_errno("write", output->file.name);
    const span elements = {(uint64_t)start, (uint64_t)start + layout->bytes};
    /* A file that has its blocks already is written faster. If it cannot have them, the writes will
     * tell whether that matters. */
    if (!is_pipe && layout->bytes >= LEAST_RESERVED_BYTES)
        (void)fallocate(output->file.descriptor, 0, start, (off_t)layout->bytes);
    spw_status status =
        adopt_file(is_pipe ? &in_order : &in_any_order, &(file){0}, elements, created);
    if (!status)
        ((file_store *)*created)->file = output->file;
    return status;
}

static spw_status open_raw(file *input, const format_request *asked, layout *layout,
                           encoding *encoding, store **opened) {
    const spw_type type = asked->options->type;
    const span elements = {asked->options->offset, input->bytes};
    if (!type_is_known(type))
        return fail(SPW_ERROR_ARGUMENT, "%s is raw, so its element type must be given",
                    input->name);
    if (type == SPW_TYPE_STRUCT && asked->options->big_endian)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s holds structs, whose bytes Spillway cannot swap; convert the file first",
                    input->name);
    if (elements.begin > elements.end)
        return fail(SPW_ERROR_FILE, "%s has only %" PRIu64 " bytes, but its offset is %" PRIu64,
                    input->name, input->bytes, elements.begin);
    uint64_t items = span_bytes(elements) / type_bytes(type);
    if (span_bytes(elements) % type_bytes(type))
        return fail(SPW_ERROR_FILE,
                    "%s has %" PRIu64 " bytes%s, which is no whole number of %s elements; it is "
                    "short, or of another type",
                    input->name, span_bytes(elements), elements.begin ? " after its offset" : "",
                    type_name(type));
    *encoding =
        (struct encoding){type, .big_endian = asked->options->big_endian && type_bytes(type) > 1};
    spw_status status = layout_init(layout, type, 1, &items);
    return status ? status : raw_store_open(input, elements, opened);
}

static spw_status create_raw(atomic_file *output, const format_request *asked, const layout *layout,
                             store **created) {
    (void)asked;
    return raw_store_create(output, layout, created);
}

static spw_status no_header(const layout *layout, text *header) {
    (void)layout;
    (void)header;
    return SPW_OK;
}

const array_format raw_format = {open_raw, create_raw, no_header};

#include "array/stores/array_file.h"

#include <inttypes.h>
#include <stdlib.h>

#include "array/stores/convert.h"
#include "base/formats.h"
#include "base/settings.h"
#include "base/types.h"

#define WRITE_BYTES (8 * MIB)

static spw_status load_raw(file *input, const spw_load_options *options, host_tier *tier,
                           layout *layout, storage *storage) {
    if (!type_is_known(options->type))
        return fail(SPW_ERROR_ARGUMENT, "%s is raw, so its element type must be given",
                    input->name);
    uint64_t items = input->bytes / type_bytes(options->type);
    if (input->bytes % type_bytes(options->type))
        return fail(SPW_ERROR_FILE,
                    "%s has %" PRIu64 " bytes, which is no whole number of %s elements; it is "
                    "short, or of another type",
                    input->name, input->bytes, type_name(options->type));
    spw_status status = layout_init(layout, options->type, 1, &items);
    return status ? status : storage_init_file(storage, tier, layout->bytes, input, 0);
}

static spw_status apply_cast(const char *path, spw_type wanted, layout *layout) {
    if (wanted == layout->type)
        return SPW_OK;
    spw_type type = wanted;
    /* Complex numbers stay complex: only their parts change. */
    if (type_is_known(wanted) && type_letter(layout->type) == 'c')
        type = type_letter(type_component(wanted)) == 'f'
                   ? type_from_letter('c', 2 * type_bytes(type_component(wanted)))
                   : SPW_TYPE_NONE;
    if (!type_is_known(type) || type == SPW_TYPE_STRUCT || layout->type == SPW_TYPE_STRUCT ||
        (type_letter(type) == 'c') != (type_letter(layout->type) == 'c'))
        return fail(SPW_ERROR_ARGUMENT, "cannot cast %s from %s to %s", path,
                    type_name(layout->type), type_name(wanted));
    layout->type = type;
    layout->item_bytes = type_bytes(type);
    return layout_measure(layout);
}

static spw_status load_npy(file *input, const spw_load_options *options, host_tier *tier,
                           layout *layout, storage *storage) {
    npy_header header;
    spw_status status = npy_read_header(input, &header);
    *layout = header.layout;
    if (!status && options->cast)
        status = apply_cast(input->name, options->type, layout);
    if (status)
        return status;
    if (!header.big_endian && !header.fortran_order && layout->type == header.layout.type)
        return storage_init_file(storage, tier, layout->bytes, input, header.data_offset);
    if (options->convert_on_demand && !header.fortran_order && layout->type != SPW_TYPE_STRUCT) {
        status = storage_init_file(storage, tier, layout->bytes, input, header.data_offset);
        storage->encoding = (encoding){header.layout.type, layout->type, header.big_endian};
        return status;
    }
    status = storage_init_blank(storage, tier, layout->bytes);
    return status ? status : convert_file(input, &header, layout->type, storage);
}

#define CONVERT_ADVICE "convert it to .npy, as numpy.save does"

/* A certain signature outranks the name. Raw elements have none, so they need the name or the
 * caller's word. */
static spw_status check_contents(const file *input, spw_format format, bool raw,
                                 const notes *sink) {
    if (format == SPW_FORMAT_RAW)
        return SPW_OK;
    char start[FORMAT_START_BYTES];
    size_t bytes = min_u64(input->bytes, sizeof start);
    spw_status status = file_read(input, 0, start, bytes);
    if (status)
        return status;
    file_format found = format_of_start(start, bytes);
    if (raw && found.is_doubtful) {
        note(sink, "%s starts like %s, but is read as raw elements, as its name says", input->name,
             found.title);
        return SPW_OK;
    }
    if (raw && found.kind != FILE_UNKNOWN)
        return fail(SPW_ERROR_FILE,
                    "%s is named like a raw file but starts like %s; %s, or %s to take the header "
                    "as data",
                    input->name, found.title, found.kind == FILE_NPY ? "rename it" : CONVERT_ADVICE,
                    setting_name(ADVICE_RAW));
    if (found.kind == FILE_OTHER)
        return fail(SPW_ERROR_FILE, "%s is %s, which Spillway cannot read; " CONVERT_ADVICE,
                    input->name, found.title);
    return SPW_OK;
}

static spw_status check_name(const char *path) {
    file_format named = format_of_name(path);
    if (named.kind == FILE_NPY || named.kind == FILE_RAW)
        return SPW_OK;
    file_format found = format_of_file(path);
    if (found.kind == FILE_NPY)
        return SPW_OK;
    if (found.kind != FILE_UNKNOWN)
        return fail(SPW_ERROR_ARGUMENT, "%s is %s, which Spillway cannot read; " CONVERT_ADVICE,
                    path, found.title);
    if (named.kind != FILE_UNKNOWN)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s is named like %s, which Spillway cannot read; " CONVERT_ADVICE
                    ", or if it does hold raw elements, %s",
                    path, named.title, setting_name(ADVICE_RAW));
    if (!file_exists(path))
        return fail(SPW_ERROR_ARGUMENT, "%s names no file; an array comes from a .npy or raw file",
                    path);
    return fail(SPW_ERROR_ARGUMENT,
                "%s is no .npy file and is not named .bin or .raw, so its format is unknown; if it "
                "holds raw elements, %s",
                path, setting_name(ADVICE_RAW));
}

spw_status array_file_load(const char *path, const spw_load_options *options, const notes *sink,
                           host_tier *tier, layout *layout, storage *storage) {
    bool raw = format_of_array(path, options->format) == FILE_RAW;
    file input = {0};
    spw_status status = options->format == SPW_FORMAT_BY_NAME ? check_name(path) : SPW_OK;
    if (!status)
        status = file_open(path, &input);
    if (!status)
        status = check_contents(&input, options->format, raw, sink);
    if (!status)
        status = (raw ? load_raw : load_npy)(&input, options, tier, layout, storage);
    file_close(&input);
    return status;
}

spw_status array_file_header(const char *path, spw_format format, const layout *layout,
                             text *header) {
    return format_of_array(path, format) == FILE_RAW ? SPW_OK : npy_format_header(layout, header);
}

static spw_status write_header(atomic_file *output, spw_format format, const layout *layout) {
    text header = {0};
    spw_status status = array_file_header(output->file.name, format, layout, &header);
    if (!status)
        status = file_append(&output->file, header.bytes, header.length);
    text_free(&header);
    return status;
}

static spw_status write_part(atomic_file *output, storage *storage, span part, char *bounce) {
    if (storage->memory && !range_set_bytes(&storage->place.in_file, part))
        return file_append(&output->file, storage->memory + part.begin, span_bytes(part));
    spw_status status = storage_read(storage, part, bounce);
    return status ? status : file_append(&output->file, bounce, span_bytes(part));
}

spw_status array_file_write(atomic_file *output, spw_format format, const layout *layout,
                            storage *storage, spw_status (*proceed)(void *user), void *user) {
    char *bounce = malloc(min_u64(WRITE_BYTES, layout->bytes + 1));
    if (!bounce)
        return fail_no_memory();
    spw_status status = write_header(output, format, layout);
    for (uint64_t at = 0; !status && at < layout->bytes; at += WRITE_BYTES) {
        status = proceed(user);
        if (!status)
            status = write_part(output, storage,
                                (span){at, min_u64(at + WRITE_BYTES, layout->bytes)}, bounce);
    }
    free(bounce);
    return status;
}

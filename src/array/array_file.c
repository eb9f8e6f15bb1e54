#include "array/array_file.h"

#include "array/stores/stores.h"
#include "base/formats.h"
#include "base/settings.h"
#include "base/types.h"

/* The formats that Spillway reads and writes. */
static const array_format *const formats[FILE_KINDS] = {
    [FILE_NPY] = &npy_format,
    [FILE_HDF5] = &hdf5_format,
    [FILE_RAW] = &raw_format,
};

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

/* Takes `input` over. An input that kernels can use as it is, or that is converted on demand, stays
 * the array's input. Any other is converted now, into the array's own store. */
static spw_status adopt_input(const char *path, store *input, encoding stored, bool on_demand,
                              host_tier *tier, const layout *layout, array_state *state) {
    if (!stored.big_endian && !stored.fortran_order && layout->type == stored.type)
        return array_state_init_input(state, tier, input);
    if (on_demand && !stored.fortran_order && layout->type != SPW_TYPE_STRUCT) {
        spw_status status = converting_store_wrap(&input, path, stored, layout);
        return status ? status : array_state_init_input(state, tier, input);
    }
    spw_status status = array_state_init_blank(state, tier, layout->bytes);
    if (!status && layout->items) {
        status = array_state_reserve(state);
        if (!status)
            status = convert_store(input, path, stored, layout, state->own, tier->workers);
        if (!status)
            status = array_state_mark_written(state, placement_all(&state->place));
    }
    store_close(input);
    return status;
}

static spw_status fail_as_foreign(spw_status status, const char *path, file_format found) {
    return fail(status, "%s is %s, which Spillway cannot read; %s", path, found.title,
                found.how_to_read);
}

/* A certain signature outranks the name, and then changes `kind`. Raw elements have no signature,
 * so a file is raw only if its name or the caller says so. */
static spw_status check_contents(const file *input, const format_request *asked, const notes *sink,
                                 file_kind *kind) {
    const spw_load_options *options = asked->options;
    const bool raw = *kind == FILE_RAW;
    if (options->format == SPW_FORMAT_RAW || (raw && options->offset))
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
                    input->name, found.title, formats[found.kind] ? "rename it" : found.how_to_read,
                    setting_name(ADVICE_RAW));
    if (found.kind == FILE_OTHER)
        return fail_as_foreign(SPW_ERROR_FILE, input->name, found);
    if (found.kind == FILE_NPY && *asked->dataset)
        return fail(SPW_ERROR_ARGUMENT, "%s is a .npy file, which has no datasets; leave :%s out",
                    input->name, asked->dataset);
    if (formats[found.kind] && options->format == SPW_FORMAT_BY_NAME)
        *kind = found.kind;
    return SPW_OK;
}

static spw_status check_name(const char *path, bool has_dataset) {
    file_format named = format_of_name(path);
    if (formats[named.kind])
        return SPW_OK;
    file_format found = format_of_file(path);
    /* A large user block puts the signature of HDF5 out of sight. */
    if (formats[found.kind] || (has_dataset && !found.kind && !named.kind))
        return SPW_OK;
    if (found.kind != FILE_UNKNOWN)
        return fail_as_foreign(SPW_ERROR_ARGUMENT, path, found);
    if (named.kind != FILE_UNKNOWN && !file_exists(path))
        return fail(SPW_ERROR_ARGUMENT, "%s is named like %s, which Spillway cannot read; %s", path,
                    named.title, named.how_to_read);
    if (named.kind != FILE_UNKNOWN)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s is named like %s, which Spillway cannot read; %s, or if it does hold raw "
                    "elements, %s",
                    path, named.title, named.how_to_read, setting_name(ADVICE_RAW));
    if (!file_exists(path))
        return fail(SPW_ERROR_ARGUMENT,
                    "%s names no file; an array comes from a .npy, HDF5 or raw file", path);
    return fail(SPW_ERROR_ARGUMENT,
                "%s is no .npy or HDF5 file and is not named .bin or .raw, so its format is "
                "unknown; if it holds raw elements, %s",
                path, setting_name(ADVICE_RAW));
}

spw_status array_file_load(const char *path, const spw_load_options *options, const notes *sink,
                           host_tier *tier, layout *layout, array_state *state) {
    file_kind kind = format_of_array(path, options->format);
    array_path parts;
    const char *file_path = array_path_split(path, options->format, &parts);
    const format_request asked = {path, parts.dataset, tier, options};
    file source = {0};
    store *input = NULL;
    encoding stored = {0};
    spw_status status =
        options->format == SPW_FORMAT_BY_NAME ? check_name(file_path, *parts.dataset) : SPW_OK;
    if (!status)
        status = file_open(file_path, &source);
    if (!status)
        status = check_contents(&source, &asked, sink, &kind);
    if (!status && kind != FILE_RAW && options->offset)
        status = fail(SPW_ERROR_ARGUMENT, "%s is no raw file, so it takes no offset", path);
    if (!status)
        status = formats[kind]->open(&source, &asked, layout, &stored, &input);
    file_close(&source);
    if (!status && options->cast)
        status = apply_cast(path, options->type, layout);
    /* Swapping bytes is quick and cannot fail, and a dataset may be far larger than its file. */
    if (!status)
        return adopt_input(path, input, stored,
                           options->convert_on_demand || layout->type == stored.type ||
                               kind == FILE_HDF5,
                           tier, layout, state);
    store_close(input);
    return status;
}

spw_status array_file_header(const char *path, spw_format format, const layout *layout,
                             text *header) {
    const array_format *chosen = formats[format_of_array(path, format)];
    if (!chosen->header)
        return fail(SPW_ERROR_ARGUMENT, "%s cannot be written in parts; save a .npy file", path);
    return chosen->header(layout, header);
}

spw_status array_file_create(atomic_file *file, const char *path, spw_format format,
                             host_tier *tier, const layout *layout, store **output) {
    array_path parts;
    (void)array_path_split(path, format, &parts);
    const format_request asked = {path, parts.dataset, tier, NULL};
    return formats[format_of_array(path, format)]->create(file, &asked, layout, output);
}

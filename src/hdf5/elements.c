/* How a dataset's elements are kept: their type, their chunks and the chunks' filters. */
#include <string.h>

#include "base/types.h"
#include "hdf5/datasets.h"

/* ---- Types. HDF5 has no booleans, halves or complex numbers, so these follow h5py. */

static hid_t half_type(hdf5_dataset *self) {
    const hid_t type = hold(self, H5Tcopy(H5T_IEEE_F32LE));
    return H5Tset_fields(type, 15, 10, 5, 0, 10) < 0 || H5Tset_size(type, 2) < 0 ||
                   H5Tset_ebias(type, 15) < 0
               ? H5I_INVALID_HID
               : type;
}

static hid_t boolean_type(hdf5_dataset *self) {
    const hid_t type = hold(self, H5Tenum_create(H5T_STD_I8LE));
    return H5Tenum_insert(type, "FALSE", &(int8_t){0}) < 0 ||
                   H5Tenum_insert(type, "TRUE", &(int8_t){1}) < 0
               ? H5I_INVALID_HID
               : type;
}

/* The first pair is h5py's, and the second MATLAB's. */
static const char *const part_names[][2] = {{"r", "i"}, {"real", "imag"}, {"re", "im"}};

static hid_t complex_type(hdf5_dataset *self, hid_t member, const char *const names[2]) {
    const size_t bytes = H5Tget_size(member);
    const hid_t pair = hold(self, H5Tcreate(H5T_COMPOUND, 2 * bytes));
    return H5Tinsert(pair, names[0], 0, member) < 0 || H5Tinsert(pair, names[1], bytes, member) < 0
               ? H5I_INVALID_HID
               : pair;
}

static hid_t real_type(hdf5_dataset *self, spw_type type, H5T_order_t order) {
    const size_t bytes = type_bytes(type);
    const bool is_float = type_letter(type) == 'f';
    const hid_t made = is_float && bytes == 2 ? half_type(self)
                                              : hold(self, H5Tcopy(!is_float    ? H5T_STD_U64LE
                                                                   : bytes == 4 ? H5T_IEEE_F32LE
                                                                                : H5T_IEEE_F64LE));
    if (!is_float && (H5Tset_size(made, bytes) < 0 ||
                      H5Tset_sign(made, type_letter(type) == 'i' ? H5T_SGN_2 : H5T_SGN_NONE) < 0))
        return H5I_INVALID_HID;
    return H5Tset_order(made, order) < 0 ? H5I_INVALID_HID : made;
}

hid_t element_type_for(hdf5_dataset *self, spw_type type, bool is_for_matlab) {
    if (type == SPW_TYPE_BOOL)
        return is_for_matlab ? H5T_STD_U8LE : boolean_type(self);
    const hid_t part = real_type(self, type_component(type), H5T_ORDER_LE);
    return type_letter(type) == 'c' ? complex_type(self, part, part_names[is_for_matlab]) : part;
}

/* The smallest type that holds all values of a number, which may have any size and precision. */
static spw_type type_of_number(hid_t stored) {
    const H5T_class_t class = H5Tget_class(stored);
    size_t bytes = 1, sign_at, exponent_at, exponent, mantissa_at, mantissa;
    while (bytes < H5Tget_size(stored) && bytes <= sizeof(uint64_t))
        bytes *= 2;
    if (class == H5T_INTEGER)
        return type_from_letter(H5Tget_sign(stored) == H5T_SGN_2 ? 'i' : 'u', bytes);
    if (class != H5T_FLOAT ||
        H5Tget_fields(stored, &sign_at, &exponent_at, &exponent, &mantissa_at, &mantissa) < 0)
        return SPW_TYPE_NONE;
    return exponent == 5 && mantissa == 10    ? SPW_TYPE_FLOAT16
           : exponent <= 8 && mantissa <= 23  ? SPW_TYPE_FLOAT32
           : exponent <= 11 && mantissa <= 52 ? SPW_TYPE_FLOAT64
                                              : SPW_TYPE_NONE;
}

/* With `names`, the numbers are complex, and `part` is the type of their parts. */
static void describe_number(hdf5_dataset *self, hid_t stored, hid_t part, const char *const *names,
                            element_form *form) {
    const spw_type real = type_of_number(part);
    if (!real || (names && type_letter(real) != 'f'))
        return;
    hid_t little = real_type(self, real, H5T_ORDER_LE), big = real_type(self, real, H5T_ORDER_BE);
    if (names) {
        little = complex_type(self, little, names);
        big = complex_type(self, big, names);
    }
    form->type = names ? type_from_letter('c', 2 * type_bytes(real)) : real;
    form->memory_type = little;
    form->is_little_endian = H5Tequal(stored, little) > 0;
    form->is_big_endian = H5Tequal(stored, big) > 0;
}

static void describe_compound(hdf5_dataset *self, hid_t stored, element_form *form) {
    if (H5Tget_nmembers(stored) != 2)
        return;
    const hid_t first = hold(self, H5Tget_member_type(stored, 0));
    if (H5Tequal(first, hold(self, H5Tget_member_type(stored, 1))) <= 0)
        return;
    for (size_t i = 0; i < COUNT_OF(part_names); i++)
        if (H5Tget_member_index(stored, part_names[i][0]) >= 0 &&
            H5Tget_member_index(stored, part_names[i][1]) >= 0)
            describe_number(self, stored, first, part_names[i], form);
}

static void describe_enumeration(hdf5_dataset *self, hid_t stored, element_form *form) {
    const hid_t boolean = boolean_type(self), base = hold(self, H5Tget_super(stored));
    if (H5Tequal(stored, boolean) > 0) {
        *form = (element_form){SPW_TYPE_BOOL, boolean, .is_little_endian = true};
        return;
    }
    describe_number(self, base, base, NULL, form);
    form->is_enumeration = true;
}

static const char *title_of_class(H5T_class_t class) {
    return class == H5T_STRING                          ? "strings"
           : class == H5T_COMPOUND                      ? "records (a compound type)"
           : class == H5T_VLEN || class == H5T_ARRAY    ? "an array in each element"
           : class == H5T_REFERENCE                     ? "references"
           : class == H5T_INTEGER || class == H5T_FLOAT ? "numbers of more than 64 bits"
                                                        : "elements of a special type";
}

spw_status element_form_of(hdf5_dataset *self, hid_t dataset, element_form *form) {
    const hid_t stored = hold(self, H5Dget_type(dataset));
    if (stored < 0)
        return fail_in_libhdf5(self, "read");
    const H5T_class_t class = H5Tget_class(stored);
    *form = (element_form){0};
    if (class == H5T_COMPOUND)
        describe_compound(self, stored, form);
    else if (class == H5T_ENUM)
        describe_enumeration(self, stored, form);
    else
        describe_number(self, stored, stored, NULL, form);
    if (!form->type)
        return fail(SPW_ERROR_FILE,
                    "%s:%s holds %s, which Spillway cannot read; use h5py to store the values as a "
                    "dataset of plain numbers",
                    self->path, self->name, title_of_class(class));
    return form->memory_type < 0 ? fail_in_libhdf5(self, "read") : SPW_OK;
}

/* ---- Filters */

/* Any other filter may round the values. */
static const struct lossless_filter {
    const char *name;
    H5Z_filter_t id;
    bool suits_any_dataset; /* otherwise its settings are tied to one type or size of chunk */
} lossless_filters[] = {{"gzip", H5Z_FILTER_DEFLATE, true},
                        {"shuffle", H5Z_FILTER_SHUFFLE, true},
                        {"Fletcher32", H5Z_FILTER_FLETCHER32, true},
                        {"szip", H5Z_FILTER_SZIP, false},
                        {"bzip2", 307, true},
                        {"LZF", 32000, true},
                        {"Blosc", 32001, true},
                        {"LZ4", 32004, true},
                        {"bitshuffle", 32008, false},
                        {"Zstandard", 32015, true},
                        {"Blosc2", 32026, false}};

static const hdf5_filter gzip = {H5Z_FILTER_DEFLATE, H5Z_FLAG_OPTIONAL, 1, {4}};

typedef struct found_filter {
    hdf5_filter filter;
    const struct lossless_filter *known; /* or NULL */
    char name[64];                       /* as the file gives it */
} found_filter;

static bool get_filter(hid_t creation, int index, found_filter *found) {
    *found = (found_filter){0};
    size_t count = HDF5_MOST_FILTER_VALUES;
    const H5Z_filter_t id =
        H5Pget_filter2(creation, (unsigned)index, &found->filter.flags, &count,
                       found->filter.values, sizeof found->name, found->name, NULL);
    found->filter.id = (unsigned)id;
    found->filter.value_count = (unsigned)count;
    for (size_t i = 0; i < COUNT_OF(lossless_filters); i++)
        if (lossless_filters[i].id == id)
            found->known = &lossless_filters[i];
    return id >= 0;
}

static bool keeps_values(const found_filter *found) {
    unsigned abilities = 0;
    return found->known && H5Zfilter_avail(found->known->id) > 0 &&
           H5Zget_filter_info(found->known->id, &abilities) >= 0 &&
           abilities & H5Z_FILTER_CONFIG_ENCODE_ENABLED;
}

spw_status filters_check(const hdf5_dataset *self, hid_t creation) {
    for (int i = 0; i < H5Pget_nfilters(creation); i++) {
        found_filter found;
        if (!get_filter(creation, i, &found))
            return fail_in_libhdf5(self, "read");
        if (H5Zfilter_avail((H5Z_filter_t)found.filter.id) <= 0)
            return fail(SPW_ERROR_FILE,
                        "%s:%s needs the filter %s (number %u), for which libhdf5 can load no "
                        "plug-in; install one and name its folder in HDF5_PLUGIN_PATH, or open the "
                        "dataset in Python with h5py and hdf5plugin, and give it to Context.load",
                        self->path, self->name,
                        found.known   ? found.known->name
                        : *found.name ? found.name
                                      : "without a name",
                        found.filter.id);
    }
    return SPW_OK;
}

bool filters_keep_values(hid_t creation) {
    found_filter found;
    for (int i = 0; i < H5Pget_nfilters(creation); i++)
        if (!get_filter(creation, i, &found) || !keeps_values(&found))
            return false;
    return true;
}

spw_status storage_of(const hdf5_dataset *self, hid_t creation, hdf5_storage *storage) {
    memset(storage, 0, sizeof *storage);
    if (H5Pget_layout(creation) != H5D_CHUNKED)
        return SPW_OK;
    hsize_t lengths[SPW_MAX_RANK];
    const int rank = H5Pget_chunk(creation, SPW_MAX_RANK, lengths);
    if (rank < 0)
        return fail_in_libhdf5(self, "read");
    for (int axis = 0; axis < rank; axis++)
        storage->chunk_shape[axis] = lengths[axis];
    bool has_gzip = false;
    for (int i = 0; i < H5Pget_nfilters(creation) && i < HDF5_MOST_FILTERS; i++) {
        found_filter found;
        if (!get_filter(creation, i, &found))
            return fail_in_libhdf5(self, "read");
        const bool suits = keeps_values(&found) && found.known->suits_any_dataset &&
                           found.filter.value_count <= HDF5_MOST_FILTER_VALUES;
        const hdf5_filter *chosen = suits ? &found.filter : &gzip;
        if (chosen->id != gzip.id || !has_gzip)
            storage->filters[storage->filter_count++] = *chosen;
        has_gzip |= chosen->id == gzip.id;
    }
    return SPW_OK;
}

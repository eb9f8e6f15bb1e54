/* Opening an input: finding the dataset, and making sure that all of it can be read. */
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "base/types.h"
#include "hdf5/datasets.h"

enum {
    MOST_LISTED = 20,
    MOST_VIRTUAL_DEPTH = 8
};

#define THROUGH_H5PY "open it in Python with h5py, and give it to Context.load"

/* ---- Names */

static spw_status take_step(hdf5_dataset *self, const char *word, bool is_last, lookup *found) {
    const hid_t group = found->object;
    if (H5Iget_type(group) != H5I_GROUP)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s:%s cannot exist, since what comes before /%s is no group", self->path,
                    self->name, word);
    H5L_info_t link;
    const htri_t exists = H5Lexists(group, word, H5P_DEFAULT);
    if (exists < 0 || (exists && H5Lget_info(group, word, &link, H5P_DEFAULT) < 0))
        return fail_in_libhdf5(self, "find");
    *found = (lookup){H5I_INVALID_HID, exists && link.type != H5L_TYPE_HARD};
    if (!exists || (found->is_link && is_last && self->is_output))
        return SPW_OK;
    found->object = hold(self, H5Oopen(group, word, H5P_DEFAULT));
    if (found->object < 0 && found->is_link)
        return fail(SPW_ERROR_FILE, "in %s:%s, %s is a link that leads nowhere; name its target",
                    self->path, self->name, word);
    return found->object < 0 ? fail_in_libhdf5(self, "open") : SPW_OK;
}

spw_status look_up_name(hdf5_dataset *self, lookup *found) {
    *found = (lookup){.object = hold(self, H5Oopen(self->file, "/", H5P_DEFAULT))};
    if (found->object < 0)
        return fail_in_libhdf5(self, "open");
    char *words = strdup(self->name), *rest = words;
    spw_status status = words ? SPW_OK : fail_no_memory();
    while (!status && rest && found->object >= 0) {
        const char *word = strsep(&rest, "/");
        if (*word)
            status = take_step(self, word, !rest, found);
    }
    free(words);
    return status;
}

typedef struct dataset_list {
    const char *group; /* its name, which is empty for the root */
    text names;
    size_t count;
} dataset_list;

/* A link to another file is listed without a look at that file, which may be missing. So is an
 * object that cannot be opened. */
static herr_t list_link(hid_t group, const char *name, const H5L_info_t *link, void *user) {
    dataset_list *list = user;
    bool is_listed = link->type == H5L_TYPE_EXTERNAL;
    if (link->type == H5L_TYPE_HARD) {
        const hid_t object = H5Oopen(group, name, H5P_DEFAULT);
        is_listed = object < 0 || H5Iget_type(object) == H5I_DATASET;
        (void)H5Oclose(object);
    }
    if (is_listed && ++list->count > MOST_LISTED)
        text_printf(&list->names, " and more");
    else if (is_listed)
        text_printf(&list->names, "%s%s/%s", list->count > 1 ? ", " : "", list->group, name);
    return list->count > MOST_LISTED;
}

/* Renames `self` to the file's only dataset if no name was given, and otherwise fails with a list.
 */
static spw_status choose_dataset(hdf5_dataset *self, hid_t group) {
    const bool is_group = group >= 0 && H5Iget_type(group) == H5I_GROUP, is_named = *self->name;
    dataset_list list = {.group = is_group && !same_string(self->name, "/") ? self->name : ""};
    spw_status status =
        H5Lvisit(is_group ? group : self->file, H5_INDEX_NAME, H5_ITER_INC, list_link, &list) < 0
            ? fail_in_libhdf5(self, "list")
            : text_status(&list.names);
    if (!status && !is_named && list.count == 1) {
        free(self->name);
        self->name = list.names.bytes;
        return SPW_OK;
    }
    const char *names = list.count ? list.names.bytes : "none";
    if (!status && !is_named)
        status = fail(SPW_ERROR_ARGUMENT, "name a dataset, as in %s:/NAME; the file has %s",
                      self->path, names);
    else if (!status && is_group)
        status = fail(SPW_ERROR_ARGUMENT, "%s:%s is a group; name a dataset, of which it has %s",
                      self->path, self->name, names);
    else if (!status)
        status = fail(SPW_ERROR_ARGUMENT, "%s has no dataset %s; it has %s", self->path, self->name,
                      names);
    text_free(&list.names);
    return status;
}

static bool is_dataset(hid_t object) {
    return object >= 0 && H5Iget_type(object) == H5I_DATASET;
}

spw_status check_no_placeholder(hdf5_dataset *self, hid_t dataset) {
    char name[128] = "";
    if (H5Aexists(dataset, "NAME") <= 0)
        return SPW_OK;
    const hid_t attribute = hold(self, H5Aopen(dataset, "NAME", H5P_DEFAULT));
    const hid_t type = hold(self, H5Aget_type(attribute));
    if (H5Tget_class(type) != H5T_STRING || H5Tis_variable_str(type) ||
        H5Aget_storage_size(attribute) >= sizeof name || H5Aread(attribute, type, name) < 0 ||
        !starts_with(name, "This is a netCDF dimension but not a netCDF variable"))
        return let_go(self, attribute) ? SPW_OK : fail_in_libhdf5(self, "examine");
    return fail(SPW_ERROR_ARGUMENT,
                "%s:%s only stands for a netCDF dimension, and has no values; a variable of the "
                "same name is stored as _nc4_non_coord_%s",
                self->path, self->name, strrchr(self->name, '/') + 1);
}

static spw_status find_dataset(hdf5_dataset *self) {
    lookup found;
    spw_status status = look_up_name(self, &found);
    /* The second turn is for a name that was chosen, and that may be a link to a group. */
    while (!status && !is_dataset(found.object)) {
        status = choose_dataset(self, found.object);
        if (!status)
            status = look_up_name(self, &found);
    }
    self->id = found.object;
    return status ? status : check_no_placeholder(self, self->id);
}

/* ---- Virtual datasets. libhdf5 gives fill values for any source that it cannot open or that is
 * too small, so each source is examined here, and then stays open. */

static spw_status check_readable(hdf5_dataset *self, hid_t dataset, int depth);

static bool exists_in(substring folder, const char *name, char path[PATH_MAX]) {
    return path_fits(snprintf(path, PATH_MAX, "%.*s/%s", (int)folder.length, folder.start, name)) &&
           file_exists(path);
}

/* Looks where libhdf5 does, in the same order. */
static bool find_source(const char *referrer, const char *name, char found[PATH_MAX]) {
    if (*name == '/' && exists_in((substring){"", 0}, name + 1, found))
        return true;
    name = *name == '/' ? strrchr(name, '/') + 1 : name;
    const char *prefixes = system_variable("HDF5_VDS_PREFIX");
    char folder[PATH_MAX];
    const char *from_origin = prefixes ? after_prefix(prefixes, "${ORIGIN}") : NULL;
    for (substring each = {0}; next_word(prefixes, ':', &each);)
        if (each.length && exists_in(each, name, found))
            return true;
    if (from_origin && path_beside(referrer, from_origin + (*from_origin == '/'), folder) &&
        *folder && exists_in((substring){folder, strlen(folder)}, name, found))
        return true;
    return (path_beside(referrer, name, found) && file_exists(found)) ||
           exists_in((substring){".", 1}, name, found) ||
           (realpath(referrer, folder) && path_beside(folder, name, found) && file_exists(found));
}

static bool has_no_end(hid_t selection) {
    hsize_t start[SPW_MAX_RANK], stride[SPW_MAX_RANK], count[SPW_MAX_RANK], block[SPW_MAX_RANK];
    if (H5Sget_select_type(selection) != H5S_SEL_HYPERSLABS ||
        H5Sis_regular_hyperslab(selection) <= 0 ||
        H5Sget_regular_hyperslab(selection, start, stride, count, block) < 0)
        return false;
    for (int axis = 0; axis < H5Sget_simple_extent_ndims(selection); axis++)
        if (count[axis] == H5S_UNLIMITED || block[axis] == H5S_UNLIMITED)
            return true;
    return false;
}

static bool covers(hid_t source, hid_t taken, hid_t filled) {
    if (H5Sget_select_type(taken) == H5S_SEL_ALL)
        return H5Sget_simple_extent_npoints(source) == H5Sget_select_npoints(filled);
    hsize_t shape[SPW_MAX_RANK], first[SPW_MAX_RANK], last[SPW_MAX_RANK];
    const int rank = H5Sget_simple_extent_dims(source, shape, NULL);
    bool fits =
        rank == H5Sget_simple_extent_ndims(taken) && H5Sget_select_bounds(taken, first, last) >= 0;
    for (int axis = 0; fits && axis < rank; axis++)
        fits = last[axis] < shape[axis];
    return fits;
}

/* In these names, %% stands for %. Only a mapping without an end has other patterns. */
static bool get_name(ssize_t (*get)(hid_t, size_t, char *, size_t), hid_t creation, size_t index,
                     char name[PATH_MAX]) {
    const ssize_t length = get(creation, index, name, PATH_MAX);
    if (length < 0 || length >= PATH_MAX)
        return false;
    for (char *at = name; (at = strstr(at, "%%")); at++)
        memmove(at, at + 1, strlen(at));
    return true;
}

static spw_status check_source(hdf5_dataset *self, hid_t dataset, hid_t creation, size_t index,
                               int depth) {
    char file_name[PATH_MAX], name[PATH_MAX], path[PATH_MAX];
    const hid_t filled = hold(self, H5Pget_virtual_vspace(creation, index));
    const file *referrer = driver_file_of(self, dataset);
    if (filled < 0 || !referrer || !get_name(H5Pget_virtual_filename, creation, index, file_name) ||
        !get_name(H5Pget_virtual_dsetname, creation, index, name))
        return fail_in_libhdf5(self, "read");
    if (has_no_end(filled))
        return fail(SPW_ERROR_FILE,
                    "%s:%s is a virtual dataset that grows with its sources, so missing ones would "
                    "go unnoticed; " THROUGH_H5PY,
                    self->path, self->name);
    if (H5Sget_select_npoints(filled) == 0)
        return SPW_OK;
    const bool is_own = same_string(file_name, ".");
    const hid_t home = is_own                                         ? dataset
                       : find_source(referrer->name, file_name, path) ? driver_open(self, path)
                                                                      : H5I_INVALID_HID;
    char absolute[PATH_MAX + 1];
    (void)snprintf(absolute, sizeof absolute, "%s%s", *name == '/' ? "" : "/", name);
    const hid_t source = hold(self, H5Dopen2(home, absolute, H5P_DEFAULT));
    if (source < 0 || !covers(hold(self, H5Dget_space(source)),
                              hold(self, H5Pget_virtual_srcspace(creation, index)), filled))
        return fail(SPW_ERROR_FILE,
                    "%s:%s is a virtual dataset, and its source %s:%s %s; restore that source",
                    self->path, self->name, is_own ? referrer->name : file_name, absolute,
                    source < 0 ? "is missing or damaged"
                               : "no longer has the shape that is needed");
    return check_readable(self, source, depth + 1);
}

/* ---- Opening */

/* A virtual dataset takes the chunks of its first source that has some and is of its rank. */
static spw_status check_readable(hdf5_dataset *self, hid_t dataset, int depth) {
    const hid_t creation = hold(self, H5Dget_create_plist(dataset));
    H5D_fill_time_t time;
    H5D_fill_value_t fill;
    if (H5Pget_fill_time(creation, &time) < 0 || H5Pfill_value_defined(creation, &fill) < 0)
        return fail_in_libhdf5(self, "read");
    self->needs_zeros |= time == H5D_FILL_TIME_NEVER || fill == H5D_FILL_VALUE_UNDEFINED;
    /* libhdf5 would read zeros from such a file if it is too short. */
    if (H5Pget_external_count(creation) > 0)
        return fail(
            SPW_ERROR_FILE,
            "%s:%s keeps its elements in raw files outside the HDF5 file; read those as raw "
            "files, or " THROUGH_H5PY,
            self->path, self->name);
    if (depth > MOST_VIRTUAL_DEPTH)
        return fail(SPW_ERROR_FILE, "%s:%s is a virtual dataset whose sources nest over %d deep",
                    self->path, self->name, MOST_VIRTUAL_DEPTH);
    size_t sources = 0;
    if (H5Pget_layout(creation) == H5D_VIRTUAL && H5Pget_virtual_count(creation, &sources) < 0)
        return fail_in_libhdf5(self, "read");
    spw_status status = filters_check(self, creation);
    if (!status && !self->array.storage.chunk_shape[0] && H5Pget_layout(creation) == H5D_CHUNKED &&
        H5Pget_chunk(creation, 0, NULL) == (int)self->array.rank)
        status = storage_of(self, creation, &self->array.storage);
    for (size_t i = 0; !status && i < sources; i++)
        status = check_source(self, dataset, creation, i, depth);
    return status;
}

bool find_plain_elements(hdf5_dataset *self, hid_t creation, uint64_t *offset) {
    uint64_t bytes = type_bytes(self->array.type);
    for (size_t axis = 0; axis < self->array.rank; axis++)
        bytes = multiply_or_max(bytes, self->array.shape[axis]);
    /* Without storage, libhdf5 gives a false offset in a file that has a user block. */
    if (!bytes || H5Pget_layout(creation) != H5D_CONTIGUOUS ||
        H5Dget_storage_size(self->id) != bytes)
        return false;
    *offset = H5Dget_offset(self->id);
    return *offset != HADDR_UNDEF;
}

static spw_status read_shape(hdf5_dataset *self) {
    const hid_t space = hold(self, H5Dget_space(self->id));
    hsize_t shape[SPW_MAX_RANK];
    const int rank = H5Sget_simple_extent_dims(space, shape, NULL);
    if (rank < 0)
        return fail_in_libhdf5(self, "read");
    if (H5Sget_simple_extent_type(space) == H5S_NULL)
        return fail(SPW_ERROR_FILE, "%s:%s has no shape and no elements; name another dataset",
                    self->path, self->name);
    self->array.rank = (size_t)rank;
    for (int axis = 0; axis < rank; axis++)
        self->array.shape[axis] = shape[axis];
    return SPW_OK;
}

spw_status input_open(hdf5_dataset *self, hdf5_opened *opened) {
    if ((self->file = driver_open(self, self->path)) < 0)
        return fail_in_libhdf5(self, "open");
    element_form form;
    spw_status status = find_dataset(self);
    if (!status)
        status = element_form_of(self, self->id, &form);
    if (!status)
        status = read_shape(self);
    if (!status)
        status = check_readable(self, self->id, 0);
    if (status)
        return status;
    self->array.type = form.type;
    self->memory_type = form.memory_type;
    opened->is_plain =
        (form.is_little_endian || form.is_big_endian) &&
        find_plain_elements(self, hold(self, H5Dget_create_plist(self->id)), &opened->offset);
    if (!opened->is_plain)
        return SPW_OK;
    opened->big_endian = form.is_big_endian;
    const file *home = driver_file_of(self, self->id);
    return home ? file_duplicate(home, &opened->input) : fail_in_libhdf5(self, "read");
}

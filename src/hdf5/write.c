/* Starting an output. A dataset that suits the array is written over, so that all which refers to
 * it stays valid. Any other gives way to a new dataset, which takes over what still suits. */
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "hdf5/datasets.h"

/* libhdf5's older file formats allow no larger chunk. */
#define MOST_CHUNK_BYTES (4 * GIB - 1)

/* These attributes describe the elements in terms of their type. */
static const char typed_attributes[] = "_FillValue missing_value valid_min valid_max valid_range "
                                       "scale_factor add_offset _Unsigned MATLAB_class "
                                       "MATLAB_int_decode";

bool object_examine(hid_t object, object_facts *facts) {
    *facts = (object_facts){0};
#if H5_VERSION_GE(1, 12, 0)
    H5O_info2_t info;
    if (H5Oget_info3(object, &info, H5O_INFO_BASIC) < 0)
        return false;
    memcpy(facts->place, &info.token, min_u64(sizeof info.token, sizeof facts->place));
#else
    H5O_info_t info;
    if (H5Oget_info2(object, &info, H5O_INFO_BASIC) < 0)
        return false;
    memcpy(facts->place, &info.addr, sizeof info.addr);
#endif
    facts->names = info.rc;
    return true;
}

/* ---- What is there */

typedef struct old_dataset {
    hid_t id, creation; /* negative if the name is free */
    element_form form;
    bool has_same_rank, has_same_type, suits;
} old_dataset;

/* A reference to a deleted dataset leads nowhere, or to the next object that takes its place. Those
 * of dimension scales are recorded at both ends, but finding where others lead would mean reading
 * them all. */
static spw_status check_replaceable(hdf5_dataset *self, hid_t dataset, unsigned names,
                                    const char *advice) {
    if (H5Aexists(dataset, "DIMENSION_LIST") > 0 || H5Aexists(dataset, "REFERENCE_LIST") > 0)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s:%s is tied to dimension scales, as netCDF variables are, and cannot take "
                    "this array as it is; %s",
                    self->path, self->name, advice);
    uint64_t used_bytes;
    if (names == 1 &&
        !survey_finds_no_references(hold(self, H5Gopen2(self->file, "/", H5P_DEFAULT)),
                                    "DIMENSION_LIST REFERENCE_LIST", &used_bytes))
        return fail(SPW_ERROR_ARGUMENT,
                    "%s:%s cannot take this array as it is, and replacing it could break "
                    "references that the file holds; %s",
                    self->path, self->name, advice);
    return SPW_OK;
}

static spw_status compare_with_old(hdf5_dataset *self, old_dataset *old) {
    const hid_t space = hold(self, H5Dget_space(old->id));
    hsize_t shape[SPW_MAX_RANK];
    object_facts facts;
    const int rank = H5Sget_simple_extent_dims(space, shape, NULL);
    old->creation = hold(self, H5Dget_create_plist(old->id));
    if (rank < 0 || old->creation < 0 || !object_examine(old->id, &facts))
        return fail_in_libhdf5(self, "replace");
    old->has_same_rank =
        (size_t)rank == self->array.rank && H5Sget_simple_extent_type(space) != H5S_NULL;
    old->has_same_type = !element_form_of(self, old->id, &old->form) &&
                         old->form.type == self->array.type && !old->form.is_enumeration &&
                         (old->form.is_little_endian || old->form.is_big_endian);
    /* A dataset with a further name keeps its values under that one. */
    const bool is_reusable = facts.names == 1 && H5Pget_layout(old->creation) != H5D_VIRTUAL &&
                             H5Pget_external_count(old->creation) == 0 &&
                             filters_keep_values(old->creation);
    old->suits = is_reusable && old->has_same_rank && old->has_same_type;
    for (int axis = 0; old->suits && axis < rank; axis++)
        old->suits = shape[axis] == self->array.shape[axis];
    if (old->suits)
        return SPW_OK;
    return check_replaceable(self, old->id, facts.names,
                             is_reusable && !old->form.is_enumeration
                                 ? "keep its type and shape, or choose another name"
                                 : "choose another name");
}

static spw_status find_old(hdf5_dataset *self, old_dataset *old) {
    *old = (old_dataset){.id = H5I_INVALID_HID, .creation = H5I_INVALID_HID};
    if ((self->file = driver_open(self, self->path)) < 0)
        return fail_in_libhdf5(self, "write");
    lookup found;
    spw_status status = look_up_name(self, &found);
    if (status || (found.object < 0 && !found.is_link))
        return status;
    if (found.object < 0)
        return fail(SPW_ERROR_ARGUMENT, "%s:%s is a link; name its target, or choose another name",
                    self->path, self->name);
    if (H5Iget_type(found.object) != H5I_DATASET)
        return fail(SPW_ERROR_ARGUMENT,
                    "%s:%s is %s, which a dataset would destroy; choose another name", self->path,
                    self->name, H5Iget_type(found.object) == H5I_GROUP ? "a group" : "a type");
    old->id = found.object;
    status = check_no_placeholder(self, old->id);
    return !status && self->array.type ? compare_with_old(self, old) : status;
}

spw_status output_check(hdf5_dataset *self) {
    old_dataset old;
    return find_old(self, &old);
}

/* Links to groups can give one dataset two names. Each open output holds its dataset once. */
static spw_status check_not_open(hdf5_dataset *self, hid_t dataset) {
    const ssize_t count = H5Fget_obj_count(self->file, H5F_OBJ_DATASET);
    object_facts own, other;
    if (count < 1 || !object_examine(dataset, &own))
        return fail_in_libhdf5(self, "write");
    hid_t *open = calloc((size_t)count, sizeof *open);
    if (!open)
        return fail_no_memory();
    bool is_open = false;
    for (ssize_t i = H5Fget_obj_ids(self->file, H5F_OBJ_DATASET, (size_t)count, open); i-- > 0;)
        is_open |= open[i] != dataset && object_examine(open[i], &other) && other.names == 1 &&
                   !memcmp(own.place, other.place, sizeof own.place);
    free(open);
    return is_open ? fail(SPW_ERROR_ARGUMENT,
                          "%s:%s would be written twice; give each output its own dataset",
                          self->path, self->name)
                   : SPW_OK;
}

/* ---- Attributes */

typedef struct attribute_copy {
    hdf5_dataset *holder;
    hid_t to;
    const char *left_out;
} attribute_copy;

static herr_t copy_attribute(hid_t from, const char *name, const H5A_info_t *info, void *user) {
    (void)info;
    const attribute_copy *copy = user;
    hdf5_dataset *self = copy->holder;
    if (has_word(copy->left_out, ' ', name))
        return 0;
    const hid_t old = H5Aopen(from, name, H5P_DEFAULT);
    const hid_t type = hold(self, H5Aget_type(old)), space = hold(self, H5Aget_space(old));
    const hid_t creation = hold(self, H5Aget_create_plist(old));
    const hssize_t count = H5Sget_simple_extent_npoints(space);
    void *values = count < 0 ? NULL : calloc((size_t)count + 1, max_u64(H5Tget_size(type), 1));
    const bool was_read = values && H5Aread(old, type, values) >= 0;
    const hid_t made =
        was_read ? H5Acreate2(copy->to, name, type, space, creation, H5P_DEFAULT) : H5I_INVALID_HID;
    const bool copied = made >= 0 && H5Awrite(made, type, values) >= 0;
    if (was_read && count)
#if H5_VERSION_GE(1, 12, 0)
        (void)H5Treclaim(type, space, H5P_DEFAULT, values);
#else
        (void)H5Dvlen_reclaim(type, space, H5P_DEFAULT, values);
#endif
    free(values);
    if (old >= 0)
        (void)H5Aclose(old);
    return made >= 0 && H5Aclose(made) >= 0 && copied ? 0 : -1;
}

bool attributes_copy(hdf5_dataset *self, hid_t from, hid_t to, bool has_order,
                     const char *left_out) {
    return H5Aiterate2(from, has_order ? H5_INDEX_CRT_ORDER : H5_INDEX_NAME, H5_ITER_INC, NULL,
                       copy_attribute, &(attribute_copy){self, to, left_out}) >= 0;
}

static bool is_matlab_file(const file *output) {
    static const char signature[] = "MATLAB 7.3";
    char start[sizeof signature] = "";
    return !file_read(output, 0, start, sizeof start - 1) && same_string(start, signature);
}

/* MATLAB reads only the datasets that name their class. It has none for halves. */
static bool add_matlab_class(hdf5_dataset *self) {
    if (self->array.type == SPW_TYPE_FLOAT16 || H5Aexists(self->id, "MATLAB_class") > 0)
        return true;
    const spw_type part = type_component(self->array.type);
    const char *class = part == SPW_TYPE_FLOAT64   ? "double"
                        : part == SPW_TYPE_FLOAT32 ? "single"
                        : part == SPW_TYPE_BOOL    ? "uint8"
                                                   : type_name(part);
    const hid_t type = hold(self, H5Tcopy(H5T_C_S1)), space = hold(self, H5Screate(H5S_SCALAR));
    return H5Tset_size(type, strlen(class)) >= 0 &&
           H5Awrite(hold(self, H5Acreate2(self->id, "MATLAB_class", type, space, H5P_DEFAULT,
                                          H5P_DEFAULT)),
                    type, class) >= 0;
}

/* ---- A new dataset */

/* Clips the chunks to the array. One without elements or without axes can have none. */
static bool set_storage(const hdf5_array *array, const hdf5_storage *storage, hid_t creation) {
    hsize_t chunk[SPW_MAX_RANK];
    uint64_t bytes = type_bytes(array->type);
    for (size_t axis = 0; axis < array->rank; axis++) {
        chunk[axis] = min_u64(storage->chunk_shape[axis], array->shape[axis]);
        bytes = multiply_or_max(bytes, chunk[axis]);
    }
    if (!array->rank || !bytes)
        return H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER) >= 0;
    for (size_t axis = 0; axis < array->rank; axis++)
        while (bytes > MOST_CHUNK_BYTES && chunk[axis] > 1) {
            bytes = bytes / chunk[axis] * (chunk[axis] / 2);
            chunk[axis] /= 2;
        }
    bool is_set = H5Pset_chunk(creation, (int)array->rank, chunk) >= 0;
    for (size_t i = 0; is_set && i < storage->filter_count; i++) {
        const hdf5_filter *each = &storage->filters[i];
        is_set = H5Pset_filter(creation, (H5Z_filter_t)each->id, each->flags, each->value_count,
                               each->values) >= 0;
    }
    return is_set;
}

/* The axes along which the old dataset could grow without end stay so, which needs chunks. */
static hid_t create_space(hdf5_dataset *self, const old_dataset *old, hid_t creation) {
    hsize_t shape[SPW_MAX_RANK], most[SPW_MAX_RANK] = {0};
    if (old->has_same_rank && H5Pget_layout(creation) == H5D_CHUNKED &&
        H5Sget_simple_extent_dims(hold(self, H5Dget_space(old->id)), NULL, most) < 0)
        return H5I_INVALID_HID;
    for (size_t axis = 0; axis < self->array.rank; axis++) {
        shape[axis] = self->array.shape[axis];
        most[axis] = most[axis] == H5S_UNLIMITED ? H5S_UNLIMITED : shape[axis];
    }
    return hold(self, H5Screate_simple((int)self->array.rank, shape, most));
}

static bool keep_fill_value(const hdf5_dataset *self, const old_dataset *old, hid_t creation) {
    H5D_fill_value_t kind = H5D_FILL_VALUE_UNDEFINED;
    if (old->has_same_type && H5Pfill_value_defined(old->creation, &kind) < 0)
        return false;
    uint64_t value[2];
    return kind != H5D_FILL_VALUE_USER_DEFINED ||
           (H5Pget_fill_value(old->creation, old->form.memory_type, value) >= 0 &&
            H5Pset_fill_value(creation, self->memory_type, value) >= 0);
}

/* The new dataset gets its name last and its room later still, so it can use the old one's room. */
static spw_status create_new(hdf5_dataset *self, const old_dataset *old) {
    hdf5_storage storage = self->array.storage;
    const bool replaces = old->id >= 0;
    if (replaces && old->has_same_rank && H5Pget_layout(old->creation) != H5D_VIRTUAL) {
        spw_status status = storage_of(self, old->creation, &storage);
        if (status)
            return status;
    }
    const hid_t creation = hold(self, H5Pcreate(H5P_DATASET_CREATE));
    const hid_t naming = hold(self, H5Pcreate(H5P_LINK_CREATE));
    const bool is_for_matlab = is_matlab_file(self->output);
    unsigned order = 0;
    self->memory_type = element_type_for(self, self->array.type, is_for_matlab);
    if (!set_storage(&self->array, &storage, creation) || !keep_fill_value(self, old, creation) ||
        H5Pset_obj_track_times(creation, false) < 0 ||
        (replaces && H5Pget_attr_creation_order(old->creation, &order) < 0) ||
        H5Pset_attr_creation_order(creation, order) < 0 ||
        H5Pset_create_intermediate_group(naming, true) < 0 ||
        H5Pset_char_encoding(naming, H5T_CSET_UTF8) < 0)
        return fail_in_libhdf5(self, "create");
    const hid_t space = create_space(self, old, creation);
    self->id =
        hold(self, H5Dcreate_anon(self->file, self->memory_type, space, creation, H5P_DEFAULT));
    if (self->id < 0)
        return fail_in_libhdf5(self, "create");
    if (replaces && !attributes_copy(self, old->id, self->id, order,
                                     old->has_same_type ? NULL : typed_attributes))
        return fail_in_libhdf5(self, "keep the attributes of");
    if ((replaces &&
         (H5Ldelete(self->file, self->name, H5P_DEFAULT) < 0 || !let_go(self, old->id))) ||
        H5Olink(self->id, self->file, self->name, naming, H5P_DEFAULT) < 0 ||
        (is_for_matlab && !add_matlab_class(self)))
        return fail_in_libhdf5(self, "create");
    return SPW_OK;
}

/* ---- Starting to write */

/* Shrinking a dataset to nothing frees all chunks at once, which leaves fewer gaps than replacing
 * them one by one. It also keeps libhdf5 from decoding an old chunk, which may be damaged. */
static spw_status reuse_old(hdf5_dataset *self, const old_dataset *old) {
    self->id = old->id;
    self->memory_type = old->form.memory_type;
    if (H5Pget_layout(old->creation) != H5D_CHUNKED)
        return SPW_OK;
    hsize_t shape[SPW_MAX_RANK] = {0};
    for (size_t axis = 1; axis < self->array.rank; axis++)
        shape[axis] = self->array.shape[axis];
    if (H5Dset_extent(self->id, shape) < 0)
        return fail_in_libhdf5(self, "replace");
    shape[0] = self->array.shape[0];
    return H5Dset_extent(self->id, shape) < 0 ? fail_in_libhdf5(self, "replace") : SPW_OK;
}

/* A contiguous dataset gets its room with the first element that is written. */
static bool allocate(hdf5_dataset *self) {
    const hid_t space = hold(self, H5Dget_space(self->id));
    if (H5Sget_simple_extent_npoints(space) == 0)
        return true;
    const hsize_t first[SPW_MAX_RANK] = {0};
    const uint64_t zero[2] = {0};
    return (!self->array.rank || H5Sselect_elements(space, H5S_SELECT_SET, 1, first) >= 0) &&
           H5Dwrite(self->id, self->memory_type, hold(self, H5Screate(H5S_SCALAR)), space,
                    H5P_DEFAULT, zero) >= 0 &&
           H5Dflush(self->id) >= 0;
}

spw_status output_create(hdf5_dataset *self, hdf5_opened *opened) {
    old_dataset old;
    spw_status status = find_old(self, &old);
    if (!status && old.id >= 0)
        status = check_not_open(self, old.id);
    if (!status)
        status = old.suits ? reuse_old(self, &old) : create_new(self, &old);
    if (status)
        return status;
    const hid_t creation = hold(self, H5Dget_create_plist(self->id));
    if (creation < 0 || (H5Pget_layout(creation) == H5D_CONTIGUOUS && !allocate(self)))
        return fail_in_libhdf5(self, "write");
    opened->is_plain = (!old.suits || old.form.is_little_endian) &&
                       find_plain_elements(self, creation, &opened->offset);
    return storage_of(self, creation, &self->array.storage);
}
